"""Competing causes, late entry and clusters, in curves and in importance."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sksurv.linear_model import CoxPHSurvivalAnalysis

import bayesstack as bs
from bayesstack.core.sample import Survival
from bayesstack.data.clusters import copies
from bayesstack.learners import Bayesian, Linear, Mean, SuperLearner
from bayesstack.learners.batches import layout

ROLES = {"event_value": 1, "competing": 2, "censored": 0}
QUICK = {"nuisance": bs.CoxNet(0), "oracle": Linear(), "measure": "brier", "times": 1}


def rates(X):
    """Column a acts on the event, b on the competing cause, and c on neither."""
    return 0.5 * np.exp(0.8 * X["a"].to_numpy()), 0.6 * np.exp(0.9 * X["b"].to_numpy())


def true_curves(X, times):
    """Survival, and the event's incidence."""
    first, second = (rate[:, None] for rate in rates(X))
    survival = np.exp(-(first + second) * times)
    return survival, first / (first + second) * (1 - survival)


def entry_rate(X):
    return 2 * np.exp(-0.6 * X["a"].to_numpy())


def cohort(n, late=False, seed=0):
    """Censoring has the rate 0.5. If entry is late, it is so for two in three."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((4 * n, 3)), columns=["a", "b", "c"])
    ends = rng.exponential(1 / np.array([np.full(4 * n, 0.5), *rates(X)]))
    entry = late * (rng.uniform(size=4 * n) < 2 / 3) * rng.exponential(1 / entry_rate(X))
    ends[0] += entry
    seen = np.flatnonzero(ends.min(0) > entry)[:n]
    y = bs.surv(ends.min(0)[seen], ends.argmin(0)[seen], entry[seen] if late else None, **ROLES)
    return X.iloc[seen].reset_index(drop=True), pd.DataFrame(y)


def true_observation(X, times):
    """K: entries before t that have not been censored since, over the chance of being enrolled."""
    rate, hazard = entry_rate(X)[:, None], sum(rates(X))[:, None]
    since = rate * (np.exp(-0.5 * times) - np.exp(-rate * times)) / (rate - 0.5)
    return (np.exp(-0.5 * times) + 2 * since) / (1 + 2 * rate / (rate + hazard))


def test_each_of_three_values_needs_a_role():
    time, status = [1, 2, 3, 4], ["Dead", "Died", "Alive", "Moved"]
    for roles in ({}, {"event_value": "Dead"}, {"event_value": "Dead", "censored": "Alive"}):
        with pytest.raises(bs.InputError, match=r"'Died'.*without a role.*competing"):
            bs.surv(time, status, **roles)
    with pytest.raises(bs.InputError, match="two roles"):
        bs.surv(time, status, event_value="Dead", competing="Dead")
    with pytest.raises(bs.InputError, match="'Moved' without a role"):
        bs.surv(time[:2], ["Dead", "Moved"], event_value="Dead", competing="Movde")
    y = bs.surv(time, status, event_value=["Dead", "Died"], competing="Moved", censored="Alive")
    assert y["event"].tolist() == [True, True, False, False]
    assert y["ended_by"].tolist() == ["Dead", "Dead", None, "Moved"]


def aalen_johansen(time, cause, entry, weight, start, wanted):
    survival, incidence = 1.0, {}
    for t in np.unique(time):
        hazard = weight * (time == t) * (t > start) / weight[(entry < t) & (time >= t)].sum()
        incidence[t] = max(incidence.values(), default=0) + survival * hazard[cause == wanted].sum()
        survival *= 1 - hazard[cause > 0].sum()
    return list(incidence.values())


@given(st.integers(0, 10**6), st.sampled_from([None, 2.5]))
def test_three_causes_with_ties_entry_and_weights_equal_a_loop(seed, start):
    rng = np.random.default_rng(seed)
    time, cause = np.resize(np.arange(1, 9), 40), rng.permutation(np.arange(40) % 4)
    entry, weight = rng.integers(time), rng.uniform(0.5, 2, 40)
    y = bs.surv(time, cause, entry, event_value=2, competing=[1, 3], censored=0)
    with warnings.catch_warnings(action="ignore"):
        for model in (bs.KaplanMeier(), bs.GlobalStacking(Mean()), bs.LocalStacking(Mean())):
            model.fit(np.zeros((40, 1)), y, weight)
            found = model.predict_cumulative_incidence(np.zeros((1, 1)), start=start)
            for k in (1, 2, 3):
                expected = aalen_johansen(time, cause, entry, weight, start or 0, k)
                np.testing.assert_allclose(found[k].iloc[0], expected, atol=1e-10)


@pytest.mark.parametrize("stacking", [bs.GlobalStacking, bs.LocalStacking])
def test_cells_of_several_times_keep_the_marginal_incidence(stacking):
    X, y = cohort(1500, late=True)
    model = stacking(Mean()).fit(X, y)
    expected = bs.KaplanMeier().fit(X, y).predict_cumulative_incidence(X[:1], model.times_)
    assert len(model.times_) < 1100
    np.testing.assert_allclose(model.predict_cumulative_incidence(X[:1]), expected, atol=1e-10)


@pytest.mark.parametrize(
    "model",
    [bs.GlobalStacking(Linear()), bs.LocalStacking(Linear()), bs.CoxNet(0), bs.DeepHit()],
    ids=lambda model: type(model).__name__,
)
def test_incidence_is_near_the_truth_and_survives_saving(model, tmp_path):
    (X, y), times = cohort(1500), np.array([0.5, 1])
    bs.save(model.fit(X, y), tmp_path / "model.nc")
    model, true = bs.load(tmp_path / "model.nc"), true_curves(X, times)[1]
    found, survival = (
        f(X, times) for f in (model.predict_cumulative_incidence, model.predict_survival_function)
    )
    bound = 0.25 if type(model) is bs.DeepHit else 0.1
    assert np.mean((found[1] - true) ** 2) < bound * true.var()
    np.testing.assert_allclose(found[1] + found[2] + survival, 1)
    later = model.predict_cumulative_incidence(X, times, cause=1, start=0.5)
    expected = (found[1][1.0] - found[1][0.5]) / survival[0.5]
    np.testing.assert_allclose(later, np.c_[0 * expected, expected], atol=1e-6)
    assert np.corrcoef(model.predict(X), true[:, 1])[0, 1] > (
        0.8 if type(model) is bs.DeepHit else 0.85
    )
    with pytest.raises(bs.InputError, match="cause is 3; use one of 1, 2"):
        model.predict_cumulative_incidence(X, times, cause=3)


def test_deephit_meets_the_other_models_bounds_on_average():
    """A network's error varies fivefold between cohorts, so one cohort cannot be held to them."""
    errors, correlations, times = [], [], np.array([0.5, 1])
    for seed in range(6):
        X, y = cohort(1500, seed=seed)
        model, true = bs.DeepHit().fit(X, y), true_curves(X, times)[1]
        found = model.predict_cumulative_incidence(X, times)[1]
        errors.append(np.mean((found - true) ** 2) / true.var())
        correlations.append(np.corrcoef(model.predict(X), true[:, 1])[0, 1])
    assert np.mean(errors) < 0.1
    assert np.mean(correlations) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("stacking", [bs.GlobalStacking, bs.LocalStacking])
