"""Scores with few cases or few controls, and validation of risks of 0 and 1."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesstack as bs
from bayesstack import metrics


def cohort(rng, cases, controls=60, auc=0.75):
    """Cases by time 1, controls beyond it, and 20 who are censored before it."""
    is_case = np.arange(cases + controls + 20) < cases
    time = np.r_[rng.uniform(0, 1, cases), rng.uniform(1, 2, controls), rng.uniform(0, 1, 20)]
    marker = rng.normal(size=len(time)) + is_case * np.sqrt(2) * special.ndtri(auc)
    return bs.surv(time, is_case), special.expit(marker - 2)


class Given(bs.KaplanMeier):
    """A model whose risk score is its only feature."""

    def predict(self, X):
        return np.asarray(X)[:, 0]


@pytest.mark.parametrize(("cases", "controls"), [(1, 60), (2, 60), (5, 60), (40, 3)])
def test_auc_limits_cover_with_few_cases_or_controls(cases, controls):
    rng = np.random.default_rng(0)
    scores = [metrics.auc(*cohort(rng, cases, controls, 0.9), 1, is_risk=True) for _ in range(150)]
    low, high = np.transpose([score.interval() for score in scores])
    assert np.mean((low <= 0.9) & (high >= 0.9)) >= 0.9
    assert low.min() > 0
    assert high.max() <= 1


def test_one_case_that_outranks_everybody_proves_little():
    y, risk = bs.surv(np.arange(1, 31), np.arange(30) == 0), -np.arange(30)
    for score in (metrics.auc(y, risk, 1.5), metrics.concordance(y, risk)):
        assert score.estimate == pytest.approx(1)
        assert np.isnan(score.se)
        assert score.interval()[0] < 0.5  # a useless score does this once in 30 times


def test_limits_are_walds_in_a_large_cohort():
    y, risk = cohort(np.random.default_rng(0), 4000, 6000)
    for score in (metrics.auc, metrics.brier_score):
        found = score(y, risk, 1, is_risk=True)
        multiples = (np.array(found.interval()) - found.estimate) / found.se
        np.testing.assert_allclose(multiples, [-1.96, 1.96], atol=0.05)


@pytest.mark.parametrize("design", ["plain", "weights", "clusters"])
def test_other_limits_are_refused_and_their_estimates_are_kept(design):
    y, risk = cohort(np.random.default_rng(0), 12 if design == "weights" else 4)
    options = {"is_risk": True}
    if design == "weights":  # two of the twelve cases hold most of their weight
        options["sample_weight"] = 1 + 4 * (np.arange(len(y)) < 2)
    if design == "clusters":  # twenty rows are cases, but they are copies of four
        options["cluster"] = rows = np.repeat(np.arange(len(y)), 5)
        y, risk = y[rows], risk[rows]
    checked = metrics.validate(y, risk, 1, **options)
    gap = checked.scores["auc"] - metrics.auc(y, risk.round(1), 1, **options)
    for score in (metrics.brier_score(y, risk, 1, **options), gap):
        with pytest.raises(bs.InputError, match="needs 10 of each"):
            score.interval()
    assert checked.table["estimate"].notna().all()
    assert checked.table["ci_low"].dropna().index.tolist() == ["auc", "concordance"]
    for curve in (checked.calibration, checked.decision):
        assert curve["ci_high"].isna().all()
    assert "needs 10 of each" in " ".join(str(checked).split())
    assert len(checked.plot().axes) == 2


def test_only_the_thin_time_loses_its_limits():
    X, y = bs.datasets.load_gbsg()
    table = metrics.brier_score(y, np.full((686, 2), [0.99, 0.7]), [120, 1000]).table
    assert table["ci_low"].isna().tolist() == [True, False]
    model = Given().fit(X, y)
    asked = {"times": [120, 1000], "X": X[["nodes"]], "y": y}
    with pytest.warns(bs.AnalysisWarning, match="At time 120"):
        table = bs.compare_models({"given": model}, scores="brier", **asked)
    assert table["se"].isna().tolist() == [True, False]
    with pytest.warns(bs.AnalysisWarning, match="At time 120"):
        result = bs.permutation_importance(model, score="brier", **asked)
    assert result.table["large_high"].isna().tolist() == [True, False]
    assert result.table["ci_high"].isna().tolist() == [True, False]
    assert "nodes" in str(result)
    assert len(result.plot().axes) == 2


def test_cross_validated_errors_allow_for_the_folds():
    """Each of ten folds has two cases, whose spread about their own mean is half of the truth."""
    rng, found = np.random.default_rng(0), []
    for _ in range(40):
        y, risk = cohort(rng, 20, 200)
        asked = {"scores": "harrell", "folds": np.arange(240) % 10}
        found.append(bs.compare_models({"given": Given()}, risk[:, None], y, **asked)["se"].item())
    # The variance of a mean of 20 cases' placements, by Hanley and McNeil's terms.
    placement = special.ndtr(rng.normal(np.sqrt(2) * special.ndtri(0.75), size=10**5))
    assert np.mean(np.square(found)) > 0.8 * placement.var() / 20


def test_no_limit_leaves_its_range():
    y = bs.surv(np.r_[np.full(12, 0.5), np.full(40, 2)], np.arange(52) < 12)
    risk = np.r_[0.05, np.full(11, 0.99), 0.1, np.full(39, 0.01)]
    checked = metrics.validate(y, risk, 1, is_risk=True)
    wald = checked.table["estimate"] + 1.96 * checked.table["se"] * [1, 1, -1, 1, 0, 0]
    assert wald["auc"] > 1 < wald["scaled_brier"]
    assert wald["brier"] < 0
    assert (checked.table.loc["auc":"brier", "ci_low"] > 0).all()
    assert (checked.table.loc["auc":"scaled_brier", "ci_high"] <= 1).all()


def test_a_calibration_group_with_no_events_has_the_exact_binomial_limit():
    y = bs.surv(np.r_[np.full(20, 0.5), np.full(60, 2)], np.arange(80) < 20)
    best = metrics.calibration(y, np.linspace(0.5, 0.99, 80), 1, groups=2).iloc[-1]
    assert best[["observed", "ci_low", "ci_high"]].tolist() == pytest.approx(
        [1, 0.025 ** (1 / 40), 1]
    )


def test_a_risk_of_one_is_named_and_does_not_set_the_slope():
    rows = pd.read_csv(Path(__file__).parents[1] / "data/faults/risk_of_one.csv")
    y, others = rows[["time", "event"]], rows["given"] < 1
    with pytest.warns(bs.AnalysisWarning, match=r"row\(s\) 443\."):
        found = metrics.validate(y, rows["given"], 1, is_risk=True)
    without = metrics.validate(y[others], rows["given"][others], 1, is_risk=True)
    assert found.scores["slope"].estimate == pytest.approx(1.07, abs=0.005)
    np.testing.assert_allclose(found.table.loc["slope"], without.table.loc["slope"], rtol=1e-3)
    np.testing.assert_allclose(found.calibration, without.calibration, atol=1e-4)
    brier = np.mean(((rows["time"] <= 1) - rows["given"]) ** 2)  # nobody is censored by then
    assert found.scores["brier"].estimate == pytest.approx(brier)


def test_risks_of_zero_and_one_that_came_true_raise_no_warning():
    y, _ = cohort(np.random.default_rng(0), 20)
    with warnings.catch_warnings(action="error"):
        found = metrics.validate(y, 1.0 * y["event"], 1, is_risk=True)
    assert np.isnan(found.scores["slope"].estimate)
    assert found.scores["brier"].estimate == 0
