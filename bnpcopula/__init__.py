"""Bayesian nonparametric copula models on JAX and NumPyro."""

import lazy_loader

# The names in __init__.pyi load on first use, so the command line starts without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
