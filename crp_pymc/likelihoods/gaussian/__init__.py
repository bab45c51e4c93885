"""Gaussian components, in four covariance families."""
