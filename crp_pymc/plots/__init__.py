"""Plots, one to a file."""