def test_posterior_incidence(stacking):
    X, y = cohort(500)
    model = stacking(Bayesian(draws=50)).fit(X, y)
    first, second = (model.sample_cumulative_incidence(X, [1], cause) for cause in (1, 2))
    np.testing.assert_allclose(first + second + model.sample_survival(X, [1]), 1)
    low, high = first.quantile([0.05, 0.95], ("chain", "draw")).to_numpy()
    true = true_curves(X, np.ones(1))[1]
    assert ((low < true) & (true < high)).mean() > 0.7
    assert (high - low).mean() < 0.2


def test_a_start_recovers_curves_that_an_empty_risk_set_ended():
    y = bs.surv([1, 5, 6, 7], [1, 1, 0, 1], [0, 2, 2, 2])
    with pytest.warns(bs.AnalysisWarning, match="start="):
        model = bs.KaplanMeier().fit(None, y)
    assert model.predict_survival_function(None, [1, 5], start=2).iloc[0].tolist() == [
        1,
        pytest.approx(2 / 3),
    ]


@pytest.mark.parametrize("late", [False, True])
def test_the_estimate_is_unbiased_if_either_curve_is_right(late):
    (X, y), grid = cohort(40_000, late), np.linspace(0.02, 1, 50)
    risk = true_curves(X, grid)[1][:, -1]
    followed = true_observation(X, grid - 0.01) if late else np.exp(-0.5 * grid) + 0 * risk[:, None]

    def error(events, followed):
        survival, incidence = true_curves(events, grid)
        curves = {"event_survival": survival, "incidence": incidence, "grid": grid}
        curves["observation" if late else "censoring_survival"] = followed
        asked = {"measure": "brier", "folds": np.arange(len(X)) % 2, "times": 1}
        row = bs.vim_from_predictions(y, risk, 0 * risk, inference="paired", **asked, **curves)
        return abs(row.table["estimate"][0] - np.mean(risk**2)) / row.table["se"][0]

    assert error(X, followed) < 3
    assert error(-X, followed) < 3
    assert error(X, np.ones_like(followed)) < 3
    assert error(-X, np.ones_like(followed)) > 6


