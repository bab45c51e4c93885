"""How chains start, run and stop."""
