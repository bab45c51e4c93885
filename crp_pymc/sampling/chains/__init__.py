"""The Markov chains, one to a file."""