@pytest.mark.slow
def test_the_fitted_chance_of_observation_is_near_the_truth(tmp_path):
    (X, y), grid = cohort(3000, late=True), np.linspace(0.02, 1, 50)
    result = bs.vim(X, y, folds=2, **QUICK)
    bs.save(result, tmp_path / "result.nc")
    loaded = bs.load(tmp_path / "result.nc")
    assert repr(loaded) == repr(result)
    assert "incidence of 1, with 2 competing" in repr(result)
    curves = loaded.nuisance.out_of_fold(X, grid)
    ratio = curves.observation / true_observation(X, grid - 0.01)
    assert np.abs(np.median(ratio, axis=0) - 1).max() < 0.1
    assert np.median(np.abs(ratio - 1)) < 0.12
    row = result.diagnostics["landmarks"].iloc[0]
    assert row["incidence_debiased"] == pytest.approx(true_curves(X, 1)[1].mean(), abs=0.025)
    again = bs.vim(X, y, **QUICK | {"nuisance": curves})
    np.testing.assert_allclose(again.table["achieved"], result.table["achieved"], atol=0.003)


def test_without_censoring_a_cause_is_a_binary_outcome():
    X, y = cohort(400)
    y = y[y["ended_by"].notna()]
    X, folds, case = X.loc[y.index], np.arange(len(y)) % 3, y["event"] & (y["time"] <= 1)
    scores = X["a"], X["b"]
    found = bs.vim_from_predictions(y, *scores, measure="auc", folds=folds, times=1).table
    expected = bs.vim_from_predictions(case, *scores, measure="auc", folds=folds).table
    np.testing.assert_allclose(found[["estimate", "se"]], expected[["estimate", "se"]], atol=1e-12)


@pytest.mark.slow
def test_age_as_the_time_scale():
    X, y = cohort(400, late=True)
    aged = y.assign(time=y["time"] + 50, entry=y["entry"] + 50)
    expected = bs.vim(X, y, **QUICK).table[["estimate", "se"]]
    with pytest.warns(bs.AnalysisWarning, match="before time 50,"):
        result = bs.vim(X, aged, **QUICK | {"times": 51})
    np.testing.assert_allclose(result.table[["estimate", "se"]], expected, atol=2e-4)
    assert "event-free at time 50, allowing for late entry" in repr(result)
    later = bs.vim(X, aged, start=50.2, **QUICK | {"times": 51})
    assert later.settings["subjects"] == (y["time"] > 0.2).sum()
    marginal = bs.KaplanMeier().fit(X, y).predict_cumulative_incidence(None, 1, 1, start=0.2)
    found = later.diagnostics["landmarks"]["incidence_aalen_johansen"]
    np.testing.assert_allclose(found, marginal.iloc[0])


