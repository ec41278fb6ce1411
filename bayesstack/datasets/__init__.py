"""Real cohorts, and simulated ones with known answers.

The examples, tests and benchmarks take their data from here. The ``load_`` functions read bundled
cohorts, and the ``make_`` functions simulate them. ``DESIGNS`` holds further simulations, each of
which can compute its true importances.
"""

from bayesstack.datasets.design import Design
from bayesstack.datasets.designs import DESIGNS
from bayesstack.datasets.real import load_gbsg, load_mgus2
from bayesstack.datasets.simulated import Simulation, make_beta, make_lognormal, make_regression

__all__ = [
    "DESIGNS",
    "Design",
    "Simulation",
    "load_gbsg",
    "load_mgus2",
    "make_beta",
    "make_lognormal",
    "make_regression",
]
