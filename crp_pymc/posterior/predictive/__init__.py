"""Predictive densities, imputations and replicates."""
