"""Random numbers for plans, such as inner folds, which depend on a seed and never on the data."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """Each use has its own numbers, so that a change in one moves no other."""

    MARKER = 0
    LAYOUT = 1
    INNER_FOLDS = 2
    NETWORKS = 3
    POSTERIORS = 4
    SUBJECTS = 5
    PROJECTED_ROWS = 6
    FOLDS = 7
    TREES = 8
    TESTED_ROWS = 9
    MULTIPLIERS = 10
    ORDERS = 11
    BANDS = 12

    def generator(self, seed: int, *parts: int) -> np.random.Generator:
        """This stream under a seed."""
        return np.random.default_rng([seed, self.value, *parts])


def seed_from(random_state: int) -> int:
    """A seed for everything that one call does at random. Its repeats take the next ones."""
    return int(np.random.default_rng([random_state]).integers(2**31))
