"""The default fits, and the one rule for the estimate and its limits."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesstack as bs
from bayesstack.importance import intervals
from bayesstack.importance.covariance.evidence import Evidence
from bayesstack.importance.predictiveness.comparison import Comparison, Pooled
from bayesstack.learners import Linear, Mean
from bayesstack.learners.trees.in_time import _slope_and_shift

LIMITS = ["ci_low", "lower_bound", "estimate", "ci_high"]


def normals(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x"), rng


def censored(event_time, rng):
    end = rng.exponential(3, len(event_time))
    return bs.surv(np.minimum(event_time, end), event_time <= end)


def test_the_rule_as_the_manual_writes_it():
    g, a, v, paired, guard, u, z = 0.02, 0.002, 0.001, 0.004, 0.003, 0.0025, stats.norm.isf(0.025)
    values = g + a, 0, paired**2, guard**2, 0, a, v, u
    pooled = Pooled.from_repeats([Comparison._make(np.array([[value]], float) for value in values)])
    estimate, se, limits = intervals.default_rule(pooled, Evidence.none(1, 1), 0.05, 0.25)
    s, top = np.sqrt(paired**2 + 2 * (u / 12) ** 2), np.hypot(g + a + 2.5 * v, u)
    assert (estimate.item(), se.item()) == pytest.approx((g + a, s))
    below = np.hypot(z * s, 2.5 * v / 2)
    assert limits.ci_low.item() == pytest.approx((g**0.5 - below / (2 * g**0.5)) ** 2)
    assert limits.ci_high.item() == pytest.approx((top**0.5 + z * s / (2 * top**0.5)) ** 2)
    assert limits.p_value.item() == pytest.approx(stats.norm.sf(g / np.hypot(paired, guard)))


def test_the_upper_limit_of_a_useless_feature_falls_as_one_over_n():
    def upper(n):
        X, rng = normals(n, 12)
        y = X["x0"] + rng.normal(size=n)
        table = bs.vim(X, y, measure="mse", groups=list(X)[1:], oracle=Linear()).table
        return table["ci_high"].median()

    assert upper(400) / upper(6400) == pytest.approx(16, rel=0.3)


def test_a_measure_that_moves_in_steps_never_gets_an_interval_of_no_width():
    options = {"measure": "accuracy", "times": [0.5, 0.9], "groups": ["x5", "x6"]}
    for seed in range(12):
        table = bs.vim(*bs.datasets.make_lognormal(300, 6, random_state=seed), **options).table
        assert (table["ci_high"] > 1 / 300).all()  # one more subject classified rightly


@pytest.mark.parametrize("seed", range(3))
def test_no_limit_leaves_its_measures_range(seed):
    X, rng = normals(40, 2, seed)
    y = X["x0"] + 0.2 * rng.normal(size=40) > 0
    measures = ["auc", "brier", "r_squared", "accuracy"]
    results = [
        bs.vim(X, y, measure=measures, folds=2, oracle=Linear(), random_state=k) for k in (0, 1)
    ]
    for result in (*results, bs.pool(results)):
        table = result.table.set_index("measure")
        gains = table[[*LIMITS, "band_low", "band_high"]]
        assert (gains >= 0).all(axis=None) and (np.diff(table[LIMITS]) >= 0).all()
        assert gains.max(axis=1).groupby("measure").max()[measures].le([0.5, 0.25, 1, 0.5]).all()
        sets = table.filter(regex="^(large|small)")
        assert (sets.drop("brier") <= 1).all(axis=None) and (sets.loc["brier"] <= 0).all(axis=None)
        assert table.loc["auc", "ci_high"].max() == 0.5  # the range does bind here
        np.testing.assert_allclose(table["large"] - table["small"], table["estimate"], atol=1e-12)


def test_the_large_oracle_is_the_default_curves_own_risk_and_restricted_mean(gbsg):
    X, y = gbsg
    result = bs.vim(X, y, times=[1000, 2000], measure=["auc", "survival_time_mse"])
    days = np.arange(2001)
    survival = result.nuisance.out_of_fold(X, days).event_survival
    risks, means = (result.predictions("age", target)[0] for target in ("mean", "restricted_mean"))
    np.testing.assert_allclose(risks, 1 - survival[:, [1000, 2000]], atol=1e-3)
    np.testing.assert_allclose(means, survival.cumsum(1)[:, [999, 1999]], rtol=0.005)


def test_with_competing_causes_it_is_their_incidence():
    X, y = bs.datasets.load_mgus2()
    result = bs.vim(X, y, times=[120], groups=["age"])
    incidence = result.nuisance.out_of_fold(X, np.arange(1, 121)).incidence[:, -1]
    # The oracle's grid is coarser, which changes the order of causes within a step.
    assert np.abs(result.predictions("age")[0][:, 0] / incidence - 1).mean() < 0.02


def test_the_table_has_each_sets_plain_cross_validated_score(gbsg, gbsg_result):
    table = gbsg_result.table
    np.testing.assert_allclose(table["large_cv"] - table["small_cv"], table["achieved"], atol=1e-12)
    X, rng = normals(300, 2)
    y, folds = X["x0"] + rng.normal(size=300), np.arange(300) % 3
    result = bs.vim(X, y, measure="mse", groups=["x0"], folds=folds, oracle=Linear())
    errors = [np.mean((y - values[:, 0]) ** 2) for values in result.predictions("x0")]
    np.testing.assert_allclose(-result.table.loc[0, ["large_cv", "small_cv"]].astype(float), errors)


@pytest.mark.parametrize("n", [700, 5000], ids=["everybody", "a sample"])
def test_a_small_oracle_is_the_mean_given_correlated_and_parent_columns(n):
    X, rng = normals(n, 4)
    X = X.assign(x1=0.8 * X["x0"] + 0.6 * X["x1"], product=X["x2"] * X["x3"], constant=1)
    y = X["x1"] ** 2 + X["product"] + 0.5 * rng.normal(size=n)
    result = bs.vim(X, y, measure="mse", groups=["x1", "product", "constant"])
    best = (0.8 * X["x0"]) ** 2 + 0.36 + X["product"]
    assert np.mean((result.predictions("x1")[1][:, 0] - best) ** 2) < 100 / n
    assert np.mean(np.subtract(*result.predictions("product")) ** 2) < 0.01
    np.testing.assert_array_equal(*result.predictions("constant"))
    truth = np.array([4 * 0.64 * 0.36 + 2 * 0.36**2, 0, 0])
    assert ((result.table["ci_low"] <= truth) & (truth <= result.table["ci_high"])).all()


def test_shared_weights_and_intervals_give_noise_no_held_out_gain():
    """A fold's outcomes reach its own fits slightly. That must not pass for signal."""
    gains = []
    for seed in range(20):
        X, rng = normals(200, 8, seed)
        y = censored(rng.exponential(size=200), rng)
        gains.append(bs.vim(X, y, times=[0.7], groups={"all": list(X)}).table["achieved"].item())
    assert np.mean(gains) < 2 * stats.sem(gains)


