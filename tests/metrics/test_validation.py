"""Cox's table of hazard ratios, external validation, and scores as tables."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import bayesstack as bs

R = json.loads((Path(__file__).parents[1] / "data/r_validation.json").read_text())
X, Y = bs.datasets.load_gbsg()
ROW = np.arange(1, 687)
RISK = (1 / (1 + np.exp(1.2 - np.log(X["nodes"]) / 2 + X["hormon"] / 3))).to_numpy()


@pytest.mark.parametrize("design", ["plain", "weights", "clusters", "both"])
@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_cox_errors_equal_r(ties, design, tmp_path):
    months = np.ceil(Y["time"] / 90)
    y = bs.surv(months, Y["event"], np.minimum(ROW % 5, months - 1))
    weight = 0.5 + ROW % 4 if design in ("weights", "both") else None
    cluster = ROW % 100 if design in ("clusters", "both") else None
    model = bs.CoxNet(0, ties=ties).fit(X[["age", "nodes", "hormon", "grade"]], y, weight, cluster)
    bs.save(model, tmp_path / "cox.nc")
    table, expected = (
        bs.load(tmp_path / "cox.nc").summary(small_sample=False),
        R["cox"][ties][design],
    )
    np.testing.assert_allclose(table["se"], expected["se"], rtol=1e-6)
    np.testing.assert_allclose(model.summary(robust=False)["se"], expected["model"], rtol=1e-6)
    np.testing.assert_allclose(
        table[["hazard_ratio", "ci_low", "ci_high"]], expected["limits"], 1e-6
    )
    np.testing.assert_allclose(table["p_value"], expected["p"], rtol=1e-5)


def test_cox_gives_no_error_where_there_is_none():
    with pytest.raises(bs.InputError, match="penalty"):
        bs.CoxNet(0).fit(X, Y).set_params(penalty=0.1).fit(X, Y).summary()
    with pytest.warns(bs.AnalysisWarning, match="twice"):
        table = bs.CoxNet(0).fit(X.assign(twice=2 * X["age"], flat=1), Y).summary()
    assert table["se"][["twice", "flat"]].isna().all()
    np.testing.assert_allclose(table[:-2], bs.CoxNet(0).fit(X, Y).summary(), rtol=1e-6)
    pooled = bs.pool([table[:-2]] * 2)
    np.testing.assert_allclose(pooled, table[:-2], rtol=1e-5, atol=1e-12)


def test_validation_equals_r():
    found = bs.metrics.validate(Y, 1 - RISK, 1000).table["estimate"]
    np.testing.assert_allclose(found[list(R["scores"])], list(R["scores"].values()), rtol=1e-6)


def test_standard_errors_are_derivatives_in_the_weights():
    """A subject's influence is how far the estimate moves with its weight."""
    found, step = bs.metrics.validate(Y, RISK, 1000, is_risk=True), 1e-3
    for row in [0, 5, *np.flatnonzero(~Y["event"] & (Y["time"] < 900))[:2], 400]:
        more, less = (
            bs.metrics.validate(
                Y, 1 - RISK, 1000, sample_weight=1 + change * (row + 1 == ROW)
            ).table
            for change in (step, -step)
        )
        influence = [score.influence[row] for score in found.scores.values()]
        slopes = (more["estimate"] - less["estimate"]) / (2 * step)
        np.testing.assert_allclose(influence, slopes, rtol=0.01, atol=1e-7)


def simulated(competing):
    """Log-normal times, whose hazards are not proportional; and the true risks at time 1."""
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 40_000))
    event, censored = np.exp(0.4 + 0.7 * x + noise), rng.exponential(2, len(x))
    status = (event <= censored) * (1 + competing * (rng.uniform(size=len(x)) < 0.3))
    y = bs.surv(np.minimum(event, censored), status, event_value=1, competing=2, censored=0)
    return y, (1 - 0.3 * competing) * special.ndtr(-0.4 - 0.7 * x)


@pytest.mark.parametrize("competing", [False, True])
def test_true_risks_are_calibrated_and_doubled_ones_have_half_the_slope(competing):
    y, risk = simulated(competing)
    true = bs.metrics.validate(y, risk, 1, is_risk=True, thresholds=[0.1, 0.4])
    np.testing.assert_allclose(true.table["estimate"][-2:], 1, atol=0.03)
    np.testing.assert_allclose(
        true.calibration["observed"], true.calibration["predicted"], atol=0.02
    )
    for row in true.decision.itertuples():
        worth = risk - (1 - risk) * row.threshold / (1 - row.threshold)
        assert row.net_benefit == pytest.approx(np.mean(worth * (risk > row.threshold)), abs=0.008)
        assert row.treat_all == pytest.approx(worth.mean(), abs=0.01)
    doubled = bs.metrics.validate(y, -np.expm1(-(np.log1p(-risk) ** 2)), 1, is_risk=True)
    assert doubled.scores["slope"].estimate == pytest.approx(0.5, abs=0.015)
    undone = -np.expm1(-np.sqrt(-np.log1p(-doubled.calibration["predicted"])))
    np.testing.assert_allclose(doubled.calibration["observed"], undone, atol=0.02)
    assert (true.scores["scaled_brier"] - doubled.scores["scaled_brier"]).interval()[0] > 0


def test_one_prediction_for_all_has_no_slope():
    found = bs.metrics.validate(Y, np.full(686, 0.7), 1000)
    assert found.table["estimate"].isna().tolist() == [False] * 4 + [True, False]
    marginal = 1 - bs.KaplanMeier().fit(X, Y).predict_survival_function(None, 1000).iloc[0]
    np.testing.assert_allclose(found.calibration["observed"], marginal)
    assert [ax.get_ylabel() for ax in found.plot().axes] == ["Observed risk", "Net benefit"]


def test_scores_print_their_times_and_limits_and_subtract():
    own, other = (bs.metrics.auc(Y, risk, [500, 1000]) for risk in (RISK, X["size"].to_numpy()))
    gap = own - other
    assert gap.table["time"].tolist() == [500, 1000]
    np.testing.assert_allclose(gap.table[["ci_low", "ci_high"]].T, gap.interval())
    assert all(text in repr(gap) for text in ("Difference in AUC", "1000", "ci_low"))
    for different in (
        bs.metrics.auc(Y, RISK, [600, 1000]),
        bs.metrics.auc(Y[::-1], RISK, [500, 1000]),
    ):
        with pytest.raises(bs.InputError, match="share their subjects"):
            own - different
