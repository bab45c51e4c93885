"""From what users have to a matrix of numbers that a model can use."""
