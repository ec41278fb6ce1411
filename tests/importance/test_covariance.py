import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesstack as bs
from bayesstack.core.sample import Sample
from bayesstack.data.features import Encoder
from bayesstack.importance.covariance.groups import PredictionsToTest, covariance_tests
from bayesstack.importance.covariance.scores import chi_squared_like
from bayesstack.importance.inputs.comparisons import read_comparisons
from bayesstack.importance.predictiveness import worth
from bayesstack.importance.predictiveness.measures import read_measures
from bayesstack.learners import Linear

N = 500


def normals(seed=0, n=N, p=6):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x"), rng


def quick(X, y, **options):
    return bs.vim(X, y, **{"measure": "mse", "oracle": Linear(penalty=0)} | options)


def evidence(X, y, groups, small=None, large=None, baseline=None, followed=None):
    """The test alone. By default the oracles know nothing, which is as wrong as they can be."""
    encoder, features = Encoder.fit(X)
    sets, y = read_comparisons(encoder, groups, baseline, None), np.asarray(y, float)
    predictions = np.empty((len(sets.sets), 1, len(y)))
    predictions[sets.small] = y.mean() if small is None else small
    predictions[sets.large] = predictions[sets.small] if large is None else large
    fitted = PredictionsToTest(y[None], predictions, tuple(read_measures("mse", "continuous")))
    sample = Sample.whole(features, np.ones(len(y)), None, 0)
    followed = np.ones((1, len(y))) if followed is None else np.asarray(followed)[None]
    return covariance_tests(sample, sets.encoded(encoder), followed, [fitted])["mse"]


def test_two_indicators_give_the_score_test_and_the_floodgate_bound():
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=N)
    x, weight = 1.0 * (rng.uniform(size=N) < 0.3 + 0.4 * z), rng.uniform(1, 3, N)
    y = z + 0.35 * x + rng.normal(size=N)
    result = quick(pd.DataFrame({"x": x, "z": z}), y, groups=["x"], sample_weight=weight)
    small = result.predictions("x")[1][:, 0]

    def fit(values, *columns):
        design = np.column_stack([np.ones(N), *columns])
        return design @ np.linalg.solve((design.T * weight) @ design, (design.T * weight) @ values)

    r, u = y - small - fit(y - small, z), x - fit(x, z)
    squares = r**2 / (1 - weight / np.bincount(z, weight)[z])
    variances = [(weight * u) ** 2 @ v for v in (squares, fit(squares, small, small**2))]
    covariance, se, share = (weight * u) @ r, np.sqrt(max(variances)), 0.8 / (0.8 + 0.07 + 0.02)
    least = covariance - stats.norm.isf(0.05 * share / 2) * se
    row = result.table.iloc[0]
    assert row["p_value"] == pytest.approx(2 * stats.norm.sf(covariance / se) / share, rel=1e-5)
    assert row["lower_bound"] == pytest.approx(least**2 / (weight @ u**2) / weight.sum(), rel=1e-5)


@pytest.mark.parametrize(("directions", "correlation"), [(5, 0), (30, 0.4), (600, 0.02)])
def test_a_sum_of_squares_has_the_tail_that_flipping_signs_gives(directions, correlation):
    rng = np.random.default_rng(0)
    terms = np.sqrt(correlation) * rng.normal(size=200) + rng.normal(size=(directions, 200))
    terms /= np.linalg.norm(terms, axis=1, keepdims=True)
    sums = ((terms @ rng.choice([-1, 1], (200, 10_000))) ** 2).sum(0)
    scale, df = chi_squared_like(terms)
    critical = directions + scale * (stats.chi2.isf(0.02, df) - df)
    assert (sums > critical).mean() == pytest.approx(0.02, abs=0.005)


def proxy_of(effect):
    def make(X, rng):
        signal = stats.zscore(1.0 * effect(X))
        return X.assign(useless=signal + 0.8 * rng.normal(size=N)), signal + rng.normal(size=N)

    return make


def rare_indicator(X, rng):
    return X.assign(useless=np.arange(N) < 8), rng.uniform(size=N) < 0.25


def changes_the_variance(X, rng):
    return X.assign(useless=(x := rng.normal(size=N))), np.exp(0.5 * x) * rng.normal(size=N)


