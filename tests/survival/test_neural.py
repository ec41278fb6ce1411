import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sksurv.nonparametric import cumulative_incidence_competing_risks

import bayesstack as bs


def curved(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    event, censored = (
        rng.exponential(np.exp(1 - X[:, 0] ** 2 - X[:, 1] * X[:, 2])),
        rng.exponential(5, n),
    )
    return X, bs.surv(np.minimum(event, censored), event <= censored)


def test_deepsurv_beats_linear_cox_on_curved_effects():
    deep, linear = (
        model.fit(*curved(1500, 0)).score(*curved(1500, 1))
        for model in (bs.DeepSurv(), bs.CoxNet(0))
    )
    assert deep > linear + 0.15


@pytest.mark.parametrize(
    "model",
    [
        bs.DeepSurv(batch_size=4, max_steps=100, ties="efron"),
        bs.DeepHit(batch_size=4, max_steps=100),
    ],
)
def test_eventless_batches_and_ties_in_any_row_order(model):
    X, y = curved(200, 2)
    y = bs.surv(np.ceil(y["time"]), y["event"] & (np.arange(200) % 5 == 0))
    model.set_params(validation_fraction=0)
    forward = model.fit(X, y).predict_survival_function(X).to_numpy()
    assert np.isfinite(forward).all()
    assert forward.std(0).max() > 0
    np.testing.assert_allclose(
        model.fit(X[::-1], y[::-1]).predict_survival_function(X), forward, atol=1e-10
    )


def test_deephit_averages_to_aalen_johansen():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    latent = rng.exponential(
        np.column_stack([np.full(2000, 3), np.exp(-X[:, 0]), 2 * np.exp(-X[:, 1])])
    )
    time, cause = latent.min(1), latent.argmin(1)
    model = bs.DeepHit().fit(X, np.rec.fromarrays([time, cause], names=["time", "event"]))
    times, incidence = cumulative_incidence_competing_risks(cause, time)
    for k in (1, 2):
        found = model.predict_cumulative_incidence(X, times[:1950:50], cause=k)
        np.testing.assert_allclose(found.mean(), incidence[k, :1950:50], atol=0.03)
        assert np.corrcoef(found.iloc[:, 30], X[:, k - 1])[0, 1] > 0.7
    total = (
        model.predict_cumulative_incidence(X, [1]).sum(axis=1)
        + model.predict_survival_function(X, [1])[1]
    )
    np.testing.assert_allclose(total, 1)


def init(key, x):
    return {"weights": jax.random.normal(key, (x.shape[1], 16)), "bias": jnp.linspace(-2, 2, 16)}


def apply(parameters, x):
    return jax.nn.tanh(x @ parameters["weights"] + parameters["bias"])


def test_a_users_network_is_an_oracle():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = 2 * np.abs(X[:, 0]) + rng.normal(size=1000)
    table = bs.vim(X, y, measure="mse", folds=2, oracle=bs.learners.Network(init, apply)).table
    np.testing.assert_allclose(table["achieved"], [4 * (1 - 2 / np.pi), 0], atol=0.25)


def test_a_users_network_gives_curves_and_is_refused_by_save(tmp_path):
    cohort = bs.datasets.make_lognormal(1000)
    X, y = cohort
    errors = []
    for model in (bs.KaplanMeier(), bs.LocalStacking(bs.learners.Network(init, apply))):
        curves = model.fit(X, y).predict_survival_function(X, [1])
        errors.append(((curves - cohort.true_survival(X, [1])) ** 2).to_numpy().mean())
    assert errors[1] < errors[0] / 3
    with pytest.raises(bs.InputError, match="Network"):
        bs.save(model, tmp_path / "model.nc")


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ((None, apply), "two functions"),
        ((lambda key, x: (1.0, jax.nn.relu), apply), "floating-point"),
        ((init, lambda parameters, x: apply(parameters, x[0])), "a row for each"),
    ],
)
def test_a_malformed_network_is_explained(functions, message):
    with pytest.raises(bs.InputError, match=message):
        bs.learners.Network(*functions).fit(*bs.datasets.make_regression(50))
