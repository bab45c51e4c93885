"""Analyses that fit or simulate a model many times."""
