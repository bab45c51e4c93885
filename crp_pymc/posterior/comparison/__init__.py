"""Comparison of runs by their posteriors of K."""
