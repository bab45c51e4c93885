"""Argument validation, resource limits, seeding and warnings."""
