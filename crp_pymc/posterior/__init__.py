"""Summaries of a posterior, computed from the result of any sampler."""
