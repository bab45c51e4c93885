"""The PyMC side of the Gaussian likelihood."""
