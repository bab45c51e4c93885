"""Extensions of numba: the only package that imports its internals."""
