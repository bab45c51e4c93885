"""Component likelihoods and their conjugate priors."""
