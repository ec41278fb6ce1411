"""No curve's value depends on which other times are asked for."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesstack as bs
from bayesstack.learners import Additive, Bayesian, Linear

DRAWN = Bayesian(draws=4, chains=1, method="laplace")
MODELS = {
    "global": bs.GlobalStacking(Additive()),
    "local": bs.LocalStacking(Additive()),
    "kaplan_meier": bs.KaplanMeier(),
    "cox": bs.CoxNet(0),
    "drawn_local": bs.LocalStacking(DRAWN),
}
some_times = st.lists(st.floats(0, 1.5), min_size=4, max_size=4, unique=True)


@cache
def cohort(design):
    """The first feature's effect reverses during follow-up."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    time, end = rng.weibull(np.exp(0.6 * X["a"])), rng.uniform(0.5, 3, 300)
    status, time = (time < end) * 1, np.minimum(time, end)
    if design == "plain":
        return X, bs.surv(time, status)
    entry = time * rng.uniform(0, 0.5, 300) * (np.arange(300) % 2)
    return X, bs.surv(
        time, status * rng.integers(1, 3, 300), entry, event_value=1, competing=2, censored=0
    )


def check_each_alone(curves, times):
    together = np.asarray(curves(times))
    assert np.isfinite(together).all()
    for k, time in enumerate(times):
        np.testing.assert_allclose(np.asarray(curves([time]))[..., 0], together[..., k], atol=1e-10)


@pytest.mark.parametrize("design", ["plain", "late and competing"])
@pytest.mark.parametrize("name", [*MODELS, pytest.param("drawn_global", marks=pytest.mark.slow)])
def test_an_estimators_curves(name, design):
    (X, y), start = cohort(design), None if design == "plain" else 0.3
    model = MODELS.get(name, bs.GlobalStacking(DRAWN)).fit(X, y)
    methods = [
        partial(model.predict_survival_function, X[:5], start=start),
        partial(model.predict_cumulative_incidence, X[:5], cause=1),
    ]
    if hasattr(model, "predict_censoring_function"):
        methods.append(partial(model.predict_censoring_function, X[:5]))
    if name.startswith("drawn"):  # with enough subjects to be drawn on a coarse grid
        methods = [
            partial(model.sample_survival, X, start=start),
            partial(model.sample_survival, X, curve="censoring"),
            partial(model.sample_cumulative_incidence, X),
            partial(model.sample_contrast, X[:150], X[150:]),
        ]

    @settings(max_examples=3)
    @given(some_times)
    def check(times):
        for method in methods:
            check_each_alone(method, times)

    check()


@pytest.mark.parametrize("design", ["plain", "late and competing"])
def test_draws_for_many_subjects_are_near_those_for_a_few(design):
    (X, y), times = cohort(design), np.linspace(0, 2, 41)
    model = bs.LocalStacking(DRAWN).fit(X, y)
    many, few = (model.sample_cumulative_incidence(rows, times)[:, :, :60] for rows in (X, X[:60]))
    assert abs(many - few).mean() < 0.001
    assert abs((many - few).mean(("chain", "draw"))).max() < 0.01
    assert (many.diff("time") >= -1e-12).all()


@cache
def result_of(name, design):
    nuisance = {"default": None, "mixed": (bs.CoxNet(0), MODELS["local"])}.get(
        name, MODELS.get(name)
    )
    return bs.vim(*cohort(design), times=[1], folds=2, nuisance=nuisance, oracle=Linear())


@pytest.mark.parametrize("design", ["plain", "late and competing"])
@pytest.mark.parametrize(
    "name", ["default", "cox", "mixed", pytest.param("global", marks=pytest.mark.slow)]
)
@settings(max_examples=3)
@given(some_times)
def test_held_out_curves(name, design, times):
    def curves(at):
        found = result_of(name, design).nuisance.out_of_fold(cohort(design)[0], at)
        return (
            found.event_survival,
            found.censoring_survival if design == "plain" else found.incidence,
        )

    check_each_alone(curves, sorted(times))


def test_held_out_curves_are_those_of_the_estimator_fitted_without_the_fold():
    X, y = cohort("plain")
    model = bs.LocalStacking(Linear(penalty=0))
    result = bs.vim(X, y, times=[1], folds=2, nuisance=model, oracle=Linear())
    curves = result.nuisance.out_of_fold(X, [1])
    own = curves.folds == 0
    expected = model.fit(X[~own], y[~own]).predict_survival_function(X[own], [1])
    np.testing.assert_allclose(curves.event_survival[own], expected, atol=1e-3)


def test_the_chance_of_observation_in_a_step_is_the_mean_over_its_events():
    X, y = cohort("late and competing")
    nuisance = result_of("default", "late and competing").nuisance
    time, entry = y["time"], y["entry"]
    events = np.sort(time[pd.notna(y["ended_by"]) & (time <= 1)])
    hazard = 1 / ((entry < events[:, None]) & (time >= events[:, None])).sum(1)
    expected = np.average(nuisance.out_of_fold(X, events).observation, 1, hazard)
    np.testing.assert_allclose(nuisance.out_of_fold(X, [1]).observation[:, 0], expected)


def test_the_fitted_survival_at_a_landmark_does_not_depend_on_vims_grid():
    (X, y), nuisance = cohort("plain"), result_of("default", "plain").nuisance
    expected = nuisance.out_of_fold(X, [1]).event_survival.mean()
    for grid in ([1], np.linspace(0.1, 1, 10)):
        result = bs.vim(X, y, times=[1], grid=grid, nuisance=nuisance, oracle=Linear())
        assert result.diagnostics["landmarks"]["survival_fitted"].item() == pytest.approx(expected)
