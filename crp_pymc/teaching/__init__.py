"""Simulations, pictures and animations for learning how the prior and the sampler work."""