def missing_with_the_outcome(X, rng):
    y, useless = X["x0"] + rng.normal(size=N), X["x0"] + rng.normal(size=N)
    return X.assign(useless=useless.mask(rng.uniform(size=N) < 0.1 + 0.4 * (y > 0.5))), y


NULLS = {
    "linear": proxy_of(lambda X: X.sum(axis=1)),
    "fold": proxy_of(lambda X: X["x0"].abs()),
    "product": proxy_of(lambda X: X["x0"] * X["x1"]),
    "box": proxy_of(lambda X: (X["x0"] > 0) & (X["x1"] < 0.5) & (X["x2"] > -0.5)),
    "rare": rare_indicator,
    "variance": changes_the_variance,
    "missing": missing_with_the_outcome,
}


@pytest.mark.parametrize("name", NULLS)
def test_the_level_holds_even_if_the_oracles_know_nothing(name):
    found = [evidence(*NULLS[name](*normals(seed)), ["useless"]) for seed in range(60)]
    assert all(one.used for one in found)
    assert sum(one.p_value().item() < 0.05 for one in found) <= stats.binom.isf(0.01, 60, 0.05)


def test_p_values_of_noise_are_about_uniform():
    X, rng = normals(p=150, n=2000)
    table = evidence(X, rng.normal(size=2000), None, baseline=[])
    assert stats.kstest(table.p_value()[0], "uniform").statistic < 0.15


def test_least_squares_on_many_columns_does_not_inflate_the_test():
    X, rng = normals(p=200)
    table = quick(X, rng.normal(size=N), groups=list(X)[:150]).table
    assert 0.03 < (table["p_value"] < 0.1).mean() < 0.15


def test_weights_for_follow_up_bring_in_no_feature_from_outside_the_sets():
    X, rng = normals(n=4000)
    followed = stats.norm.cdf(2 * X["x0"] * X["x1"])
    found = evidence(X, X["x1"] + rng.normal(size=4000), ["x0"], baseline=[], followed=followed)
    assert found.p_value() > 0.05


def test_subjects_whose_outcome_is_a_guess_do_not_count():
    X, rng = normals()
    late = X["x0"] > 0.5
    y = np.where(late, 0.5 * X["x0"], rng.normal(size=N))
    assert evidence(X, y, ["x0"]).p_value() < 0.001
    assert evidence(X, y, ["x0"], followed=1.0 * ~late).p_value() > 0.05


@pytest.mark.parametrize(
    ("effect", "group"),
    [
        (lambda X: 0.2 * X["x0"] ** 2, ["x0"]),
        (lambda X: 0.4 * np.sin(4 * X["x0"]), ["x0"]),
        (lambda X: 0.3 * X["x0"] * X["x1"], ["x0"]),
        (lambda X: 0.35 * X["x0"] * X["x1"], ["x0", "x1"]),
        (lambda X: X.iloc[:, 5:] @ np.resize([0.06, -0.06], 40), [f"x{j}" for j in range(5, 45)]),
    ],
    ids=["U", "wave", "interaction", "within", "faint"],
)
def test_effects_with_no_clear_trend_are_found_and_bounded_from_below(effect, group):
    X, rng = normals(p=45, n=800)
    found = evidence(X, effect(X) + rng.normal(size=800), {"group": group})
    assert found.p_value() < 0.01
    assert 0 < found.lower_limits((0.05,)) < effect(X).var()


def test_an_effect_of_any_shape_is_found_if_the_oracles_find_it():
    X, rng = normals()
    effect = np.sign(X["x0"] * X["x1"] * X["x2"]).to_numpy()
    y = effect + rng.normal(size=N)
    assert evidence(X, y, ["x0"]).p_value() > 0.01
    assert evidence(X, y, ["x0"], large=effect).p_value() < 1e-6


def test_the_noise_of_a_small_oracle_is_no_effect():
    X, rng = normals(n=4000)
    small, large = 0.5 * rng.normal(size=(2, 4000))
    assert evidence(X, rng.normal(size=4000), ["x0"], small, large).p_value() > 0.05


