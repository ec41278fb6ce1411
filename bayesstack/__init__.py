"""Survival stacking and debiased variable importance, in JAX."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported when it is first used.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
# Listing the optional module would import it for every "import *", help() or tab completion.
__all__ = [name for name in _names if name != "forests"]


def __dir__() -> list[str]:
    return __all__
