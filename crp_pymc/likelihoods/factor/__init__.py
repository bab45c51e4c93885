"""The factor model: the mixture is on a few scores, which sparse loadings map to many columns."""
