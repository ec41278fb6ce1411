"""Columns that a feature set can compute for itself, such as BMI from height and weight.

A set that lacks such a column loses nothing, but its oracle would have to learn the formula and its
effect at once, and its error would pass for importance. So the formula is learned first, from the
features alone, and the set gets the result as one more column.
"""

from dataclasses import replace

import numpy as np

from bayesstack.core.losses import SquaredError
from bayesstack.data.features import Features
from bayesstack.learners.basis import standardisation
from bayesstack.learners.binning import FEWEST_TREES, Binned
from bayesstack.learners.boosting import boost
from bayesstack.learners.dense import standardised
from bayesstack.learners.indices import LEAST_NOISE, padded
from bayesstack.learners.mixture import Mixture
from bayesstack.learners.problems import RealProblem, Sample

_EXPLAINED = 0.8  # the share of a column's variance from which it counts as derived
_WIDEST_GROUP, _MOST_COLUMNS = 32, 24
_LINEAR_ROWS, _LINEAR_COLUMNS = 4000, 48

type Question = tuple[int, int]
"""A set, and a column that it lacks."""


def _explained_by_trees(
    sample: Sample, design: np.ndarray, masks: np.ndarray, questions: list[Question], outputs: int
) -> np.ndarray:
    binned, weight = sample.once(Binned.of, None), sample.weight

    def task_of(question: Question) -> tuple:
        # Repeating the target lets the oracles' compiled program serve here too.
        target = np.tile(design[question[1]], (outputs, 1))
        loss = SquaredError(padded(target), LEAST_NOISE)  # type: ignore[arg-type]
        return loss, weight, masks[question[0]], target[:1] * weight

    _, constant, index = boost(binned, task_of, questions, FEWEST_TREES)
    error = design[[j for _, j in questions]] - index[:, 0, : len(weight)] - constant[:, :1]
    return 1 - error**2 @ weight / weight.sum()


def _explained_linearly(design: np.ndarray, visible: np.ndarray, column: int) -> float:
    """The R squared of one row of the design on the visible rows that go most with it."""
    strength = np.abs(design @ design[column]) * visible
    count = min(_LINEAR_COLUMNS, design.shape[1] // 10, np.count_nonzero(strength))
    rows = design[np.argsort(-strength)[:count]]
    gram, moment = rows @ rows.T, rows @ design[column]
    explained = moment @ np.linalg.solve(gram + 1e-6 * np.eye(count), moment)
    return float(explained / (design[column] @ design[column] + 1e-300))


def _likely(sample: Sample, masks: np.ndarray, pairs: np.ndarray, outputs: int) -> list[Question]:
    """The questions that deserve the whole library: a quick look by trees and by a linear fit."""
    design = sample.once(standardised)[1][: masks.shape[1]]
    centre, scale = standardisation(design.T, sample.weight)
    design, varies = (design - centre[:, None]) / scale[:, None], np.isfinite(scale)
    questions = sorted({
        (int(small), int(column))
        for large, small in pairs
        if (lacking := masks[large] & ~masks[small] & varies).sum() <= _WIDEST_GROUP
        and (masks[small] & varies).any()
        for column in np.flatnonzero(lacking)
    })  # fmt: skip
    if not questions:
        return []
    some = (design * np.sqrt(sample.weight))[:, :: -(-len(sample) // _LINEAR_ROWS)]
    linear = [_explained_linearly(some, masks[chosen], column) for chosen, column in questions]
    explained = np.maximum(linear, _explained_by_trees(sample, design, masks, questions, outputs))
    best = np.argsort(-explained.round(6), kind="stable")[:_MOST_COLUMNS]
    return [questions[k] for k in np.sort(best) if explained[k] > _EXPLAINED]


def with_derived_columns(
    features: Features,
    training: Sample,
    rows: np.ndarray,
    masks: np.ndarray,
    pairs: np.ndarray,
    outputs: int,
) -> tuple[Features, np.ndarray]:
    """The features with each derived column's stand-in added, and the sets' masks to match.

    Args:
        features: Everybody's.
        training: The subjects on whom the formulas are learned.
        rows: Their positions among everybody.
        masks: Set x encoded column.
        pairs: Comparison x 2: the large and the small set.
        outputs: How many targets the oracles have.
    """
    sources, stand_ins, seen_by = [], [], []
    for chosen, column in _likely(training, masks, pairs, outputs):
        inputs, target = features.only(np.flatnonzero(masks[chosen])), features.values[rows, column]
        problem = RealProblem(
            replace(training, features=inputs[rows]),
            target[None, None],
            training.weight[None],
            np.ones((1, len(inputs.owner)), bool),
        )
        formula = Mixture().solve(problem)
        if formula.losses.min() > (1 - _EXPLAINED) * formula.scale.item() ** 2:
            continue
        values, low, high = formula.predict(inputs, 1)[0, 0], target.min(), target.max()
        if np.isin(target, (low, high)).all():
            values = np.where(values > (low + high) / 2, high, low)
        sources.append(column)
        stand_ins.append(values.clip(low, high))
        seen_by.append((masks >= masks[chosen]).all(1) & ~masks[:, column])
    if not sources:
        return features, masks
    extended = features.only(np.append(np.arange(len(features.owner)), sources))
    extended.values[:, len(features.owner) :] = np.transpose(stand_ins)
    return extended, np.column_stack([masks, *seen_by])
