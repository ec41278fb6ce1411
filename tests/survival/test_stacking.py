import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import bayesstack as bs
from bayesstack.learners import MLP, Linear, SuperLearner

both = pytest.mark.parametrize("Stacking", [bs.GlobalStacking, bs.LocalStacking])
pytestmark = pytest.mark.filterwarnings("ignore:Everyone at risk")
NONE = np.empty((60, 0))
TIMES = np.arange(0, 12, 0.5)


def product_limit(time, event, entry, times):
    """Event and censoring curves by a plain loop, with events first in a tie."""
    curves = np.ones((2, len(times)))
    for t in np.unique(time):
        at_risk, died, lost = (
            ((entry < t) & (time >= t)).sum(),
            *(((time == t) & e).sum() for e in (event, ~event)),
        )
        curves[0, times >= t] *= 1 - died / at_risk
        curves[1, times >= t] *= 1 - lost / max(at_risk - died, 1)
    return curves


def tied_cohort(seed):
    rng = np.random.default_rng(seed)
    return rng, rng.integers(0, 10, 60).astype(float), rng.uniform(size=60) < rng.uniform(0.4, 1.1)


@both
@pytest.mark.parametrize("bins", [{"bin_size": None}, {"bin_size": 0.4}, {"grid": [2.5, 6]}])
@given(seed=st.integers(0, 10**6), late=st.booleans())
def test_no_features_gives_kaplan_meier(Stacking, bins, seed, late):
    rng, time, event = tied_cohort(seed)
    time += late
    entry = np.floor(time * rng.uniform(size=60)) if late else None
    model = Stacking(Linear(penalty=0), time_basis="dummy", tail="flat", **bins).fit(
        NONE, bs.surv(time, event, entry)
    )
    expected = product_limit(time, event, entry if late else -1, TIMES)
    np.testing.assert_allclose(
        model.predict_survival_function(NONE[:1], TIMES), expected[:1], atol=1e-6
    )
    np.testing.assert_allclose(
        model.predict_censoring_function(NONE[:1], TIMES), expected[1:], atol=1e-6
    )


@both
@given(seed=st.integers(0, 10**6))
def test_no_features_gives_lynden_bell_under_right_truncation(Stacking, seed):
    rng, time, _ = tied_cohort(seed)
    entry = time + rng.integers(0, 5, 60)
    model = Stacking(Linear(penalty=0), None, "dummy", direction="retrospective")
    model.fit(NONE, bs.surv(time, np.ones(60), entry))
    below = np.ones(len(TIMES))
    for t in np.unique(time):
        below[t > TIMES] *= 1 - (time == t).sum() / ((time <= t) & (entry >= t)).sum()
    np.testing.assert_allclose(
        model.predict_survival_function(NONE[:1], TIMES), [1 - below], atol=1e-6
    )


def test_the_exponential_form_gives_nelson_aalen():
    _, time, event = tied_cohort(1)
    model = bs.GlobalStacking(Linear(penalty=0), None, "dummy", "exp").fit(
        NONE, bs.surv(time, event)
    )
    expected = np.cumsum([((time == t) & event).sum() / (time >= t).sum() for t in model.times_])
    np.testing.assert_allclose(
        model.predict_cumulative_hazard_function(NONE[:1]), [expected], atol=1e-6
    )


@pytest.mark.parametrize("name", ["days", "tied", "late"])
def test_kaplan_meier_equals_r(r_values, r_outcomes, name):
    table, r = bs.KaplanMeier().fit(None, r_outcomes[name]).summary(), r_values[name]
    np.testing.assert_array_equal(table.index, r["time"])
    for column in ("survival", "ci_low", "ci_high"):
        np.testing.assert_allclose(table[column], r[column], atol=1e-9)


@both
def test_a_weight_of_two_is_a_repeated_row(Stacking):
    X, y = bs.datasets.make_beta(200, truncation="left")
    folds, weight = np.arange(200) % 5, 1 + (np.arange(200) < 20)
    rows = np.repeat(np.arange(200), weight)
    weighted = Stacking(SuperLearner(folds=folds)).fit(X, y, weight)
    repeated = Stacking(SuperLearner(folds=folds[rows])).fit(X.iloc[rows], y.iloc[rows])
    np.testing.assert_allclose(
        weighted.predict_survival_function(X), repeated.predict_survival_function(X), atol=1e-6
    )


