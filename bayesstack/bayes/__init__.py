"""NumPyro models of the pooled regressions: their design, likelihoods, inference and export."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
