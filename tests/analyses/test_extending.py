"""A measure and a learner from outside the package, each in one definition."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import bayesstack as bs
from bayesstack.learners import Custom, Linear, Mean, SuperLearner

X, Y = bs.datasets.make_lognormal(160)
SETTINGS = {"penalty": 1e-9}


def regress(key, x, y, weight):
    design = jnp.column_stack([jnp.ones(len(x)), x])
    gram = (design.T * weight) @ design + SETTINGS["penalty"] * jnp.eye(design.shape[1])
    return jnp.linalg.solve(gram, (design.T * weight) @ y)


LEARNER = Custom(regress, lambda slopes, x: slopes[0] + x @ slopes[1:], steps=20)
MEASURE = bs.Measure("loss", lambda w, f, y: -w @ (f**2 + y * (1 - 2 * f)), worth=lambda *_: 1)


def test_the_learner_is_least_squares_and_logistic_regression():
    weight = 1 + np.arange(160) % 3
    peer = LinearRegression().fit(X, Y["time"], weight).predict(X)
    np.testing.assert_allclose(LEARNER.fit(X, Y["time"], weight).predict(X), peer, atol=1e-8)
    peer = LogisticRegression(C=1e12, tol=1e-12).fit(X, Y["event"], weight).predict_proba(X)
    np.testing.assert_allclose(LEARNER.fit(X, Y["event"], weight).predict_proba(X), peer, atol=1e-5)


def test_it_sees_a_changed_global(monkeypatch):
    monkeypatch.setitem(SETTINGS, "penalty", 1e9)
    assert LEARNER.fit(X, Y["time"]).predict(X).std() < 1e-6


@pytest.mark.slow
def test_both_work_in_vim_and_in_the_pure_function_as_ours_do(x64):
    folds, glm = np.arange(160) % 2, Linear(penalty=0)
    asked = {"folds": folds, "inference": "paired"}
    theirs = {"measure": MEASURE, "nuisance": bs.LocalStacking(LEARNER), "oracle": LEARNER, **asked}
    ours = {"measure": "brier", "nuisance": bs.LocalStacking(glm), "oracle": glm, **asked}
    found, expected = (bs.vim(X, Y, times=[0.5], **how).table for how in (theirs, ours))
    np.testing.assert_allclose(found[["estimate", "se"]], expected[["estimate", "se"]], atol=2e-4)
    arrays = X.to_numpy(), Y["time"], Y["event"], np.ones((6, 6), bool), ~np.eye(6, dtype=bool)
    pure = jax.jit(
        lambda x: bs.core.importance(jax.random.key(0), x, *arrays[1:], [0.5], **theirs)
    )(arrays[0])
    np.testing.assert_allclose(pure.estimate[0], found["estimate"], atol=1e-8)


def test_the_measure_gets_the_test_and_its_result_is_saved(tmp_path):
    asked = {"times": [0.5], "nuisance": bs.KaplanMeier(), "oracle": LEARNER}
    result = bs.vim(X, Y, measure=[MEASURE, "brier"], **asked)
    bs.save(result, tmp_path / "result.nc")
    table = bs.load(tmp_path / "result.nc").table.drop(columns=["group", "measure"])
    np.testing.assert_allclose(table[:6], table[6:], atol=1e-12)
    assert set(result.diagnostics["tests"]["test"]) == {"covariance"}


def test_the_learner_joins_a_super_learner_and_is_refused_by_save(tmp_path):
    mixed = SuperLearner([Mean(), LEARNER]).fit(X, X["x1"] + Y["time"])
    assert mixed.summary_.set_index("learner")["weight"]["Custom(regress)"] > 0.9
    for fitted in (mixed, LEARNER.fit(X, Y["time"])):
        with pytest.raises(bs.InputError, match=r"Custom.*cannot be saved.*pickle"):
            bs.save(fitted, tmp_path / "file.nc")
    assert not list(tmp_path.iterdir())


def test_a_wrong_definition_is_refused():
    with pytest.raises(bs.InputError, match="two functions"):
        Custom(regress, None).fit(X, Y["time"])
    with pytest.raises(bs.InputError, match="one value for each row"):
        Custom(regress, lambda slopes, x: slopes).fit(X, Y["event"])
