"""The PyMC side of each likelihood."""