@both
@given(seed=st.integers(0, 10**6), unit=st.sampled_from([1 / 365.25, 7, 1e6]))
@pytest.mark.slow
def test_curves_are_curves_in_any_time_unit(Stacking, seed, unit):
    rng, time, event = tied_cohort(seed)
    X = rng.normal(size=(60, 2))
    time = (time + 1) * np.exp(X[:, 0] * rng.integers(0, 2) * 3).round(1)
    far = np.vstack([X[:30], 50 * X[:30]])
    models = [Stacking().fit(X, bs.surv(time * u, event)) for u in (1, unit)]
    for method in ("predict_survival_function", "predict_censoring_function"):
        curves, rescaled = (getattr(model, method)(far).to_numpy() for model in models)
        assert ((curves >= 0) & (curves <= 1)).all()
        assert (np.diff(curves, axis=1) <= 0).all()
        np.testing.assert_allclose(curves, rescaled, atol=1e-9)


def error(model, cohort):
    new, times = bs.datasets.make_beta(200, random_state=9).X, np.arange(1, 100)
    fitted = model.fit(*cohort).predict_survival_function(new, times)
    return ((fitted - cohort.true_survival(new, times)) ** 2).to_numpy().mean()


@pytest.mark.parametrize(
    ("model", "share"),
    [
        (bs.GlobalStacking(), 0.15),
        (bs.LocalStacking(), 0.15),
        (bs.LocalStacking(bin_size=0.5), 0.15),
        (bs.GlobalStacking(MLP()), 0.5),
        (bs.GlobalStacking(HistGradientBoostingClassifier(max_depth=3)), 0.5),
        (bs.LocalStacking(LogisticRegression(), time_basis="dummy"), 0.8),
        (bs.GlobalStacking(DecisionTreeRegressor(min_samples_leaf=200)), 0.7),
    ],
)
def test_curves_are_much_nearer_the_truth_than_kaplan_meier(model, share):
    cohort = bs.datasets.make_beta(500)
    assert error(clone(model), cohort) < share * error(bs.KaplanMeier(), cohort)


def test_a_scikit_learn_classifier_equals_our_glm():
    X, y = bs.datasets.make_lognormal(500)
    learners = Linear(penalty=0), LogisticRegression(C=1e10, solver="newton-cg", tol=1e-12)
    ours, theirs = (
        bs.GlobalStacking(m, 0.25, "dummy").fit(X, y).predict_survival_function(X) for m in learners
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_learner_that_memorises_subjects_gains_nothing_from_the_inner_folds():
    X, y = bs.datasets.make_lognormal(150)
    model = bs.GlobalStacking(SuperLearner([LogisticRegression(), KNeighborsClassifier(3)])).fit(
        10 * X, y
    )
    losses = model.summary_.query("regression == 'event_times'")["cv_loss"].to_numpy()
    assert losses[1] > 2 * losses[0]


def test_summaries_of_a_curve():
    model = bs.KaplanMeier(tail="flat").fit(None, bs.surv([0, 2, 4, 6], [1, 1, 0, 0]))
    assert model.predict_survival_function(None, [0, 1.5, 2, 99]).to_numpy().tolist() == [
        [0.75, 0.75, 0.5, 0.5]
    ]
    assert model.predict_median(None).item() == 2
    assert model.predict_restricted_mean(None, 3).item() == pytest.approx(2)
    assert model.predict(None).item() == pytest.approx(2.5)
    assert (
        bs.KaplanMeier().fit(None, bs.surv([1, 2, 3], [1, 0, 0])).predict_median(None).item()
        == np.inf
    )


def test_scikit_learn_tools_and_pickling():
    X, y = bs.datasets.make_lognormal(300)
    pipeline = make_pipeline(StandardScaler(), bs.GlobalStacking(Linear(penalty=1)))
    search = GridSearchCV(
        pipeline,
        {"globalstacking__learner__penalty": [1e14, 1]},
        cv=2,
        scoring=bs.metrics.scorer("brier"),
    )
    assert search.fit(X, y).best_params_ == {"globalstacking__learner__penalty": 1}
    assert search.best_estimator_.score(X, y) > 0.6
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    with pytest.raises(NotFittedError):
        clone(search.best_estimator_[-1]).predict(X)


def test_stacked_rows_are_refused_before_they_are_built(monkeypatch):
    monkeypatch.setattr("bayesstack.limits.memory", lambda: 8 * 2_000_000)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 200)))
    with pytest.raises(bs.InputError, match=r"stacked rows.*bin_size"):
        bs.GlobalStacking(LogisticRegression()).fit(X, bs.datasets.make_lognormal(500).y)


def test_an_emptied_risk_set_is_reported():
    with pytest.warns(bs.AnalysisWarning, match="at time 1 had the event"):
        bs.KaplanMeier().fit(None, bs.surv([1, 5, 6], [1, 1, 0], [0, 2, 2]))
