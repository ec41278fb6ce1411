"""What a curve is where follow-up says nothing."""

import json
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline

import bayesstack as bs
from bayesstack.io import records
from bayesstack.learners import Bayesian, Linear

DATA = Path(__file__).parents[1] / "data"
X, Y = (frame[::4] for frame in bs.datasets.load_gbsg())
X, LAST = X[["nodes", "age"]], Y["time"].max()
TIMES = [1000, LAST, LAST + 1, 36500]
SMALL = {"hidden": (4,), "max_steps": 30}
MODELS = [
    bs.GlobalStacking(Linear()),
    bs.LocalStacking(Linear()),
    bs.KaplanMeier(),
    bs.CoxNet(),
    bs.CoxNetCV(penalties=5, folds=3),
    bs.DeepSurv(**SMALL),
    bs.DeepHit(**SMALL),
]
REFUSED = rf'last follow-up is at {LAST:g}.*tail="flat"'
pytestmark = pytest.mark.filterwarnings("error::bayesstack.errors.AnalysisWarning")


def name_of(model):
    return type(model).__name__


def warned_once(function, *arguments, **options):
    with pytest.warns(bs.AnalysisWarning, match='tail="flat"') as caught:
        found = function(*arguments, **options)
    assert len(caught) == 1
    return found


def with_causes(ended):
    status = np.where(Y["event"], 1 + np.arange(len(Y)) % 2, 0)
    status[Y["time"] == LAST] = ended
    return bs.surv(Y["time"], status, event_value=1, competing=2, censored=0)


@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_a_curve_is_unknown_past_follow_up_unless_it_is_asked_to_be_flat(model, x64):
    plain, flat = (clone(model).set_params(tail=tail).fit(X, Y) for tail in (None, "flat"))
    level = flat.predict_survival_function(X, TIMES).to_numpy()
    assert (level[:, 1:] == level[:, [1]]).all()
    expected = np.where(np.greater(TIMES, LAST), np.nan, level)
    np.testing.assert_array_equal(warned_once(plain.predict_survival_function, X, TIMES), expected)
    incidence = warned_once(plain.predict_cumulative_incidence, X, TIMES)
    np.testing.assert_array_equal(incidence, 1 - expected)
    hazard = warned_once(plain.predict_cumulative_hazard_function, X, TIMES)
    np.testing.assert_allclose(hazard, -np.log(expected))
    np.testing.assert_allclose(warned_once(plain.as_function, TIMES)(plain.encode(X)), expected)
    np.testing.assert_allclose(flat.as_function(TIMES)(flat.encode(X)), level)
    for area in (plain.predict_restricted_mean, plain.predict_time_lost):
        with pytest.raises(bs.InputError, match=REFUSED):
            area(X, LAST + 1)
    gained = flat.predict_restricted_mean(X, LAST + 100) - plain.predict_restricted_mean(X, LAST)
    np.testing.assert_allclose(gained, 100 * level[:, 1], atol=1e-9)
    for wrong in ("weibull", "Flat", True, ["flat"]):
        with pytest.raises(bs.InputError, match=r"tail is .* None, 'flat'"):
            clone(model).set_params(tail=wrong).fit(X, Y)


def test_an_unknown_value_does_not_spoil_the_gradient_of_a_known_one():
    model = bs.CoxNet().fit(X, Y)
    both, alone = warned_once(model.as_function, [1000, 36500]), model.as_function([1000])
    slopes = [jax.grad(lambda x, f=f: f(x)[0])(model.encode(X)[0]) for f in (both, alone)]
    assert np.isfinite(slopes).all()
    np.testing.assert_allclose(*slopes)


def test_kaplan_meiers_curve_is_known_for_ever_once_it_has_ended():
    model = bs.KaplanMeier().fit(None, bs.surv([1, 2, 3, 4], [1, 0, 1, 1]))
    assert model.predict_survival_function(None, [3, 99]).to_numpy().tolist() == [[0.375, 0]]
    assert model.predict_restricted_mean(None, 99).item() == 1 + 2 * 0.75 + 0.375
    assert np.isnan(warned_once(model.predict_censoring_function, None, [99]).iloc[0, 0])


