"""Dirichlet-process mixtures: a CRP Gibbs sampler beside PyMC stick-breaking."""

from importlib.util import find_spec

import lazy_loader

# The public names are those of __init__.pyi. Each loads on first use, so the import needs no heavy library.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "DPGaussianMixture" or find_spec("sklearn")]
