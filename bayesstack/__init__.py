"""Survival stacking and debiased variable importance, in JAX."""

import lazy_loader

from bayesstack.collector import collector_paused

# The public names are in __init__.pyi. Each is imported when it is first used.
_load, _, _names = lazy_loader.attach_stub(__name__, __file__)
# Listing the optional module would import it for every "import *", help() or tab completion.
__all__ = [name for name in _names if name != "forests"]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    with collector_paused():
        return _load(name)
