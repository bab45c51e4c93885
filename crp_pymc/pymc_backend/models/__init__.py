"""A `Problem` as a PyMC model."""
