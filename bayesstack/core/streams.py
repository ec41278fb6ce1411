"""Random numbers for plans, such as inner folds, which depend on a seed and never on the data.

``seed_from`` turns the user's ``random_state`` into one seed for a call. Each part of the package
that needs random numbers then draws them from its own ``Stream`` under that seed.
"""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The uses of random numbers. Each has its own stream, so a change in one moves no other."""

    MARKER = 0  # the simulated marker that sizes a gain too small for the learners to notice
    LAYOUT = 1  # the order in which subjects are laid out in chunks
    INNER_FOLDS = 2  # a learner's cross-validation folds
    NETWORKS = 3  # neural networks and the user's own JAX learners
    POSTERIORS = 4  # the Bayesian learner
    SUBJECTS = 5  # each repeat's training subsample, and any resampling of its subjects
    PROJECTED_ROWS = 6  # the subsample to which a large cohort's second regression is fitted
    FOLDS = 7  # the cross-fitting folds
    TREES = 8  # boosted trees
    TESTED_ROWS = 9  # the subsample that the covariance test uses in a very large cohort
    MULTIPLIERS = 10  # the random signs that give the covariance test's null draws
    ORDERS = 11  # the orders of the groups that are sampled for Shapley shares
    BANDS = 12  # the normal draws that give a simultaneous band's critical value

    def generator(self, seed: int, *parts: int) -> np.random.Generator:
        """Return this stream's generator under a seed. ``parts`` number independent substreams."""
        return np.random.default_rng([seed, self.value, *parts])


def seed_from(random_state: int) -> int:
    """Derive the seed for everything that one call does at random.

    The call's repeats take the whole numbers that follow it.
    """
    return int(np.random.default_rng([random_state]).integers(2**31))
