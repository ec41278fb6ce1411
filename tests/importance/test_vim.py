import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sksurv.linear_model import CoxPHSurvivalAnalysis

import bayesstack as bs
from bayesstack.compute import programs
from bayesstack.learners import MLP, Linear

TIMES = [1000, 2000]
NUMBERS = ["estimate", "se", "large", "small"]


def test_nodes_comes_first_in_gbsg(gbsg_result):
    table = gbsg_result.table
    assert list(table) == [
        "group",
        "measure",
        "time",
        "estimate",
        "se",
        "ci_low",
        "ci_high",
        "lower_bound",
        "p_value",
        "p_adjusted",
        "large",
        "small",
        "achieved",
        "p_overall",
        "p_overall_adjusted",
        *("band_low", "band_high", "large_low", "large_high", "small_low", "small_high"),
        *("large_cv", "small_cv"),
    ]
    first = table.loc[table.groupby("time")["estimate"].idxmax()]
    assert first["group"].tolist() == ["nodes", "nodes"]
    assert (first["p_value"] < 0.05).all()
    assert 0.72 < first["large"].iloc[0] < 0.78


def test_diagnostics_and_balanced_folds(gbsg, gbsg_result):
    found = gbsg_result.diagnostics
    assert np.ptp(found["folds"]["events"]) <= 1
    assert found["landmarks"]["at_risk"].tolist() == [(gbsg[1]["time"] >= t).sum() for t in TIMES]
    np.testing.assert_allclose(
        found["landmarks"]["survival_debiased"],
        found["landmarks"]["survival_kaplan_meier"],
        atol=0.02,
    )
    np.testing.assert_allclose(
        found["learners"].groupby(["stage", "regression"])["weight"].sum(), 1
    )
    assert "How large is it?" in repr(gbsg_result)
    assert "<table" in gbsg_result._repr_html_()


def test_with_inner_folds_a_held_out_folds_outcomes_do_not_reach_its_predictions(gbsg):
    X, y = gbsg
    folds = np.arange(686) % 5
    changed = y.copy()
    changed.loc[folds == 0, "time"] = 3000 - y["time"][folds == 0]
    changed.loc[folds == 0, "event"] = ~y["event"][folds == 0]
    options = {"times": TIMES, "folds": folds, "grid": np.arange(20, 2000, 20)}
    options |= {"nuisance": bs.GlobalStacking(), "oracle": bs.learners.SuperLearner()}
    before, after = (
        bs.vim(X, outcome, **options).oracle.fits[0].predictions["mean"] for outcome in (y, changed)
    )
    np.testing.assert_allclose(before[..., folds == 0], after[..., folds == 0], atol=1e-10)
    assert np.abs(before - after)[..., folds == 1].max() > 0.05


def test_a_near_copy_outside_both_sets_is_not_seen():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(686, 3)), columns=["x1", "x2", "noise"])
    X["x2"] = X["x1"] + 0.05 * X["x2"]
    event, censored = (
        np.exp(1.5 * X["x1"] + rng.normal(size=686)),
        np.exp(1.5 + rng.normal(size=686)),
    )
    y = bs.surv(np.minimum(event, censored), event <= censored)

    def importance(**options):
        asked = {"times": [1], "groups": ["x1"], "nuisance": bs.KaplanMeier()}
        return bs.vim(X, y, **asked, **options).table["estimate"].item()

    assert importance(baseline=["noise"]) > 0.3
    assert importance(adjust=["x2"]) > 0.3
    assert abs(importance()) < 0.01


def test_a_second_call_or_a_similar_cohort_compiles_nothing(gbsg, gbsg_result, compilations):
    X, y = gbsg
    bs.vim(X, y, times=TIMES)
    compilations.clear()
    bs.vim(X, y, times=[900, 1800], random_state=1)
    bs.vim(X[10:], y[10:], times=TIMES)
    assert compilations == []


def test_compilations_do_not_grow_with_groups_or_times(compilations, monkeypatch):
    X, y = bs.datasets.make_lognormal(200, 20)
    counts = []
    for options in ({"groups": ["x1"], "times": [0.5]}, {"times": [0.3, 0.5, 0.7, 0.9]}):
        jax.clear_caches()
        monkeypatch.setattr(programs, "_KEPT", type(programs._KEPT)())
        compilations.clear()
        bs.vim(X, y, nuisance=bs.GlobalStacking(Linear()), oracle=Linear(), **options)
        counts.append(len(compilations))
    assert 0 < counts[1] <= counts[0]


def test_fits_are_reused_and_refused_for_other_data(gbsg, gbsg_result, monkeypatch):
    X, y = gbsg
    monkeypatch.setattr("bayesstack.importance.curves.source.fit_curves", None)
    again = bs.vim(X[X.columns[::-1]], y, times=TIMES, nuisance=gbsg_result.nuisance)
    pd.testing.assert_frame_equal(again.table, gbsg_result.table)
    monkeypatch.setattr("bayesstack.importance.pipeline.fit_oracles", None)
    reused = {"nuisance": gbsg_result.nuisance, "oracle": gbsg_result.oracle}
    one = bs.vim(X, y, times=TIMES, groups=["nodes"], measure=["brier", "auc"], **reused).table
    np.testing.assert_allclose(
        one[NUMBERS][2:], gbsg_result.table.query("group == 'nodes'")[NUMBERS]
    )
    with pytest.raises(bs.InputError, match="features differ"):
        bs.vim(X.assign(age=X["age"][::-1].to_numpy()), y, **reused)
    with pytest.raises(bs.InputError, match="outcomes or weights differ"):
        bs.vim(X, y.assign(time=y["time"] + 1), **reused)
    with pytest.raises(bs.InputError, match="leave oracle out"):
        bs.vim(X, y, times=[500], **reused)


