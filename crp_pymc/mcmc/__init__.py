"""The compiled MCMC state, moves and sweeps."""
