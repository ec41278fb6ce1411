"""The trees and the ridge of the default library, against loops and closed forms."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import RidgeCV

import bayesstack as bs
from bayesstack.core.dense import penalised_step
from bayesstack.core.losses import PooledLogLoss, SquaredError
from bayesstack.core.sample import Features, Sample
from bayesstack.core.trees import SplitSearch, fit_trees, predict_trees, without_columns
from bayesstack.learners import BoostedTrees, Interactions, Ridge, SuperLearner
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import binary_problem, time_knots
from bayesstack.learners.ensembles.super_learner import SMOOTH
from bayesstack.learners.smooth.solver import sharing_programs

seeds = st.integers(0, 10**6)


def boosted(seed, n=200, cost=(0.0, 0.0, 0.0), noise=0.5):
    rng = np.random.default_rng(seed)
    bins, weight = rng.integers(8, size=(3, n), dtype=np.int32), rng.uniform(0.5, 2, n)
    signal = (bins[0] > 3) * (1 + (bins[1] > 2)) + 0.3 * bins[2] * rng.integers(2)
    target = signal + noise * rng.normal(size=(2, n))
    search = SplitSearch(bins, np.array(cost), np.ones((6, 3), bool))
    found = fit_trees(SquaredError(target, 0.03), weight, search, 0.5, 6, n_bins=8)
    return bins, weight, target, *jax.tree.map(np.asarray, found)


def by_walking(trees, bins):
    total = np.zeros((trees.effect.shape[-1], bins.shape[1]))
    for k, subject in itertools.product(range(trees.size), range(bins.shape[1])):
        node = 0
        while node < 7:
            right = bins[trees.column[k, node], subject] > trees.cut[k, node]
            total[:, subject] += (1 - right - trees.share[k, node]) * trees.effect[k, node]
            node = 2 * node + 1 + right
    return total


@given(seed=seeds)
def test_trees_predict_what_they_fitted_and_what_a_walk_gives(x64, seed):
    bins, weight, target, trees, constant, index = boosted(seed)
    np.testing.assert_allclose(predict_trees(trees, bins), index, atol=1e-12)
    np.testing.assert_allclose(by_walking(trees, bins), index, atol=1e-12)
    np.testing.assert_allclose(index @ weight, 0, atol=1e-9)
    np.testing.assert_allclose(constant, target @ weight / weight.sum())


@given(seed=seeds)
def test_the_first_split_is_the_best_of_all(x64, seed):
    bins, weight, target, trees, *_ = boosted(seed)
    residual = target - (target @ weight / weight.sum())[:, None]
    noise = residual**2 @ weight / weight.sum()

    def gain(split):
        left = weight * (bins[split[0]] <= split[1])
        information = left.sum() * (1 - left.sum() / weight.sum())
        return np.mean((residual @ left) ** 2 / noise) / (information + noise.mean() / 0.1)

    best = max(itertools.product(range(3), range(7)), key=gain)
    assert (trees.column[0, 0], trees.cut[0, 0]) == best


def test_a_masked_column_is_never_split_however_strong(x64):
    bins, _, _, trees, _, index = boosted(0, 100_000, cost=(np.inf, 0, 0), noise=0)
    assert abs(np.corrcoef(index[0], bins[0])[0, 1]) < 0.02
    assert not trees.effect[trees.column == 0].any()


@given(seed=seeds)
def test_trees_without_a_column_do_not_depend_on_it(x64, seed):
    bins, _, _, trees, _, index = boosted(seed)
    visible = np.array([True, False, True])
    kept = trees._replace(effect=without_columns(trees.column, trees.effect, visible))
    shuffled = np.stack([bins[0], bins[1, ::-1], bins[2]])
    np.testing.assert_allclose(predict_trees(kept, bins), predict_trees(kept, shuffled))
    assert 0 < np.var(predict_trees(kept, bins)) < np.var(index)


@given(seed=seeds)
def test_conjugate_gradients_solve_the_ridge_equations(x64, seed):
    rng = np.random.default_rng(seed)
    design, information = rng.normal(1, size=(6, 40)), rng.uniform(size=40)
    gradient, free, penalty = rng.normal(size=6), np.arange(6) != 2, rng.uniform(1, 30)
    centred = (design.T - design @ information / information.sum()).T[free]
    matrix = (centred * information) @ centred.T + penalty * np.eye(5)
    step = np.asarray(jax.jit(penalised_step)(design, information, gradient, penalty, free))
    expected = np.linalg.solve(matrix, gradient[free])
    np.testing.assert_allclose(step[free], expected, atol=0.02 * np.abs(expected).max())
    assert step[2] == 0


def test_the_pooled_score_and_information_are_the_derivatives_of_the_loss(x64):
    rng = np.random.default_rng(0)
    trials = rng.uniform(size=(8, 30))
    knots = time_knots(rng.normal(size=8), np.ones(8), dummy=False)
    loss = PooledLogLoss(trials * rng.uniform(size=(8, 30)), trials, knots)
    index, weight, baseline = rng.normal(size=(1, 30)), rng.uniform(size=30), jnp.zeros(6)
    for _ in range(20):
        near = loss.near(index, baseline, weight)
        baseline = near.baseline

    def total(index, baseline=baseline):
        logit = (knots.offset + knots.baseline @ baseline)[:, None] + index
        return (trials * jnp.log1p(jnp.exp(logit)) - loss.successes * logit).sum(0) @ weight

    np.testing.assert_allclose(jax.grad(total, 1)(index, baseline), 0, atol=1e-8)
    np.testing.assert_allclose(near.score, -jax.grad(total)(index), atol=1e-8)
    np.testing.assert_allclose(near.information, np.diag(jax.hessian(total)(index[0])), atol=1e-8)
    judged = loss.held_out(index[None], baseline[None], weight[None])
    assert judged.item() == pytest.approx(total(index))


def errors(mean, columns, *learners, binary=False):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 1000, columns))
    truth = (lambda x: expit(2 * mean(x))) if binary else mean
    y = rng.uniform(size=1000) < truth(X) if binary else truth(X) + rng.normal(size=1000)
    return [np.mean((learner.fit(X, y).predict(new) - truth(new)) ** 2) for learner in learners]


@pytest.mark.parametrize("binary", [False, True])
def test_trees_find_a_three_way_cut_off_among_sixty_columns(binary):
    def box(x):
        return 2.5 * ((x[:, 40] > -0.5) & (x[:, 41] < 0.3) & (x[:, 42] > 0)) - 0.5

    learners = Interactions(), BoostedTrees(), SuperLearner()
    smooth, trees, library = errors(box, 60, *learners, binary=binary)
    assert max(trees, library) < smooth / 2


def test_ridge_finds_many_weak_effects_as_well_as_exact_cross_validation():
    learners = Interactions(), RidgeCV(np.geomspace(1, 1e4, 40)), Ridge(), SuperLearner()
    sparse, peer, ridge, library = errors(lambda x: 0.07 * x.sum(1), 60, *learners)
    assert max(ridge, library) < min(1.1 * peer, sparse / 3)


def test_neither_makes_much_of_noise():
    assert max(errors(lambda x: 0 * x[:, 0], 60, Ridge(), BoostedTrees())) < 0.015


def test_trees_ignore_a_features_scale_and_a_weight_of_two_is_a_repeated_row():
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(1000, 60)), 1 + (np.arange(1000) < 20)
    y, rows = np.abs(X[:, 0]) + rng.normal(size=1000), np.repeat(np.arange(1000), weight)
    weighted = BoostedTrees().fit(X, y, weight).predict(X)
    repeated = BoostedTrees().fit(np.exp(3 * X[rows]), y[rows]).predict(np.exp(3 * X))
    np.testing.assert_allclose(weighted, repeated, atol=1e-9)
    assert weighted.std() > 0.3


@pytest.mark.parametrize(
    "learner", [BoostedTrees(learning_rate=0), BoostedTrees(max_trees=0.5), Ridge(folds=1)]
)
def test_bad_settings_are_refused_by_name(learner):
    with pytest.raises(bs.InputError, match=r"learning_rate|max_trees|folds"):
        learner.fit(np.eye(10), np.arange(10))


def test_an_interaction_that_turns_back_on_itself_is_found():
    (error,) = errors(lambda x: np.sin(1.5 * x[:, 7] * x[:, 30]), 60, SuperLearner())
    assert error < 0.13  # of a variance of 0.34, of which a plain product explains about a fifth


def test_early_exits_in_a_tiny_cell_do_not_give_it_a_vast_hazard():
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.uniform(size=(1000, 2)) < 0.06)
    cell, time = np.flatnonzero(X.all(1)), rng.exponential(size=1000)
    time[cell[:2]] = 1e-5, 2e-5
    weight = np.ones(1000)
    weight[cell[2:]] = 0
    model = bs.LocalStacking(Interactions()).fit(X, bs.surv(time, np.ones(1000)), weight)
    assert model.predict_survival_function(X[cell[:1]], 0.1).to_numpy().item() > 0.5


@pytest.mark.slow
def test_a_large_cohorts_shortcuts_change_no_pooled_fit(monkeypatch):
    """Blocks with no weight are skipped, and candidates with few terms get their own program."""
    X, y = bs.datasets.make_lognormal(48_000)
    weights = 1.0 * (np.arange(48_000) % 2)[None]
    sample = Sample.whole(Features.unnamed(X.to_numpy()), np.ones(48_000), None, 0)
    solver = sharing_programs(SMOOTH)[0, 1, 2, 3]
    plain = binary_problem(sample, y["event"].to_numpy(float), weights + 1e-15)
    quick = binary_problem(sample, y["event"].to_numpy(float), weights)
    layout = Layout.by_inner_fold(quick, 5)
    assert not layout.weights(weights[0]).any(2).all()
    plain_layout = Layout.by_inner_fold(plain, 5)
    expected = solver.cross_validate(plain, plain_layout)
    monkeypatch.setattr("bayesstack.learners.smooth.solver._NARROWED_CHUNKS", len(layout.rows))
    found = solver.cross_validate(quick, layout)
    np.testing.assert_allclose(found[0].coefficients, expected[0].coefficients, atol=1e-9)

    def by_subject(held_out, layout):
        return held_out.reshape(*held_out.shape[:3], -1)[..., layout.rows[0].argsort(None)]

    np.testing.assert_array_equal(np.sort(layout.rows[0]), np.sort(plain_layout.rows[0]))
    np.testing.assert_allclose(
        by_subject(found[1], layout), by_subject(expected[1], plain_layout), atol=1e-9
    )
