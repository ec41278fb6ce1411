import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau
from sksurv import metrics as peer

import bayesstack as bs
from bayesstack import metrics


@pytest.fixture(scope="module")
def risk(gbsg):
    return gbsg[0]["nodes"] - gbsg[0]["pgr"] // 100


@pytest.mark.parametrize("name", ["days", "tied", "late"])
def test_harrell_and_logrank_equal_r(gbsg, r_values, r_outcomes, risk, name):
    found = metrics.concordance(r_outcomes[name], risk, method="harrell")
    assert found.estimate == pytest.approx(r_values[name]["harrell"], abs=1e-9)
    assert found.se == pytest.approx(r_values[name]["harrell_se"], abs=1e-6)
    test = metrics.logrank(r_outcomes[name], gbsg[0]["grade"])
    assert test.statistic == pytest.approx(r_values[name]["logrank"], abs=1e-6)
    assert test.p_value == pytest.approx(np.exp(-test.statistic / 2))


def test_uno_equals_r(gbsg, r_values, risk):
    assert metrics.concordance(gbsg[1], risk, 2000).estimate == pytest.approx(
        r_values["uno"], abs=5e-4
    )


@given(st.integers(0, 10**6))
def test_concordance_equals_the_count_of_pairs(seed):
    rng = np.random.default_rng(seed)
    time, risk, weight = rng.integers(1, 8, (3, 40))
    event, entry = rng.uniform(size=40) < 0.7, np.floor(time * rng.uniform(size=40))
    outlasts = (time[:, None] < time) | (time[:, None] == time) & ~event
    pairs = np.outer(weight * event * (time <= 6), weight) * outlasts * (entry < time[:, None])
    expected = (pairs * (np.sign(risk[:, None] - risk) + 1) / 2).sum() / pairs.sum()
    found = metrics.concordance(
        bs.surv(time, event, entry), risk, 6, "harrell", sample_weight=weight
    )
    assert found.estimate == pytest.approx(expected)


def test_concordance_is_exact_at_100_000():
    risk, noise = np.random.default_rng(0).normal(size=(2, 100_000))
    time = np.argsort(np.argsort(noise - risk))  # ranks, since times very close together are tied
    found = metrics.concordance(bs.surv(time, np.ones(100_000)), risk).estimate
    assert found == pytest.approx((1 - kendalltau(time, risk).statistic) / 2, abs=1e-12)


def test_brier_and_auc_equal_scikit_survival_on_untied_data():
    cohort, times = bs.datasets.make_lognormal(400), [0.3, 0.8, 1.5]
    y, curves = bs.surv(*cohort.y.to_numpy(float).T), cohort.true_survival(cohort.X, times)
    np.testing.assert_allclose(
        metrics.brier_score(y, curves).estimate, peer.brier_score(y, y, curves, times)[1]
    )
    np.testing.assert_allclose(
        metrics.auc(y, 1 - curves).estimate, peer.cumulative_dynamic_auc(y, y, 1 - curves, times)[0]
    )
    assert float(metrics.integrated_brier_score(y, curves)) == pytest.approx(
        peer.integrated_brier_score(y, y, curves, times)
    )
    assert (
        metrics.brier_score(y, curves, 0.8).estimate == metrics.brier_score(y, curves).estimate[1]
    )


@pytest.mark.parametrize("score", [metrics.brier_score, metrics.auc, metrics.concordance])
def test_influence_values_are_derivatives_in_the_weights(score):
    rng = np.random.default_rng(0)
    y, values = bs.surv(rng.integers(1, 9, 40), rng.uniform(size=40) < 0.6), rng.uniform(size=40)
    nudged = [score(y, values, 5, sample_weight=1 + 1e-6 * row).estimate for row in np.eye(40)]
    found = score(y, values, 5)
    np.testing.assert_allclose(
        found.influence, (np.array(nudged) - found.estimate) / 1e-6, atol=1e-6
    )


def test_the_null_distribution(gbsg, risk):
    found = metrics.concordance_null(gbsg[1], risk, 2000, permutations=99)
    assert found.p_value == 0.01
    assert found.null.mean() == pytest.approx(0.5, abs=0.01)
    assert metrics.concordance_null(gbsg[1], -risk, 2000, permutations=19).p_value == 1


def test_risk_groups_keep_ties_together_and_take_a_reference():
    assert metrics.risk_groups([1, 1, 1, 2], 2).tolist() == ["low", "low", "low", "high"]
    assert metrics.risk_groups([4, 5], 3, reference=range(10)).tolist() == ["middle", "middle"]


def test_true_curves_are_calibrated():
    cohort = bs.datasets.make_lognormal(8000)
    table = metrics.calibration(cohort.y, cohort.true_survival(cohort.X, [0.5, 1]), 1)
    np.testing.assert_allclose(table["observed"], table["predicted"], atol=0.04)
    assert np.ptp(table["predicted"]) > 0.4