@pytest.mark.parametrize("model", [*MODELS[:3], MODELS[-1]], ids=name_of)
def test_incidences_are_final_only_if_nobody_is_left(model):
    ended, going_on = (clone(model).fit(X, with_causes(last)) for last in (2, 0))
    final = ended.predict_cumulative_incidence(X, [36500])
    np.testing.assert_allclose(final.sum(axis=1, skipna=False), 1)
    lost = ended.predict_time_lost(X, LAST + 10, 1) - ended.predict_time_lost(X, LAST, 1)
    np.testing.assert_allclose(lost, 10 * final.iloc[:, 0])
    table = warned_once(going_on.predict_cumulative_incidence, X, [LAST, 36500], start=100)
    assert (table.isna() == [False, True, False, True]).all(axis=None)


@pytest.mark.parametrize("rows", [3, 400])  # many subjects are drawn on fewer steps
def test_draws_follow_the_same_rule(rows):
    new, late = X.iloc[np.arange(rows) % len(X)], np.greater(TIMES, LAST)
    model = bs.LocalStacking(Bayesian(draws=4, chains=1, method="laplace")).fit(X, with_causes(0))
    calls = [
        lambda: model.sample_survival(new, TIMES, start=100),
        lambda: model.sample_cumulative_incidence(new, TIMES, 2),
        lambda: model.sample_average_survival(new, TIMES, by=np.arange(rows) % 2),
        lambda: model.sample_contrast(new, new[:1], TIMES),
    ]
    for call in calls:
        model.tail = "flat"
        level = call().to_numpy()
        np.testing.assert_array_equal(level[..., 1], level[..., 3])
        model.tail = None
        np.testing.assert_array_equal(warned_once(call), np.where(late, np.nan, level))
    with pytest.raises(bs.InputError, match=REFUSED):
        model.sample_restricted_mean(new, 36500)
    # The last subject was censored, which ends the censoring curve.
    assert (model.sample_survival(new, [36500], curve="censoring") == 0).all()
    model.fit(X, with_causes(2))
    final = sum(model.sample_cumulative_incidence(new, [36500], cause) for cause in (1, 2))
    np.testing.assert_allclose(final, 1)


@pytest.mark.parametrize("model", [bs.KaplanMeier(), bs.LocalStacking(Linear())], ids=name_of)
def test_a_curve_is_unknown_across_a_time_that_emptied_the_risk_set(model):
    # The first subject dies alone, before the others enter.
    y = bs.surv([1, 4, 5, 6, 7], [1, 1, 0, 1, 0], [0, 2, 2, 2, 2])
    same = np.ones((5, 1))
    with pytest.warns(bs.AnalysisWarning, match="at time 1 had the event"):
        model = clone(model).fit(same, y)
    curve = warned_once(model.predict_survival_function, same[:1], [0.5, 1, 4])
    np.testing.assert_array_equal(curve, [[1, np.nan, np.nan]])
    assert warned_once(model.predict_median, same).isna().all()
    with pytest.raises(bs.InputError, match="start=1 "):
        model.predict_restricted_mean(same)
    later = model.predict_survival_function(same[:1], [4, 6], start=1)
    np.testing.assert_allclose(later, [[3 / 4, 3 / 8]], atol=1e-6)
    assert np.isfinite(model.predict(same)).all()
    if isinstance(model, bs.KaplanMeier):
        table = model.summary()
        assert table[["survival", "se", "ci_low", "ci_high"]].isna().all(axis=None)
        assert table["at_risk"].tolist() == [1, 4, 3, 2, 1]


def test_plots_leave_out_what_is_unknown():
    with pytest.warns(bs.AnalysisWarning, match="unknown from there on"):
        figure = bs.plots.kaplan_meier(bs.surv([1, 4, 5, 6], [1, 1, 0, 1], [0, 2, 2, 2]))
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata(), [1] + [np.nan] * 4)
    risks = warned_once(bs.CoxNet().fit(X, Y).predict_cumulative_incidence, X[:2], TIMES, 1)
    assert bs.plots.curves(risks).axes[0].get_ylabel() == "Cumulative incidence"
    figure = bs.plots.fitted_against_true(risks, risks.fillna(0) + 0.1)
    assert figure.axes[0].texts[0].get_text() == "mean squared error 0.01"


