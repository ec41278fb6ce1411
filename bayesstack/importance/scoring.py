"""From held-out predictions to the table: the steps that every route into an analysis shares."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesstack.importance.allowance import LearnersError
from bayesstack.importance.cohort import Outcome, outcome_kind
from bayesstack.importance.comparisons import Comparisons
from bayesstack.importance.debiasing import RISK, TIME, Debiased, Grid, observed_by
from bayesstack.importance.evaluation import Cells, Plan, bootstrap, evaluate, evaluate_values
from bayesstack.importance.inference import Contrast, Inference
from bayesstack.importance.measures import Measure
from bayesstack.importance.result import long_table
from bayesstack.importance.testing.evidence import Evidence
from bayesstack.importance.two_phase import FirstPhase

_PLAIN_TESTS = {"guarded": "guard", "split": "split", "paired": "none"}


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
    has_baseline: bool = False

    @property
    def targets(self) -> set[str]:
        """The oracles that the measures need."""
        return {measure.target for measure in self.measures}

    def plan(self, folds: np.ndarray) -> Plan:
        """The evaluations under one assignment of folds."""
        return Plan.of(self.comparisons, len(self.times), folds, self.inference.split)

    def judged(self, measure: Measure, values: np.ndarray) -> np.ndarray:
        """Predictions for a measure to judge, held within the range that they must lie in."""
        kind = outcome_kind(self.outcome)
        if measure.prediction == "restricted_mean":
            return values.clip(0, self.times[:, None])
        if measure.prediction != "risk" or kind == "continuous":
            return values
        # A binary outcome's cross-entropy needs risks that stay clear of 0 and 1.
        mean = 0.0 if kind == "censored" else np.average(self.outcome, weights=self.weight)  # type: ignore[arg-type]
        return values.clip(0.02 * mean, 1 - 0.02 * (1 - mean) * (kind == "binary"))

    def target_of(self, target: str, debiased: Debiased | None) -> np.ndarray:
        """What an oracle's predictions stand for, as time x subject."""
        if debiased is None:
            return np.asarray(self.outcome, float)[None]
        if target == "mean":
            return debiased.held_out[RISK]
        return debiased.held_out[TIME] * (-1 if target == "ranking" else 1)

    def score(
        self,
        measure: Measure,
        plan: Plan,
        predictions: np.ndarray,
        debiased: Debiased | None,
        rng: np.random.Generator,
        error: LearnersError | None = None,
    ) -> Scored:
        """Score set x time x subject predictions, allowing for the learners' error if given."""
        if debiased is None or self.grid is None:
            observed = np.asarray(self.outcome)[None]
        else:
            observed = observed_by(
                measure.target, debiased.held_out, debiased.curves, self.grid.last
            )
        inputs = measure, plan, self.weight, predictions, observed
        weighted, influence = evaluate(*inputs)
        values = weighted
        if self.first_phase is not None:
            values, influence = self.first_phase.augment(
                values, influence, plan.cells.folds, plan.folds
            )
        count = self.inference.bootstrap
        resampled = bootstrap(*inputs, count, rng) if count else None
        contrast = self.inference.contrast(values, influence, plan.large, plan.small, resampled)

        def judge(others: np.ndarray, cells: Cells) -> np.ndarray:
            chosen, judged = replace(plan, cells=cells), self.judged(measure, others)
            return evaluate_values(measure, chosen, self.weight, judged, observed)

        if error is not None:
            contrast = error.allow(contrast, plan, weighted, judge, self.inference.alpha)
        uncorrected = None
        if measure.name == "anova":
            share = self.weight / self.weight.sum()
            gap = predictions[self.comparisons.large] - predictions[self.comparisons.small]
            uncorrected = (gap**2 @ share).T / ((observed[0] - observed[0] @ share) ** 2 @ share)
        return Scored(contrast, uncorrected)

    def tables(
        self, repeats: list[list[Scored]], evidence: dict[str, Evidence] | None = None
    ) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        """The table and its diagnostics, from repeat x measure scores and any covariance tests."""
        columns, shares, tests = {}, {}, []
        labels, mode = self.comparisons.labels, self.inference.mode
        for measure, scored in zip(self.measures, zip(*repeats, strict=True), strict=True):
            found = (evidence or {}).get(measure.name, Evidence.none(len(self.times), len(labels)))
            columns[measure.name] = self.inference.columns(
                [s.contrast for s in scored], None if evidence is None else found, self.has_baseline
            )
            if scored[0].uncorrected is not None:
                columns[measure.name]["uncorrected"] = np.mean([s.uncorrected for s in scored], 0)
            shares[measure.name] = {
                "largest_share": np.max([s.contrast.largest_share for s in scored], 0)
            }
            test = np.where(found.used, "covariance", _PLAIN_TESTS[mode])
            row = {"group": list(labels), "measure": measure.name, "test": test}
            tests.append(pd.DataFrame(row | {"own_share": found.own_share}))
        return long_table(labels, self.times, columns), {
            "influence": long_table(labels, self.times, shares),
            "tests": pd.concat(tests, ignore_index=True),
        }

    def settings(self) -> dict[str, object]:
        """What a result records of how it was made."""
        return {
            "comparison": self.comparisons.description,
            "subjects": int((self.weight > 0).sum()),
            "inference": self.inference.mode,
            "alpha": self.inference.alpha,
            "clip": self.inference.clip,
            "bootstrap": self.inference.bootstrap,
            "correction": self.inference.correction,
        }