def test_outside_arrays_agree_with_the_inside_route(gbsg, gbsg_result):
    X, y = gbsg
    grid = np.arange(20, 2001, 20)
    inside = bs.vim(X, y, times=TIMES, grid=grid, nuisance=gbsg_result.nuisance)
    curves = inside.nuisance.out_of_fold(X, grid)
    outside = bs.vim_from_predictions(
        y, *inside.predictions("nodes"), measure="auc", times=TIMES, **vars(curves)
    )
    agreed = ["achieved", "large_cv", "small_cv"]  # given predictions show no learners' error
    np.testing.assert_allclose(
        outside.table[agreed], inside.table.query("group == 'nodes'")[agreed], atol=1e-9
    )
    np.testing.assert_allclose(
        outside.influence.squeeze(), inside.influence.sel(group="nodes").squeeze(), atol=1e-9
    )
    assert outside.table["estimate"].equals(outside.table["achieved"])
    np.testing.assert_allclose(
        bs.vim(X, y, times=TIMES, nuisance=curves).table["estimate"],
        inside.table["estimate"],
        atol=0.015,
    )


@pytest.mark.parametrize(
    "nuisance",
    [bs.LocalStacking(Linear()), bs.CoxNet(0), (CoxPHSurvivalAnalysis(), bs.KaplanMeier())],
    ids=["local", "cox", "pair"],
)
def test_other_nuisances_give_much_the_same_answer(gbsg, gbsg_result, nuisance, guarded_se):
    result = bs.vim(*gbsg, times=TIMES, nuisance=nuisance)
    gap = (result.table["estimate"] - gbsg_result.table["estimate"]).abs()
    assert (gap < guarded_se(result)).all()


def test_a_censoring_model_puts_events_first_in_a_tie(gbsg, r_outcomes):
    X, y = gbsg[0], r_outcomes["tied"]
    result = bs.vim(X, y, times=[11, 22], nuisance=bs.KaplanMeier())
    curves = result.nuisance.out_of_fold(X, np.arange(1, 20))
    own = bs.KaplanMeier().fit(None, y[curves.folds != curves.folds[0]])
    np.testing.assert_allclose(
        curves.censoring_survival[:1], own.predict_censoring_function(None, curves.grid)
    )


def test_a_scikit_learn_oracle_equals_ours(gbsg, gbsg_result):
    ours, theirs = (
        bs.vim(*gbsg, times=TIMES, nuisance=gbsg_result.nuisance, oracle=oracle).table
        for oracle in (Linear(penalty=0), LinearRegression())
    )
    np.testing.assert_allclose(ours[NUMBERS], theirs[NUMBERS], atol=1e-7)


@pytest.mark.parametrize("oracle", [MLP(max_steps=200), LogisticRegression(max_iter=2000)])
def test_networks_and_classifiers_are_oracles(oracle):
    X, y = bs.datasets.make_regression(1000)
    table = bs.vim(X, y > 0, oracle=oracle, folds=2).table
    assert table["estimate"][0] > 0.25 > 0.06 > table["estimate"][1] > 0


def test_restricted_time_results_follow_the_time_unit(gbsg):
    X, y = gbsg
    days, years = (
        bs.vim(
            X,
            y.assign(time=y["time"] / unit),
            times=[1500 / unit],
            measure=["survival_time_mse", "c_index"],
        ).table
        for unit in (1, 365.25)
    )
    factor = np.where(days["measure"] == "c_index", 1, 365.25**2)[:, None]
    np.testing.assert_allclose(days[NUMBERS] / factor, years[NUMBERS], atol=1e-7)


def test_the_concordance_ranks_by_the_restricted_mean():
    X, y = bs.datasets.make_lognormal(4000, interactions=False)
    result = bs.vim(X, y, measure="c_index", times=[6], groups={"all": list(X)}, folds=2)
    ranking, means = (result.predictions("all", name)[0] for name in ("ranking", "restricted_mean"))
    np.testing.assert_array_equal(ranking, -means)
    best = 0.5 + np.arcsin(np.sqrt(0.34 / 1.34)) / np.pi  # of two normal log times
    assert result.table["large"].item() == pytest.approx(best, abs=0.02)


def test_repeats_use_different_folds(gbsg, gbsg_result):
    result = bs.vim(*gbsg, times=TIMES, repeats=2)
    assert not np.array_equal(*result.oracle.folds)
    nodes, once = (r.table.query("group == 'nodes'") for r in (result, gbsg_result))
    gap = (nodes["estimate"] - once["estimate"]).abs()
    np.testing.assert_allclose(nodes["spread"], np.sqrt(2) * gap, atol=1e-12)
    found = result.table.query("time == 1000 and p_value < 0.05")
    assert set(found["group"]) >= {"nodes", "pgr", "hormon"}


def test_progress_goes_to_standard_error_when_asked(gbsg, capsys):
    bs.vim(*gbsg, times=TIMES)
    assert capsys.readouterr() == ("", "")
    bs.vim(*gbsg, times=TIMES, progress=True)
    out, err = capsys.readouterr()
    assert (out, "Scoring" in err) == ("", True)