@pytest.mark.parametrize("options", [{}, {"bootstrap": 400}, {"inference": "split"}])
@pytest.mark.slow
def test_a_cohort_copied_six_times_has_the_limits_of_the_original(options):
    X, y = cohort(400, late=True)
    rows, folds = np.tile(np.arange(400), 6), np.arange(400) % 4
    original = bs.vim(X, y, folds=folds, **QUICK, **options).table
    sixfold = X.to_numpy()[rows], y.iloc[rows]
    copied = bs.vim(*sixfold, folds=folds[rows], **QUICK, **options)
    assert "2,400 rows in 400 clusters. Rows that are copies" in repr(copied)
    np.testing.assert_allclose(copied.table["se"], original["se"], rtol=0.05)
    widths = [table["ci_high"] - table["ci_low"] for table in (copied.table, original)]
    np.testing.assert_allclose(*widths, rtol=0.2)
    np.testing.assert_allclose(copied.table["p_value"], original["p_value"], atol=0.08)
    assert len(copied.influence.groupby("cluster")) == 400


def test_every_fold_takes_whole_clusters(monkeypatch):
    (X, y), inner, plain = cohort(400), [], layout._fold_numbers
    cluster = np.random.default_rng(0).integers(60, size=400)

    def watched(sample, folds):
        inner.append(plain(sample, folds))
        return inner[-1]

    monkeypatch.setattr(layout, "_fold_numbers", watched)
    oracle = SuperLearner([Mean(), Linear()])
    result = bs.vim(X, y, cluster=cluster, **QUICK | {"oracle": oracle})
    assert inner
    for folds in [result.oracle.folds[0], *inner]:
        assert pd.Series(folds).groupby(cluster).nunique().max() == 1 < len(set(folds))


@given(st.integers(0, 10**6), st.integers(1, 8), st.sampled_from([2, 5, 300]))
def test_rows_that_agree_by_chance_are_not_copies_and_copied_ones_are(seed, columns, outcomes):
    rng = np.random.default_rng(seed)
    values = 1.0 * rng.integers(3, size=(500, columns))
    y = np.minimum(
        rng.integers(outcomes, size=500), rng.integers(outcomes, size=500) + values[:, 0]
    )
    censored = Survival(y, rng.uniform(size=500) < 0.6)
    assert copies(values, y) is None
    assert copies(values, censored) is None
    rows, values = np.append(np.arange(500), np.arange(200)), values + rng.uniform(size=(500, 1))
    for outcome in (y, censored):
        assert pd.factorize(copies(values[rows], outcome[rows]))[0].tolist() == rows.tolist()


def test_censoring_that_a_feature_fixes_makes_no_copies():
    rng = np.random.default_rng(0)
    month, event = 1.0 * rng.integers(1, 60, size=3000), rng.exponential(300, 3000)
    assert copies(month[:, None], Survival(np.minimum(event, month).round(), event < month)) is None


@pytest.mark.slow
def test_two_phases_combine_with_the_rest():
    X, y = cohort(600, late=True)
    sampled = y["event"] | (np.arange(600) % 2 == 0)
    chance, rows = np.where(y["event"], 1, 0.5), np.tile(np.arange(600), 3)
    X = X.assign(a=X["a"].where(sampled))
    once = bs.vim(X, y, two_phase=bs.TwoPhase(sampled, chance), **QUICK).table
    design = bs.TwoPhase(sampled.to_numpy()[rows], chance[rows])
    thrice = bs.vim(X.to_numpy()[rows], y.iloc[rows], two_phase=design, cluster=rows, **QUICK)
    np.testing.assert_allclose(thrice.table["se"], once["se"], rtol=0.25)
    with pytest.raises(bs.InputError, match=r"copies, but two_phase.*Give cluster"):
        bs.vim(X.to_numpy()[rows], y.iloc[rows], two_phase=design, **QUICK)