def test_the_guard_takes_over_for_derived_columns_whatever_the_outcome():
    X, rng = normals()
    columns = {
        "flag": (X["x0"] > 0) & (X["x1"] > 0.3),
        "ratio": np.exp(0.2 * X["x2"]) / (2 + 0.1 * X["x3"]) ** 2,
        "score": 2 * (X["x0"] > 1) + (X["x2"] < -0.5) + (X["x4"].abs() > 1),
        "constant": 1,
        "correlated": X["x5"] + 0.5 * rng.normal(size=N),
    }
    one, other = (
        quick(X.assign(**columns), y, groups=list(columns)) for y in rng.normal(size=(2, N))
    )
    pd.testing.assert_frame_equal(one.diagnostics["tests"], other.diagnostics["tests"])
    assert one.diagnostics["tests"]["test"].tolist() == ["guard"] * 4 + ["covariance"]
    assert one.diagnostics["tests"]["own_share"][4] == pytest.approx(0.2, abs=0.04)
    y, folds = rng.normal(size=N), np.arange(N) % 5
    result = quick(X.assign(**columns), y, groups=["ratio"], folds=folds)
    plain = bs.vim_from_predictions(y, *result.predictions("ratio"), measure="mse", folds=folds)
    np.testing.assert_allclose(result.table["p_value"], plain.table["p_value"], 0.1)
    assert "The guard tests 'flag', 'ratio', 'score', 'constant'" in repr(one)


def test_units_and_rows_without_weight_change_nothing():
    X, rng = normals()
    y, kept = 0.1 * X["x0"] + rng.normal(size=N), np.arange(N) >= 20
    folds, columns = np.arange(N) % 5, ["p_value", "p_adjusted"]
    plain = quick(X[kept], y[kept], folds=folds[kept]).table
    changed = quick(5 - 1000 * X, 1e-4 * y.where(kept, 99), folds=folds, sample_weight=kept).table
    np.testing.assert_allclose(changed[columns], plain[columns], rtol=1e-4)


@pytest.mark.parametrize("correlation", [0, 0.7, 0.99])
def test_the_null_draws_of_two_times_depend_as_their_outcomes_do(correlation):
    X, rng = normals(n=2000)
    encoder, features = Encoder.fit(X > 0)
    sets = read_comparisons(encoder, ["x0"], [], None)
    y = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 2000).T
    fitted = PredictionsToTest(y, np.zeros((2, 2, 2000)), tuple(read_measures("mse", "continuous")))
    sample = Sample.whole(features, np.ones(2000), None, 0)
    null = covariance_tests(sample, sets.encoded(encoder), np.ones_like(y), [fitted])["mse"].null
    z = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 20_000)
    expected = stats.spearmanr(np.abs(z)).statistic
    assert stats.spearmanr(null[:, 0].T).statistic == pytest.approx(expected, abs=0.1)


def test_copies_cost_no_more_than_one_test():
    X, rng = normals()
    y = 0.07 * X["x0"] + rng.normal(size=N)
    copies = pd.DataFrame({k: X["x0"] + 0.01 * X[k] for k in X})
    alike, apart = (quick(frame, y, baseline=[]).table.iloc[0] for frame in (copies, X))
    assert 0.001 < alike["p_value"] < 0.05
    assert alike["p_adjusted"] < 1.5 * alike["p_value"]
    assert apart["p_adjusted"] > 4.5 * apart["p_value"]


@pytest.mark.parametrize(("centre", "spread"), [(0, 0), (0, 0.6), (0, 3), (-2, 0.8)])
@pytest.mark.parametrize("size", [0.2, 1])
def test_a_measure_gains_at_least_its_worth(centre, spread, size):
    """The bound that a trend's covariance gives, against the true gains of a probit model."""
    z, x = np.random.default_rng(0).normal(size=(2, 200_000))
    large = stats.norm.cdf(centre + spread * z + size * x)
    small = stats.norm.cdf((centre + spread * z) / np.sqrt(1 + size**2))
    weights, risk = np.full(len(z), 1 / len(z)), large.mean()

    def auc(score):
        rank = np.unique(score, return_inverse=True)[1]
        controls = np.bincount(rank, 1 - large)
        return large @ (controls.cumsum() - controls / 2)[rank] / large.sum() / controls.sum()

    divergence = stats.entropy([large, 1 - large], [small.clip(1e-12), (1 - small).clip(1e-12)])
    gains = {
        worth.auc: auc(large) - auc(small),
        worth.deviance: divergence.mean() / stats.entropy([risk, 1 - risk]),
        worth.scaled_brier: np.mean((large - small) ** 2) / (risk * (1 - risk)),
    }
    for function, gain in gains.items():
        bound = np.mean((large - small) * x) ** 2 / np.mean(x**2 / function(small, large, weights))
        assert gain / 20 < bound <= gain


