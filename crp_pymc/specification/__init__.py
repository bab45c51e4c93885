"""The prepared model, and its text and LaTeX."""
