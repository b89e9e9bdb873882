"""A package of its own, since a dependency installs another that is named `tests`."""
