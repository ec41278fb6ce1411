"""From the scored feature sets to the labelled table of a result.

``assembly`` and ``vim_from_predictions`` both take these steps, through the methods of
``Question``: ``finding`` for each repeat and measure, then ``influence``, and then ``tables``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesstack.compute.arrays import Array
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

# The name of a group's test under each mode of inference, where it has no covariance test.
_PLAIN_TESTS = {"guarded": "guard", "split": "split", "paired": "none"}


def _sets_apart(
    columns: dict[str, Array], bounds: tuple[float, float], has_baseline: bool
) -> dict[str, Array]:
    """Return the two sets' predictiveness, within its bounds and differing by the final estimate.

    The set that the groups share keeps its value. That is the set without the group if groups are
    added to a baseline, and otherwise the set with it.
    """
    estimate = columns["estimate"]
    large = columns["small"] + estimate if has_baseline else columns["large"]
    large = large.clip(bounds[0] + estimate, bounds[1])
    small = np.minimum(columns["small"], bounds[1] - estimate) if has_baseline else large - estimate
    return {"large": large, "small": small.clip(*bounds)}


class Finding(NamedTuple):
    """The scores of one repeat under one measure.

    Attributes:
        comparison: The predictiveness with and without each group, and the variance of the gain.
        cells: The feature sets' predictiveness and influence values.
        resampled: How far each bootstrap resample moves each gain, if there is a bootstrap.
        uncorrected: For the ``anova`` measure, the plug-in estimates, with no correction for bias.
    """

    comparison: Comparison
    cells: Predictiveness
    resampled: np.ndarray | None
    uncorrected: np.ndarray | None


@dataclass(frozen=True)
class Question:
    """What the user asked of the data, with the labels that the table needs.

    Attributes:
        measures: The measures of predictiveness.
        comparisons: The groups, and their feature sets.
        times: The landmarks, or one NaN if the outcome is not censored.
        inference: How uncertainty is reported.
        has_baseline: Whether groups are added to a baseline, and not left out of all features.
        given_predictions: Whether the user gave the predictions, so that no oracles were fitted.
    """

    measures: list[Measure]
    comparisons: Comparisons
    times: np.ndarray
    inference: InferenceSettings
    has_baseline: bool = False
    given_predictions: bool = False

    @property
    def targets(self) -> set[str]:
        """The quantities that the measures need the oracles to predict."""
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
        """Add any bootstrap, and the plug-in estimate for ``anova``, to one measure's scores."""
        resampled = uncorrected = None
        if count := self.inference.bootstrap:
            guarded = self.given_predictions and self.inference.mode == "guarded"
            inputs = scoring, measure, predictions, scored.cells.values
            resampled = bootstrap.deviations(*inputs, count, guarded, rng)
        if measure.name == "anova" and self.comparisons.shares is None:
            weight = scoring.cohort.weight
            y = scoring.observed(measure)[0]
            gap = predictions[self.comparisons.large] - predictions[self.comparisons.small]
            uncorrected = (gap**2 @ weight).T / ((y - np.average(y, weights=weight)) ** 2 @ weight)
        return Finding(scored.comparison, scored.cells, resampled, uncorrected)

    def _columns(
        self, measure: int, repeats: list[Finding], cells: Influence, evidence: Evidence | None
    ) -> dict[str, Array]:
        """Return the numeric columns of the measure at this position, each as time x group."""
        settings = self.inference
        comparisons = [finding.comparison for finding in repeats]
        resampled = [finding.resampled for finding in repeats if finding.resampled is not None]
        definition = self.measures[measure]
        inputs = IntervalInputs(comparisons, resampled, evidence, definition.largest_gain)
        columns = settings.columns(inputs, is_shared=self.comparisons.shares is not None)
        if evidence is not None:
            columns |= _sets_apart(columns, definition.bounds, self.has_baseline)
        levels = cells.band_levels(measure, settings.mode == "guarded", settings.alpha)
        columns |= settings.bands(levels, columns, inputs)
        held_out, se = cells.values[measure], cells.cell_errors(measure)
        by_set = dict(zip(("large", "small"), cells.cells.T, strict=True))
        for name, cell in by_set.items():
            columns |= settings.set_limits(
                name, columns[name], held_out[:, cell], se[:, cell], definition.bounds
            )
        return columns | {f"{name}_cv": held_out[:, cell] for name, cell in by_set.items()}

    def tables(
        self,
        repeats: Sequence[Sequence[Finding]],
        cells: Influence,
        evidence: dict[str, Evidence] | None = None,
    ) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        """Return the result's table, and the diagnostic tables of influence and of tests.

        ``repeats`` has a finding for each repeat and then each measure. ``evidence`` has each
        measure's covariance tests by its name, or is ``None`` if the default rule does not apply.
        """
        columns, largest_shares, tests = {}, {}, []
        labels = self.comparisons.labels
        mode = self.inference.mode
        for k, measure in enumerate(self.measures):
            by_repeat = [findings[k] for findings in repeats]
            measure_tests = (evidence or {}).get(
                measure.name, Evidence.none(len(self.times), len(labels))
            )
            comparisons = [finding.comparison for finding in by_repeat]
            columns[measure.name] = self._columns(
                k, by_repeat, cells, None if evidence is None else measure_tests
            )
            if by_repeat[0].uncorrected is not None:
                columns[measure.name]["uncorrected"] = np.mean(
                    [f.uncorrected for f in by_repeat], 0
                )
            largest_shares[measure.name] = {
                "largest_share": np.max([c.largest_share for c in comparisons], 0)
            }
            test = np.where(measure_tests.used, "covariance", _PLAIN_TESTS[mode])
            row = {"group": list(labels), "measure": measure.name, "test": test}
            tests.append(pd.DataFrame(row | {"own_share": measure_tests.own_share}))
        return long_table(labels, self.times, columns), {
            "influence": long_table(labels, self.times, largest_shares),
            "tests": pd.concat(tests, ignore_index=True),
        }

    def influence(
        self, repeats: Sequence[Sequence[Finding]], scoring: Scoring, subjects: pd.Index | None
    ) -> Influence:
        """Return the sets' predictiveness and influence values, averaged over the repeats."""
        by_measure = [
            [finding.cells for finding in by_repeat] for by_repeat in zip(*repeats, strict=True)
        ]
        means = [
            by_repeat[0]
            if len(by_repeat) == 1
            else Predictiveness._make(np.mean(arrays, 0) for arrays in zip(*by_repeat, strict=True))
            for by_repeat in by_measure
        ]
        rows = pd.RangeIndex(means[0].influence.shape[-1]) if subjects is None else subjects
        values, influence = zip(*means, strict=True)
        clusters = scoring.clusters
        cluster_fields: Any = (
            () if clusters is None else (clusters.number, float(clusters.inflation))
        )
        return Influence(
            values, influence, *scoring.plan.contrasts, rows.to_flat_index(), *cluster_fields
        )

    def settings(self, weight: np.ndarray) -> dict[str, object]:
        """Return the record of this question that goes into the result's settings."""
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
