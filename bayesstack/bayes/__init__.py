"""Bayesian regressions in NumPyro: their design, likelihoods, sampling and export to ArviZ.

``learners.Bayesian`` uses this package to fit the regressions of a stacking estimator. A fit builds
a ``Design`` and calls ``inference.infer``. That joins the model (``default``, or the user's) to its
``likelihood`` in a ``density``, draws from it with ``samplers``, and runs the ``checks``.
Afterwards ``model`` turns the draws into predictions, and ``export`` labels them for ArviZ.

A *site* is NumPyro's word for a named quantity in a model. A *knot* is a point of a regression's
time grid.
"""

import lazy_loader

# The public names are in __init__.pyi. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
