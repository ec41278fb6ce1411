import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jaxtyping import TypeCheckError
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from bayesstack import core
from bayesstack.core import measures

pytestmark = pytest.mark.usefixtures("x64")
seeds = st.integers(0, 10**6)


def random_curves(rng, n, times):
    return np.cumprod(rng.uniform(0.6, 1, (n, times)), axis=1)


def test_product_integral_and_its_gradient():
    hazard = jnp.array([[0.1, 0.2, 0.5]])
    np.testing.assert_allclose(core.product_integral(hazard), [[0.9, 0.72, 0.36]])
    np.testing.assert_allclose(core.product_integral(hazard, "exp"), np.exp([[-0.1, -0.3, -0.8]]))
    gradient = jax.grad(lambda h: core.product_integral(h)[0, -1])(hazard)
    np.testing.assert_allclose(gradient, [[-0.4, -0.45, -0.72]])


@given(seeds)
def test_without_censoring_the_debiased_curve_is_the_indicator_exactly(seed):
    rng = np.random.default_rng(seed)
    time, grid = rng.integers(0, 16, 30) / 2, np.arange(rng.integers(0, 2), 7.0)[:6]
    survival = random_curves(rng, 30, 6) * (rng.uniform(size=(30, 1)) > 0.1)
    debiased = core.debiased_curves(time, np.ones(30), grid, survival, np.ones((30, 6)))
    assert np.array_equal(debiased, time[:, None] > grid)


@given(seeds)
def test_debiased_curves_equal_the_recursion_written_out(seed):
    rng = np.random.default_rng(seed)
    time, event, grid = rng.integers(0, 16, 30) / 2, rng.uniform(size=30) < 0.6, np.arange(1.0, 7)
    survival, censoring = random_curves(rng, 30, 6), random_curves(rng, 30, 6)
    expected = np.empty((30, 6))
    for i in range(30):
        value, s, g, before = 1, 1, 1, -1
        for j, t in enumerate(grid):
            hazard = 1 - survival[i, j] / s
            died = event[i] and before < time[i] <= t
            exposed = 1 if died or time[i] >= t else 0.5 if time[i] > before else 0
            value = (1 - hazard) * value - (died - exposed * hazard) / max(g, 0.3)
            expected[i, j], s, g, before = value, survival[i, j], censoring[i, j], t
    found = core.debiased_curves(time, event, grid, survival, censoring, 0.3)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("wrong", [0, 1])
def test_debiased_mean_is_right_if_either_curve_is(wrong):
    grid = np.arange(1.0, 5)
    event_time, censoring_time = (a.ravel() for a in np.meshgrid(np.arange(1, 6), np.arange(1, 6)))
    true = [np.append(0.7**grid, 0), np.append(0.8**grid, 0)]
    chance = np.outer(*(-np.diff(curve, prepend=1) for curve in true[::-1])).ravel()
    curves = [np.tile(curve[:4], (25, 1)) for curve in true]
    curves[wrong] = curves[wrong] ** 3
    time, event = np.minimum(event_time, censoring_time), event_time <= censoring_time
    debiased = core.debiased_curves(time, event, grid, *curves)
    np.testing.assert_allclose(chance @ debiased, 0.7**grid, atol=1e-12)


@given(seeds)
def test_ranking_measures_equal_their_double_sums(seed):
    rng = np.random.default_rng(seed)
    w, f = rng.dirichlet(np.ones(20)), rng.integers(0, 6, 20).astype(float)
    curves = random_curves(rng, 20, 4) + rng.normal(0, 0.2, (20, 4))
    ordered = (f[:, None] > f) + 0.5 * (f[:, None] == f)
    before = np.column_stack([np.ones(20), curves[:, :-1]])
    pairs = np.outer(w, w) * ((before - curves) @ before.T)
    found = jax.jit(measures.c_index)(w, f, curves)
    np.testing.assert_allclose(found, [(pairs * ordered).sum(), pairs.sum()], atol=1e-12)
    y = np.arange(20) % 2.0
    numerator, denominator = jax.jit(core.auc)(w, f, y)
    assert numerator / denominator == pytest.approx(roc_auc_score(y, f, sample_weight=w))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_auc_orders_negative_and_infinite_scores_and_ties_both_zeros(dtype):
    rng = np.random.default_rng(0)
    scores = [-np.inf, -2.5, -1e-30, -0.0, 0.0, 1e-30, 3.0, np.inf]
    score, case = rng.choice(np.array(scores, dtype), 60), 1.0 * rng.integers(2, size=60)
    ahead = (score[:, None] > score) + (score[:, None] == score) / 2
    with jax.enable_x64():
        numerator = core.auc(jnp.ones(60), jnp.asarray(score), jnp.asarray(case))[0]
        assert float(numerator) == case @ ahead @ (1 - case)