def test_what_is_not_supported_is_refused_by_name():
    (X, y), late = cohort(200), cohort(200, late=True)[1]
    halves = bs.surv(np.tile([1, 2], 100), np.arange(200) % 4 == 1, np.tile([0, 1], 100))
    pairs, flat = np.arange(200) // 2, np.ones((200, 1))
    refused = {
        "competing causes, which the nuisance": lambda: bs.vim(
            X, y, nuisance=CoxPHSurvivalAnalysis()
        ),
        "give the curves.*'incidence'": lambda: bs.vim(X, y, nuisance=bs.Nuisance([9], flat, flat)),
        "'w' is the time of entry": lambda: bs.vim(X.assign(w=late["entry"]), late),
        "intervals of one subject.*landmark": lambda: bs.vim(X, halves, cluster=pairs),
        "global stacking cannot": lambda: bs.GlobalStacking().fit(X, halves, cluster=pairs),
        "Entry is late.*observation": lambda: bs.vim_from_predictions(
            late, flat, flat, measure="auc", times=1, folds=pairs % 2, start=0
        ),
        "folds divide 100 cluster": lambda: bs.vim(X, y, cluster=pairs, folds=np.arange(200) % 2),
        "8 clusters for 5 folds": lambda: bs.vim(X, y, cluster=np.arange(200) % 8),
        "start needs a censored outcome": lambda: bs.vim(X, y["time"], start=1),
        "retrospective fit cannot": lambda: bs.LocalStacking(direction="retrospective").fit(
            X, late
        ),
    }
    for message, call in refused.items():
        with pytest.raises(bs.InputError, match=message):
            call()


@pytest.mark.parametrize("model", [bs.LocalStacking(Linear(penalty=0)), bs.CoxNet(0)], ids=repr)
def test_splitting_a_subject_into_intervals_changes_no_hazard(model):
    X, y = cohort(400)
    cut, rows = y["time"] / 3, np.tile(np.arange(400), 2)
    first = y.assign(entry=0.0, time=cut, event=False, ended_by=None)
    episodes = pd.concat([first, y.assign(entry=cut)], ignore_index=True)
    whole = model.fit(X, y).predict_cumulative_incidence(X, [0.5, 1])
    model.fit(X.iloc[rows].reset_index(drop=True), episodes, cluster=rows)
    np.testing.assert_allclose(model.predict_cumulative_incidence(X, [0.5, 1]), whole, atol=0.01)


@pytest.mark.slow
def test_the_pure_function_takes_causes_and_entry(x64):
    (X, y), folds = cohort(300, late=True), np.arange(300) % 3
    learners = {"nuisance": bs.GlobalStacking(Linear()), "oracle": Linear(), "folds": folds}
    sets = np.ones((3, 3), bool), ~np.eye(3, dtype=bool)

    @jax.jit
    def estimate(cause, entry):
        arrays = X.to_numpy(), y["time"].to_numpy(), cause, *sets, np.ones(1)
        return bs.core.importance(jax.random.key(0), *arrays, entry=entry, **learners)

    cause = y["ended_by"].fillna(0).to_numpy(int)
    censored = y.drop(columns="ended_by")
    for codes, outcome in [(cause, y), (cause % 2, censored)]:
        found, table = (
            estimate(codes, y["entry"].to_numpy()),
            bs.vim(X, outcome, times=1, **learners).table,
        )
        np.testing.assert_allclose(np.vstack(found).T, table[list(found._fields)], atol=1e-7)