def test_gbsg_has_the_effects_that_clinicians_know(gbsg_result):
    table = gbsg_result.table
    found = set(table.query("time == 1000 and p_value < 0.05")["group"])
    assert found >= {"nodes", "pgr", "hormon"} and "er" not in found
    least = table.groupby("group")["p_value"].transform("min")
    # The two times and the whole of follow-up are three dependent tests.
    assert (table["p_overall"] <= 3 * least).all()
    assert (table["p_overall"] / least)[least > 0.05].max() < 2.9
    assert table.query("group == 'pgr'")["p_overall_adjusted"].max() < 0.01
    text = repr(gbsg_result)
    assert text.index("Is there an effect?") < text.index("at any time") < text.index("How large")


@settings(max_examples=8)
@given(st.floats(0.001, 0.6), st.sampled_from([None, 50]), st.sampled_from(["fwer", "fdr"]))
def test_limits_agree_with_the_test(gbsg, gbsg_result, alpha, bootstrap, correction):
    result = bs.vim(
        *gbsg, times=[1000, 2000], measure=["auc", "brier", "accuracy"], alpha=alpha,
        bootstrap=bootstrap, correction=correction,
        nuisance=gbsg_result.nuisance, oracle=gbsg_result.oracle,
    )  # fmt: skip
    table, tests = result.table, result.diagnostics["tests"]
    assert (table["lower_bound"] > 0).equals(table["p_value"] < alpha)
    assert (table["ci_low"] > 0).equals(table["p_value"] < alpha / 2)
    ordered = table.assign(zero=0)[["zero", "ci_low", "lower_bound", "estimate", "ci_high"]]
    assert (np.diff(ordered) >= 0).all()
    np.testing.assert_allclose(table["estimate"], table["large"] - table["small"], atol=1e-15)
    assert (table["p_adjusted"] >= table["p_value"] * (1 - 1e-12)).all()
    assert (tests["test"] == "guard").equals(tests["measure"] == "accuracy")
    np.testing.assert_array_equal(table["p_value"][:16], table["p_value"][16:32])


def test_the_limit_leaves_zero_continuously_at_the_p_value():
    X, rng = normals()
    y = 0.12 * X["x0"] + rng.normal(size=N)

    def row(alpha):
        return quick(X, y, groups=["x0"], baseline=["x1"], alpha=alpha).table.iloc[0]

    p = row(0.05)["p_value"]
    below, above, far = (row(p * factor)["lower_bound"] for factor in (0.999, 1.001, 4))
    assert below == 0 < above < far / 1000


def test_a_baseline_keeps_its_predictiveness_when_an_estimate_is_raised():
    X, rng = normals()
    y = X["x0"] ** 2 + rng.normal(size=N)  # which a linear oracle misses
    table = quick(X, y, baseline=[]).table
    assert table["small"].nunique() == 1
    assert table["achieved"][0] < 0.1 < 0.5 < table["lower_bound"][0] < table["estimate"][0] < 2


@pytest.mark.parametrize(("n", "p"), [(12, 3), (30, 80)])
def test_tiny_and_wide_cohorts_get_p_values(n, p):
    X, rng = normals(n=n, p=p)
    table = quick(X, rng.normal(size=n), folds=2, oracle=Linear(), groups=["x0", "x1"]).table
    assert table["p_value"].between(0.01, 1).all()


def test_an_unknown_correction_is_refused(gbsg):
    with pytest.raises(bs.InputError, match=r"correction.*fdr"):
        bs.vim(*gbsg, correction="bonferroni")