SHORT = (Y["time"] < 1200).to_numpy()


@pytest.mark.parametrize("name", ["brier", "auc", "integrated_brier", "concordance"])
@pytest.mark.parametrize("y", [Y, with_causes(0)], ids=["one cause", "two"])
def test_a_model_is_scored_past_its_own_follow_up_as_if_flat(name, y):
    plain, flat = (bs.CoxNet(tail=tail).fit(X[SHORT], y[SHORT]) for tail in (None, "flat"))
    scorer = bs.metrics.scorer(name, [1000, 1500])
    assert scorer(make_pipeline(plain), X, y) == scorer(flat, X, y)
    assert plain.score(X, y) == flat.score(X, y)
    tables = [
        bs.permutation_importance(model, X, y, score=scorer, repeats=2).table
        for model in (plain, flat)
    ]
    assert tables[0].equals(tables[1])
    assert plain.tail is None


def test_cross_validation_works_when_a_training_fold_ends_early():
    folds = np.where(SHORT, np.arange(len(Y)) % 2, 0)  # fold 0 holds all the late subjects
    models = {"plain": bs.CoxNet(), "flat": bs.CoxNet(tail="flat")}
    table = bs.compare_models(models, X, Y, scores="brier", times=[1500], folds=folds)
    assert table["estimate"][0] == table["estimate"][1]
    split = PredefinedSplit(np.where(folds, -1, 0))
    search = GridSearchCV(
        bs.CoxNet(), {"tail": [None, "flat"]}, scoring=bs.metrics.scorer("brier", [1500]), cv=split
    )
    assert np.ptp(search.fit(X, Y).cv_results_["mean_test_score"]) == 0
    for y in (Y, with_causes(0)):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?!Unknown values)")
            plain, flat = (
                bs.vim(X, y, times=[1500], folds=folds, nuisance=model, oracle=Linear()).table
                for model in models.values()
            )
        assert plain.equals(flat)
        assert np.isfinite(plain["estimate"]).all()


def test_scikit_survivals_brier_scorer_reads_past_a_models_last_step():
    metrics = pytest.importorskip("sksurv.metrics")
    y = np.array(list(zip(Y["event"], Y["time"], strict=True)), "?,f8")
    scores = []
    for tail in (None, "flat"):
        model = bs.StepFunctions(bs.CoxNet(tail=tail))
        wrapper = metrics.as_integrated_brier_score_scorer(model, [500, 1500])
        wrapper.fit(X, y).estimator_.fit(X[SHORT], y[SHORT])
        scores.append(wrapper.score(X, y))
    assert scores[0] == scores[1]


def test_held_out_curves_end_with_the_cohorts_follow_up(gbsg, gbsg_result):
    times, nuisance = [2659, 36500], gbsg_result.nuisance
    level = nuisance.out_of_fold(gbsg[0], times, tail="flat").event_survival
    found = warned_once(nuisance.out_of_fold, gbsg[0], times).event_survival
    np.testing.assert_array_equal(found[:, 0], level[:, 1])
    assert np.isnan(found[level[:, 1] > 1e-12, 1]).all()
    assert np.isnan(found[:, 1]).mean() > 0.7


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_files_from_before_format_5_stay_flat(version):
    folder = DATA / f"saved-{version}"
    names = json.loads((folder / "answers.json").read_text())
    models = [bs.load(folder / f"{name}.nc") for name in names if not name.startswith("real_")]
    models = [model for model in models if hasattr(model, "as_function")]
    kinds = {kind for kind in records.RECORDS.values() if hasattr(kind, "as_function")}
    assert len(kinds - set(map(type, models))) <= (version == 2)
    assert {model.tail for model in models} == {"flat" if version < 5 else None}


def test_a_tail_is_saved(tmp_path):
    bs.save(bs.CoxNet(tail="flat").fit(X, Y), tmp_path / "model.nc")
    curves = bs.load(tmp_path / "model.nc").predict_survival_function(X, [LAST, 36500])
    assert curves[LAST].equals(curves[36500])