def test_crude_curves_of_the_users_own_do_not_become_the_predictions(gbsg):
    table = bs.vim(*gbsg, times=[1000], groups=["nodes"], nuisance=bs.KaplanMeier()).table
    assert table["large_cv"].item() > 0.7


def test_p_overall_sees_an_effect_that_starts_after_the_landmark():
    X, rng = normals(700, 8)
    late = 0.3 + rng.exponential(size=700) * np.exp(0.5 * X["x0"].to_numpy())
    y = censored(np.where(rng.uniform(size=700) < 0.25, rng.uniform(0, 0.3, 700), late), rng)
    result = bs.vim(X, y, times=[0.25, 0.3])
    row, others = result.table.iloc[0], result.table.query("group != 'x0'")
    assert row["p_value"] > 0.05 and row["p_overall_adjusted"] < 0.001
    assert (others["p_overall_adjusted"] > 0.05).all()
    assert (result.table["band_low"] == 0).all()
    once = bs.vim(X.assign(x7=X["x6"]), y, times=[0.3])
    assert "p_overall is for an effect at any time" in repr(once)
    guarded = once.table.query("group == 'x7'")  # a copy has the guard, and so no further test
    np.testing.assert_allclose(guarded["p_overall"], guarded["p_value"])


@pytest.mark.parametrize("oracle", [Linear(), Mean()])
def test_a_shapley_share_has_the_tests_alone_and_beside_the_others(oracle):
    X, rng = normals(800, 3)
    X["x1"] = 0.5 * X["x0"] + X["x1"]
    y, asked = 0.5 * X["x0"] + 0.12 * X["x1"] + rng.normal(size=800), {"measure": "mse"}
    shares = bs.shapley(X, y, oracle=oracle, **asked).table
    tests = [bs.vim(X, y, baseline=base, oracle=oracle, **asked).table for base in (None, [])]
    least = np.minimum(*(table["p_value"] for table in tests))
    np.testing.assert_allclose(shares["p_value"], np.minimum(2 * least, 1), rtol=1e-6)
    assert (shares["ci_low"] > 0).tolist() == [True, True, False]
    assert (np.diff(shares[LIMITS]) >= 0).all() and (shares["ci_low"] >= 0).all()


def test_the_trees_course_in_time_is_the_penalised_fit_to_the_stacked_rows():
    rng, n, knots = np.random.default_rng(0), 30_000, 8
    index, weight = rng.normal(size=n), rng.integers(1, 4, n).astype(float)
    trend = np.vander(np.linspace(-1, 1, knots), 3, increasing=True)
    true_slope = 1 - 0.5 * trend[:, 1]
    hit = rng.logistic(size=(knots, n)) < true_slope[:, None] * index - 2
    survived = (hit.cumsum(0) == 0).sum(0).astype(float)
    spans = bs.core.Spans(weight, survived, survived + 1, 0 * survived, survived)
    grid = bs.core.Knots(np.full(knots, -2.0), np.ones(knots), trend, trend)
    slope, shift = _slope_and_shift((index, np.zeros(knots), spans, grid))

    knot, subject = np.nonzero(np.arange(knots)[:, None] <= survived)

    def loss(b):
        odds = (1 + trend[knot, 1:] @ b[:2]) * index[subject] + trend[knot] @ b[2:] - 2
        terms = np.logaddexp(0, odds) - hit[knot, subject] * odds
        return weight[subject] @ terms + (25 * b[:2] @ b[:2] + b[2:] @ b[2:]) / 2

    best = optimize.minimize(loss, np.zeros(5)).x
    np.testing.assert_allclose(slope, 1 + trend[:, 1:] @ best[:2], atol=1e-3)
    np.testing.assert_allclose(shift, trend @ best[2:], atol=1e-3)
    np.testing.assert_allclose(slope, true_slope, atol=0.15)
