"""From held-out predictions to the table: the steps that every route into an analysis shares."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesstack.importance.cohort import Outcome
from bayesstack.importance.comparisons import Comparisons
from bayesstack.importance.debiasing import Debiased, Grid, observed_by
from bayesstack.importance.evaluation import Plan, bootstrap, evaluate
from bayesstack.importance.inference import Contrast, Inference
from bayesstack.importance.measures import Measure
from bayesstack.importance.result import long_table
from bayesstack.importance.two_phase import FirstPhase


@dataclass(frozen=True)
class Scored:
    """One repeat's contrasts under one measure, and for ANOVA its uncorrected values."""

    contrast: Contrast
    uncorrected: np.ndarray | None


@dataclass(frozen=True)
class Scorer:
    """What is to be scored, and how."""

    measures: list[Measure]
    comparisons: Comparisons
    times: np.ndarray
    inference: Inference
    outcome: Outcome
    weight: np.ndarray
    grid: Grid | None
    first_phase: FirstPhase | None = None

    @property
    def targets(self) -> set[str]:
        """The oracles that the measures need."""
        return {measure.target for measure in self.measures}

    def plan(self, folds: np.ndarray) -> Plan:
        """The evaluations under one assignment of folds."""
        return Plan.of(self.comparisons, len(self.times), folds, self.inference.split)

    def score(
        self,
        measure: Measure,
        plan: Plan,
        predictions: np.ndarray,
        debiased: Debiased | None,
        rng: np.random.Generator,
    ) -> Scored:
        """Score set x time x subject predictions."""
        if debiased is None or self.grid is None:
            observed = np.asarray(self.outcome)[None]
        else:
            observed = observed_by(
                measure.target, debiased.held_out, debiased.curves, self.grid.last
            )
        inputs = measure, plan, self.weight, predictions, observed
        values, influence = evaluate(*inputs)
        if self.first_phase is not None:
            values, influence = self.first_phase.augment(
                values, influence, plan.cells.folds, plan.folds
            )
        count = self.inference.bootstrap
        resampled = bootstrap(*inputs, count, rng) if count else None
        contrast = self.inference.contrast(values, influence, plan.large, plan.small, resampled)
        uncorrected = None
        if measure.name == "anova":
            share = self.weight / self.weight.sum()
            gap = predictions[self.comparisons.large] - predictions[self.comparisons.small]
            uncorrected = (gap**2 @ share).T / ((observed[0] - observed[0] @ share) ** 2 @ share)
        return Scored(contrast, uncorrected)

    def tables(self, repeats: list[list[Scored]]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The table, and that of the most influential subjects, from repeat x measure scores."""
        columns, shares = {}, {}
        for measure, scored in zip(self.measures, zip(*repeats, strict=True), strict=True):
            columns[measure.name] = self.inference.columns([s.contrast for s in scored])
            if scored[0].uncorrected is not None:
                columns[measure.name]["uncorrected"] = np.mean([s.uncorrected for s in scored], 0)
            shares[measure.name] = {
                "largest_share": np.max([s.contrast.largest_share for s in scored], 0)
            }
        labels = self.comparisons.labels
        return long_table(labels, self.times, columns), long_table(labels, self.times, shares)

    def settings(self) -> dict[str, object]:
        """What a result records of how it was made."""
        return {
            "comparison": self.comparisons.description,
            "subjects": int((self.weight > 0).sum()),
            "inference": self.inference.mode,
            "alpha": self.inference.alpha,
            "clip": self.inference.clip,
            "bootstrap": self.inference.bootstrap,
        }
