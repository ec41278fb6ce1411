"""False positives and power of the default test, with Cox's Wald test on the same cohorts.

Each cohort's table is kept in --out, so a run can be stopped, resumed and extended.
"""

import argparse

import cohorts
import numpy as np
import pandas as pd
from workers import add_options, analyse, run_missing

import bayesstack as bs

DESIGNS = bs.datasets.DESIGNS
SHAPES = {"U shape": ["x3"], "interaction": ["x4"], "faint": [f"x{j}" for j in range(6, 26)]}
PROXIES = ["fold", "wave", "flag", "ratio"]

# A way to draw a cohort, its size, the landmarks and the groups.
SETTINGS = {
    "noise": (DESIGNS["noise"].sample, 1000, [0.5], None),
    "weak": (DESIGNS["weak"].sample, 1000, [0.9], ["x6", "x7", "x8"]),
    "null-fold": (cohorts.null_fold, 1000, [0.9], ["x6"]),
    "null-wave": (cohorts.null_wave, 1000, [0.9], ["x6"]),
    "proxies": (cohorts.proxies, 1000, [0.9], PROXIES),
    "proxies-4000": (cohorts.proxies, 4000, [0.9], PROXIES),
    "dropout": (cohorts.dropout, 1000, [0.9], ["x6"]),
    "staggered": (DESIGNS["staggered"].sample, 1000, [0.3], ["enrolment"]),
    "flag": (DESIGNS["derived_flag"].sample, 1000, [1], ["flag"]),
    "flag-4000": (DESIGNS["derived_flag"].sample, 4000, [1], ["flag"]),
    "bmi": (DESIGNS["derived_bmi"].sample, 1000, [1], ["bmi"]),
    "bmi-4000": (DESIGNS["derived_bmi"].sample, 4000, [1], ["bmi"]),
    "fifty": (cohorts.fifty_nulls, 500, [0.5, 0.9], [f"x{j}" for j in range(3, 53)]),
    "shapes": (cohorts.shapes, 1000, [0.9], SHAPES),
}


def job(setting, seed):
    draw, n, times, groups = SETTINGS[setting]
    options = {"measure": ["auc", "brier"], "times": times, "groups": groups, "random_state": seed}
    return *draw(n, seed), options
