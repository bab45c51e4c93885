"""The moves, one to a file. Each leaves the posterior invariant by itself."""
