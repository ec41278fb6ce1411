"""What ``vim`` puts round the pipeline: repeats, checkpoints, progress and checks of memory.

``core.importance`` needs none of these, and calls the pipeline directly.
"""

from collections.abc import Callable, Iterator, MutableMapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import to_host
from bayesstack.compute.mapping import to_device
from bayesstack.core.sample import Sample
from bayesstack.core.streams import Stream
from bayesstack.importance.cohort import Cohort, Outcome
from bayesstack.importance.pipeline import Analysis, Checkpointer, Estimates, pipeline
from bayesstack.limits import check_address_space, check_memory
from bayesstack.progress import stage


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
        """Return the result of one stage in one repeat."""
        key = f"{name}-{number}-{self.key}"
        if self.finished is not None and key in self.finished:
            return self.finished[key]
        with stage(f"Fitting {name}" + (f", repeat {number + 1}" if number else "")):
            fitted = fit()
        if self.finished is not None:
            self.finished[key] = to_host(fitted)
        return fitted


def run_repeats(
    analysis: Analysis,
    sample: Sample,
    outcome: Outcome,
    folds: np.ndarray,
    training_rows: int | None,
    checkpoint: Checkpointer,
) -> tuple[Estimates, list[np.random.Generator]]:
    """Run the pipeline on each assignment to folds, on the device if the cohort is large.

    Args:
        analysis: What is to be estimated.
        sample: The subjects' features and weights.
        outcome: Their outcomes.
        folds: Repeat x subject: the fold that each subject is in.
        training_rows: The most rows to fit models on, if the user said.
        checkpoint: Runs the stages that fit models.

    Returns:
        The estimates, and each repeat's random numbers for any resampling of its subjects.
    """
    check_address_space()
    seeds = range(sample.seed, sample.seed + len(folds))
    generators = [Stream.SUBJECTS.generator(seed) for seed in seeds]

    def cohorts(sample: Sample) -> Iterator[Cohort]:
        for seed, assigned, rng in zip(seeds, folds, generators, strict=True):
            seeded, fold_count = replace(sample, seed=seed), int(assigned.max()) + 1
            cohort = Cohort.with_training_rows(
                seeded, outcome, assigned, fold_count, training_rows, rng
            )
            _check_host_memory(analysis, cohort, len(folds))
            yield cohort

    models = [model for model in (analysis.curves, analysis.learner) if model is not None]
    on_device = all(model.is_jax for model in models) and runtime.stays_on_device(len(sample))
    with runtime.numerics() if on_device else nullcontext():
        if on_device:
            _check_device_memory(analysis, sample)
            features = replace(sample.features, values=to_device(sample.values))
            sample = replace(sample, features=features)
        return pipeline(analysis, cohorts(sample), checkpoint), generators


def _check_device_memory(analysis: Analysis, sample: Sample) -> None:
    """Count only what must stay there: the features, and two predictions for each output."""
    if available := runtime.device_memory():
        n, columns = sample.values.shape
        outputs = len(analysis.sets.masks) * len(analysis.landmarks) * len(analysis.targets)
        check_memory(
            n * (columns + 2 * outputs) / (1 if runtime.double_precision() else 2),
            f"On the accelerator, {outputs:,} feature sets and times for {n:,} subjects",
            "Ask for fewer groups or times, use float32, or run with JAX_PLATFORMS=cpu.",
            available,
        )


def _check_host_memory(analysis: Analysis, cohort: Cohort, repeats: int) -> None:
    """Refuse an analysis whose largest arrays, roughly counted, would not fit."""
    (n, columns), trained = cohort.sample.values.shape, len(cohort.trained)
    outputs = len(analysis.sets.masks) * len(analysis.landmarks)
    kept = 2 * len(analysis.targets) + len(analysis.measures)
    numbers = n * (3 * columns + outputs * (3 + repeats * kept))
    numbers += trained * (20 * min(columns, 1000) + 80 * cohort.count)
    numbers += cohort.count * outputs * (8 * min(trained, 20_480) + 2 * trained)
    if "ranking" in analysis.targets:
        numbers += n * 112 * (12 + 2 * len(analysis.landmarks))
    check_memory(
        numbers,
        f"Scoring {outputs:,} feature sets and times on {n:,} subjects",
        "Ask for fewer groups, times or repeats, leave out c_index, or lower training_rows.",
    )
