"""Survival stacking and debiased variable importance, in JAX."""

import lazy_loader

from bayesstack.collector import collector_paused

# The public names are in __init__.pyi. Each is imported when it is first used.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with collector_paused():
        return _load(name)
