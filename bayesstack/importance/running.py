"""What ``vim`` puts round the pipeline: repeats, checkpoints, progress and checks of memory.

``core.importance`` needs none of these, and calls the pipeline directly.
"""

from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesstack.core.sample import Sample
from bayesstack.core.streams import Stream
from bayesstack.importance.cohort import Cohort, Outcome
from bayesstack.importance.pipeline import Analysis, Checkpointer, Estimates, pipeline
from bayesstack.limits import check_address_space, check_memory
from bayesstack.progress import stage

# These rough counts estimate the host's memory. Raising any of them refuses smaller analyses.
_PER_COLUMN = 20  # numbers held for each training row and feature column
_MOST_COLUMNS = 1000  # the most columns that are counted at that rate
_PER_FOLD = 80  # numbers held for each training row and fold
_PER_FIT = 8  # numbers held for each training row, fold, feature set and landmark
_MOST_ROWS = 20_480  # the most training rows that are counted at that rate
_GRID_LENGTH = 112  # the least length of the padded debiasing grid
_CURVE_COPIES = 12  # copies of each subject's whole curve that a ranking measure is taken to need


@dataclass(frozen=True)
class Stages:
    """Runs a stage with a display of progress, unless a checkpoint already holds its result.

    Attributes:
        finished: The user's checkpoint, or ``None`` if nothing is to be kept.
        key: A checksum that tells this analysis's stages from those of any other.
    """

    finished: MutableMapping[str, Any] | None = None
    key: str = ""

    def __call__(self, name: str, number: int, fit: Callable[[], Any]) -> Any:
        """Return the result of one stage in the repeat with this number."""
        key = f"{name}-{number}-{self.key}"
        if self.finished is not None and key in self.finished:
            return self.finished[key]
        with stage(f"Fitting {name}" + (f", repeat {number + 1}" if number else "")):
            fitted = fit()
        if self.finished is not None:
            self.finished[key] = fitted
        return fitted


def run_repeats(
    analysis: Analysis,
    sample: Sample,
    outcome: Outcome,
    folds: np.ndarray,
    training_rows: int | None,
    checkpoint: Checkpointer,
) -> tuple[Estimates, list[np.random.Generator]]:
    """Run the pipeline on each assignment to folds.

    Args:
        analysis: What is to be estimated.
        sample: The subjects' features and weights.
        outcome: Their outcomes.
        folds: Repeat x subject: the fold that each subject is in.
        training_rows: The most rows to fit models on, or ``None`` for the default.
        checkpoint: A function that runs the stages that fit models, or finds their results.

    Returns:
        The estimates, and each repeat's random numbers for any resampling of its subjects.
    """
    check_address_space()
    seeds = range(sample.seed, sample.seed + len(folds))
    generators = [Stream.SUBJECTS.generator(seed) for seed in seeds]

    def cohorts() -> Iterator[Cohort]:
        for seed, assigned, rng in zip(seeds, folds, generators, strict=True):
            seeded = replace(sample, seed=seed)
            fold_count = int(assigned.max()) + 1
            cohort = Cohort.with_training_rows(
                seeded, outcome, assigned, fold_count, training_rows, rng
            )
            _check_memory(analysis, cohort, len(folds))
            yield cohort

    return pipeline(analysis, cohorts(), checkpoint), generators


def _check_memory(analysis: Analysis, cohort: Cohort, repeats: int) -> None:
    """Refuse an analysis whose largest arrays, roughly counted, would not fit."""
    n, columns = cohort.values.shape
    trained = len(cohort.trained)
    outputs = len(analysis.sets.masks) * len(analysis.landmarks)
    arrays_per_repeat = 2 * len(analysis.targets) + len(analysis.measures)
    floats = n * (3 * columns + outputs * (3 + repeats * arrays_per_repeat))
    floats += trained * (_PER_COLUMN * min(columns, _MOST_COLUMNS) + _PER_FOLD * cohort.count)
    floats += cohort.count * outputs * (_PER_FIT * min(trained, _MOST_ROWS) + 2 * trained)
    if "ranking" in analysis.targets:
        floats += n * _GRID_LENGTH * (_CURVE_COPIES + 2 * len(analysis.landmarks))
    check_memory(
        floats,
        f"Scoring {outputs:,} feature sets and times on {n:,} subjects",
        "Ask for fewer groups, times or repeats, leave out c_index, or lower training_rows.",
    )
