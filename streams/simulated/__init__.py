"""Simulated traffic, for the demo and for tests. It is only ever written to files."""

from streams.simulated.sites import SimulatedSites, simulated_flows, write_simulated_sites

__all__ = ["SimulatedSites", "simulated_flows", "write_simulated_sites"]
