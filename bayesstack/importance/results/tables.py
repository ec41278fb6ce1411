"""From the core's scores to labelled tables: the steps that every route into an analysis shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesstack.compute.arrays import Array, to_host
from bayesstack.importance.covariance.evidence import Evidence
from bayesstack.importance.inputs.comparisons import Comparisons
from bayesstack.importance.intervals import IntervalInputs
from bayesstack.importance.predictiveness import bootstrap
from bayesstack.importance.predictiveness.comparison import Comparison
from bayesstack.importance.predictiveness.evaluation import Predictiveness
from bayesstack.importance.predictiveness.measures import Measure
from bayesstack.importance.predictiveness.scoring import Scored, Scoring
from bayesstack.importance.results.columns import InferenceSettings
from bayesstack.importance.results.influence import Influence
from bayesstack.importance.results.result import long_table
from bayesstack.version import __version__

_PLAIN_TESTS = {"guarded": "guard", "split": "split", "paired": "none"}


def _sets_apart(
    columns: dict[str, Array], bounds: tuple[float, float], added: bool
) -> dict[str, Array]:
    """The two sets' values, within their bounds and as far apart as the final estimate.

    The set that the groups share keeps its value: the small one if they are added to a baseline.
    """
    estimate = columns["estimate"]
    large = columns["small"] + estimate if added else columns["large"]
    large = large.clip(bounds[0] + estimate, bounds[1])
    small = np.minimum(columns["small"], bounds[1] - estimate) if added else large - estimate
    return {"large": large, "small": small.clip(*bounds)}


class Finding(NamedTuple):
    """One repeat under one measure, on the host.

    Attributes:
        comparison: Of the groups.
        cells: The sets' predictiveness.
        resampled: Bootstrap deviations, if they were asked for.
        uncorrected: For ANOVA, its values with no correction.
    """

    comparison: Comparison
    cells: Predictiveness
    resampled: np.ndarray | None
    uncorrected: np.ndarray | None


@dataclass(frozen=True)
class Question:
    """What is asked of the data, with its labels."""

    measures: list[Measure]
    comparisons: Comparisons
    times: np.ndarray
    inference: InferenceSettings
    has_baseline: bool = False
    given_predictions: bool = False

    @property
    def targets(self) -> set[str]:
        """The oracles that the measures need."""
        return {measure.target for measure in self.measures}

    @property
    def inverts_test(self) -> bool:
        """Whether the limits follow the default rule and its tests, which need fitted oracles."""
        return self.inference.mode == "guarded" and not self.given_predictions

    def finding(
        self,
        measure: Measure,
        scoring: Scoring,
        predictions: Array,
        scored: Scored,
        rng: np.random.Generator,
    ) -> Finding:
        """Scores with what else the table needs of the predictions."""
        resampled = uncorrected = None
        if count := self.inference.bootstrap:
            guarded = self.given_predictions and self.inference.mode == "guarded"
            inputs = scoring, measure, predictions, scored.cells.values
            resampled = bootstrap.deviations(*inputs, count, guarded, rng)
        if measure.name == "anova" and self.comparisons.shares is None:
            weight, y = scoring.cohort.sample.weight, scoring.observed(measure)[0]
            gap = predictions[self.comparisons.large] - predictions[self.comparisons.small]
            uncorrected = (gap**2 @ weight).T / ((y - np.average(y, weights=weight)) ** 2 @ weight)
        return to_host(Finding(scored.comparison, scored.cells, resampled, uncorrected))

    def _columns(
        self, measure: int, repeats: list[Finding], cells: Influence, evidence: Evidence | None
    ) -> dict[str, Array]:
        """One measure's numbers, as time x group."""
        how, comparisons = self.inference, [finding.comparison for finding in repeats]
        resampled = [finding.resampled for finding in repeats if finding.resampled is not None]
        own = self.measures[measure]
        findings = IntervalInputs(comparisons, resampled, evidence, own.largest_gain)
        columns = how.columns(findings, is_shared=self.comparisons.shares is not None)
        if evidence is not None:
            columns |= _sets_apart(columns, own.bounds, self.has_baseline)
        levels = cells.band_levels(measure, how.mode == "guarded", how.alpha)
        columns |= how.bands(levels, columns, findings)
        held_out, se = cells.values[measure], cells.cell_errors(measure)
        by_set = dict(zip(("large", "small"), cells.cells.T, strict=True))
        for name, cell in by_set.items():
            columns |= how.set_limits(
                name, columns[name], held_out[:, cell], se[:, cell], own.bounds
            )
        return columns | {f"{name}_cv": held_out[:, cell] for name, cell in by_set.items()}

    def tables(
        self,
        repeats: Sequence[Sequence[Finding]],
        cells: Influence,
        evidence: dict[str, Evidence] | None = None,
    ) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        """The table and its diagnostics, from repeat x measure findings and any tests."""
        columns, shares, tests = {}, {}, []
        labels, mode = self.comparisons.labels, self.inference.mode
        for k, measure in enumerate(self.measures):
            own = [findings[k] for findings in repeats]
            found = (evidence or {}).get(measure.name, Evidence.none(len(self.times), len(labels)))
            comparisons = [finding.comparison for finding in own]
            columns[measure.name] = self._columns(
                k, own, cells, None if evidence is None else found
            )
            if own[0].uncorrected is not None:
                columns[measure.name]["uncorrected"] = np.mean([f.uncorrected for f in own], 0)
            shares[measure.name] = {
                "largest_share": np.max([c.largest_share for c in comparisons], 0)
            }
            test = np.where(found.used, "covariance", _PLAIN_TESTS[mode])
            row = {"group": list(labels), "measure": measure.name, "test": test}
            tests.append(pd.DataFrame(row | {"own_share": found.own_share}))
        return long_table(labels, self.times, columns), {
            "influence": long_table(labels, self.times, shares),
            "tests": pd.concat(tests, ignore_index=True),
        }

    def influence(
        self, repeats: Sequence[Sequence[Finding]], scoring: Scoring, subjects: pd.Index | None
    ) -> Influence:
        """The sets' predictiveness and influence values, averaged over the repeats."""
        by_measure = [[finding.cells for finding in own] for own in zip(*repeats, strict=True)]
        means = [
            own[0]
            if len(own) == 1
            else Predictiveness._make(np.mean(a, 0) for a in zip(*own, strict=True))
            for own in by_measure
        ]
        rows = pd.RangeIndex(means[0].influence.shape[-1]) if subjects is None else subjects
        values, influence = zip(*means, strict=True)
        clusters = scoring.clusters
        by_cluster: Any = () if clusters is None else (clusters.number, float(clusters.inflation))
        return Influence(
            values, influence, *scoring.plan.contrasts, rows.to_flat_index(), *by_cluster
        )

    def settings(self, weight: np.ndarray) -> dict[str, object]:
        """What a result records of how it was made."""
        return {
            "comparison": self.comparisons.description,
            "subjects": int((weight > 0).sum()),
            "inference": self.inference.mode,
            "alpha": self.inference.alpha,
            "clip": self.inference.clip,
            "bootstrap": self.inference.bootstrap,
            "correction": self.inference.correction,
            "version": __version__,
        }
