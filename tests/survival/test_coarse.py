"""A large fit's curves, which are interpolated, against the same fit evaluated at every step."""

import copy

import jax
import numpy as np
import pytest

import bayesstack as bs


@pytest.fixture(scope="module", params=["plain", "late entry", "local"])
def fitted(request):
    """A model, a copy of it that evaluates every step, and some new subjects."""
    X, y = bs.datasets.make_lognormal(1700, random_state=3)
    if request.param == "late entry":
        entry = np.random.default_rng(0).exponential(0.1, len(y)) * (y.index % 2)
        X, y = X[entry < y["time"]], y.assign(entry=entry)[entry < y["time"]]
    stacking = bs.LocalStacking if request.param == "local" else bs.GlobalStacking
    model = stacking(bs.learners.Linear(), tail="flat").fit(X[64:], y[64:])
    exact = copy.copy(model)
    exact.may_interpolate_ = False
    return model, exact, X[:64]


def test_curves_are_close_and_never_rise(fitted):
    model, exact, X = fitted
    for name, options in [("survival", {}), ("survival", {"start": 0.4}), ("censoring", {})]:
        near, true = (getattr(m, f"predict_{name}_function")(X, **options) for m in (model, exact))
        gap = abs(near - true).to_numpy()
        assert 0 < gap.mean() < 3e-4
        assert np.quantile(gap, 0.999) < 3e-3
        assert (np.diff(near, prepend=1) <= 0).all()


def test_a_prediction_depends_on_neither_the_other_subjects_nor_the_other_times(fitted):
    model, _, X = fitted
    times = model.times_[[0, 300, 700]]
    whole = model.predict_survival_function(X)[times]
    np.testing.assert_allclose(model.predict_survival_function(X[:2], times), whole[:2], atol=1e-12)
    with jax.enable_x64():
        traced = model.as_function(times)(model.encode(X[:2]))
    np.testing.assert_allclose(traced, whole[:2], atol=1e-12)


def test_a_model_from_an_earlier_file_is_not_interpolated(fitted, tmp_path):
    model, exact, X = fitted
    earlier = copy.copy(model)
    del earlier.may_interpolate_
    for name, saved, expected in [("earlier", earlier, exact), ("now", model, model)]:
        bs.save(saved, tmp_path / name)
        np.testing.assert_array_equal(bs.load(tmp_path / name).predict(X), expected.predict(X))