def test_influence_values_of_a_mean_are_its_centred_terms():
    rng = np.random.default_rng(0)
    f, y = rng.uniform(size=(2, 2, 10))
    value, influence = core.influence(measures.mse, np.ones((2, 10)), f, y)
    loss = -((y - f) ** 2)
    assert value == pytest.approx(loss.mean())
    np.testing.assert_allclose(influence, (loss - loss.mean(1, keepdims=True)) / 20, atol=1e-15)


def test_pooled_regression_equals_logistic_regression_on_the_stacked_rows():
    rng = np.random.default_rng(1)
    n, knots = 120, 5
    x, weight = rng.normal(size=(n, 3)), rng.integers(1, 4, n).astype(float)
    first = np.digitize(x[:, 0] + rng.logistic(size=n), np.linspace(-2, 2, knots)).astype(float)
    trend = np.vander(np.linspace(-1, 1, knots), 3, increasing=True)
    spans = core.Spans(
        *(a.reshape(2, 1, -1) for a in (weight, first, 0 * first + knots, 0 * first, first))
    )
    grid = core.Knots(np.zeros(knots), np.ones(knots), np.eye(knots), trend)
    columns = np.vstack([np.ones(n), x.T])
    terms = core.Terms(np.array([1, 2, 3, 1]), np.array([0, 0, 0, 2]), np.array([1]))
    cost = np.full(13, np.inf)
    cost[[0, 1, 2, 3, 7]] = 0  # the four terms, and the first feature's linear trend
    laid_out = columns.reshape(4, 2, 1, -1).transpose(1, 2, 0, 3)
    fit = core.fit_pooled(laid_out, spans, terms, grid, core.Prior(np.zeros(13), cost))

    knot, i = np.divmod(np.arange(n * knots), n)
    rows = np.column_stack([x[i], x[i, 0] * x[i, 1], x[i, 0] * trend[knot, 1], np.eye(knots)[knot]])
    peer = LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cholesky", tol=1e-13)
    peer.fit(rows, knot >= first[i], weight[i])
    assert fit.converged
    found = expit(core.pooled_deviation(fit.coefficients, columns, terms, grid)).ravel()
    np.testing.assert_allclose(found, peer.predict_proba(rows)[:, 1], atol=1e-8)


def test_each_set_and_fold_equals_its_own_least_squares():
    rng = np.random.default_rng(2)
    x, weight = rng.normal(size=(3, 40)), rng.uniform(0.5, 2, 40)
    y = x[0] - x[1] + rng.normal(size=40)
    terms = core.Terms(np.array([1, 2, 3]), np.zeros(3, int), np.zeros(0, int))
    columns = np.vstack([np.ones(40), x]).reshape(4, 1, 2, 20).transpose(1, 2, 0, 3)
    masks = np.array([[1, 1, 0], [0, 1, 0], [1, 1, 1], [0, 0, 0]], bool)
    prior = core.Prior(np.zeros((1, 3)), np.zeros((1, 3)))
    models, held_out = core.fit_least_squares(
        columns, y.reshape(1, 2, 1, 20), weight.reshape(1, 2, 20), terms, prior, False, masks
    )

    def fitted(mask, rows):
        design, root = np.vstack([np.ones(40), x[mask]]).T, np.sqrt(weight[rows])
        return design @ np.linalg.lstsq(design[rows] * root[:, None], y[rows] * root)[0]

    for k, mask in enumerate(masks):
        np.testing.assert_allclose(
            core.predict_linear(models, x)[k, 0, 0], fitted(mask, np.s_[:]), atol=1e-8
        )
        np.testing.assert_allclose(held_out[k, 0, 0, 0], fitted(mask, np.s_[20:])[:20], atol=1e-8)


def test_selection_drops_noise_and_does_not_shrink_signal():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(2000, 40))
    y = x[:, 3] - 0.5 * x[:, 7] + rng.normal(size=2000)
    prior = core.Prior(np.ones(40), np.full(40, np.log(40)))
    found = np.array(core.forward_select(x.T @ x, x.T @ y, prior, y.var(), 2000.0, steps=16))
    np.testing.assert_allclose(found[[3, 7]], np.linalg.lstsq(x[:, [3, 7]], y)[0], atol=0.003)
    assert np.abs(np.delete(found, [3, 7])).sum() < 0.02


def test_the_kernels_axes_are_checked_under_test():
    with pytest.raises(TypeCheckError, match="subject=3"):
        core.brier(jnp.ones(3), jnp.ones(1), jnp.ones(3))
