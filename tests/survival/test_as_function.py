import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import bayesstack as bs
from bayesstack.learners import MLP, Additive, Bayesian
from bayesstack.learners.smooth.basis import Basis

TIMES = [0, 400, 1000, 5000]
MODELS = {
    "default": bs.GlobalStacking(),
    "local": bs.LocalStacking(MLP(max_steps=50)),
    "bayesian": bs.LocalStacking(Bayesian(draws=4)),
    "kaplan_meier": bs.KaplanMeier(),
    "cox": bs.CoxNet(0),
    "deep_surv": bs.DeepSurv(max_steps=50),
    "deep_hit": bs.DeepHit(max_steps=50),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_function_is_the_prediction_and_its_gradient_the_slope(gbsg, x64, name):
    X, y = gbsg
    model = MODELS[name].set_params(tail="flat").fit(X, y)
    survival, x = model.as_function(TIMES), model.encode(X[:20])
    expected = model.predict_survival_function(X[:20], TIMES)
    np.testing.assert_allclose(survival(x), expected, atol=1e-12)
    # Off the whole numbers, where normal scores have their kinks.
    x, step = x + 0.01, np.random.default_rng(0).normal(size=x.shape)
    gradient = jax.grad(lambda x: survival(x).sum())(x)
    slope = (survival(x + 1e-6 * step) - survival(x - 1e-6 * step)).sum() / 2e-6
    assert (gradient * step).sum() == pytest.approx(float(slope), rel=1e-5)
    assert (slope != 0) == (name != "kaplan_meier")


def test_a_cox_gradient_in_closed_form_and_in_float32(gbsg):
    X, y = gbsg
    model = bs.CoxNet(0).fit(X, y)
    survival, coefficients = model.as_function([1000]), model.coef_
    assert model.encoded_labels_ == tuple(coefficients.index)
    x, s = model.encode(X), model.predict_survival_function(X, [1000]).to_numpy()
    model.fit(X[:300], y[:300])  # which must not reach the function
    gradient = jax.vmap(jax.grad(lambda row: survival(row)[0]))(x)
    np.testing.assert_allclose(gradient, s * np.log(s) * coefficients.to_numpy(), atol=1e-5)


def test_right_truncated_curves_are_reflected_back_in_either_precision():
    X, y = bs.datasets.make_beta(200, truncation="right")
    model = bs.LocalStacking(Additive(), direction="retrospective").fit(X, y)
    survival, x = model.as_function([20, 50]), model.encode(X)
    single, expected = survival(x), model.predict_survival_function(X, [20, 50])
    np.testing.assert_allclose(single, expected, atol=1e-4)
    with jax.enable_x64(True):
        np.testing.assert_allclose(survival(x), expected, atol=1e-12)


@pytest.mark.parametrize(("curves", "scores"), [(0, False), (0, True), (7, True)])
def test_the_basis_is_the_same_in_jax_and_numpy(x64, curves, scores):
    z = np.random.default_rng(0).normal(size=(300, 5))
    values = np.column_stack([0 * z[:, 0], z[:, 1], np.exp(z[:, 2]).round(), z[:, 3:] > [0, 2]])
    basis = Basis.fit(values[:200], np.ones(200), curves, scores=scores)
    np.testing.assert_allclose(jax.jit(basis.columns)(values), basis.columns(values), atol=1e-12)


def test_what_cannot_be_traced_is_refused(gbsg):
    X, y = gbsg[0][["nodes"]], gbsg[1]
    with pytest.raises(bs.InputError, match="not a JAX function"):
        bs.LocalStacking(LogisticRegression()).fit(X, y).as_function()
    with pytest.raises(bs.InputError, match="1 wide"):
        bs.CoxNet(0).fit(X, y).as_function()(np.ones((2, 3)))
