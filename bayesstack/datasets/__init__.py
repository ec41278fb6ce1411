"""Real cohorts, and simulated ones with known answers."""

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
