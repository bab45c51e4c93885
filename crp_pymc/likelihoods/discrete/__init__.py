"""Categorical, multinomial and Poisson columns, which share one table of counts."""
