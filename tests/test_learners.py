import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression

import bayesstack as bs
from bayesstack.core.fitting.weighing import simplex_minimum
from bayesstack.learners import MLP, Additive, Interactions, Linear, Mean, SuperLearner

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(2, 1000, 5))
NOISE = rng.normal(size=1000)


def curved(x):
    return np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2]


class Broken(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        raise RuntimeError("out of order")


def test_no_penalty_is_the_plain_glm():
    y, weight = X[:, 0] + NOISE, 1 + np.arange(1000) % 3
    found = Linear(penalty=0).fit(X, y, weight).predict(NEW)
    np.testing.assert_allclose(found, LinearRegression().fit(X, y, weight).predict(NEW), atol=1e-8)
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13).fit(X, y > 0, weight)
    found = Linear(penalty=0).fit(X, y > 0, weight).predict_proba(NEW)
    np.testing.assert_allclose(found, peer.predict_proba(NEW), atol=1e-8)
    np.testing.assert_allclose(Mean().fit(X, y, weight).predict(NEW), np.average(y, weights=weight))


def test_each_learner_finds_what_it_should():
    errors = [
        np.mean((learner.fit(X, curved(X) + NOISE).predict(NEW) - curved(NEW)) ** 2)
        for learner in (Additive(), Interactions(), MLP())
    ]
    assert 0.8 < errors[0] < 1.3  # the product, with variance 1, is out of its reach
    assert errors[1] < 0.06
    assert errors[2] < 0.45


def test_the_default_library_finds_a_pure_interaction_among_200_features():
    wide, new = np.random.default_rng(1).normal(size=(2, 1000, 200))
    model = SuperLearner().fit(wide, curved(wide[:, 150:]) + NOISE)
    assert np.mean((model.predict(new) - curved(new[:, 150:])) ** 2) < 0.1
    assert model.summary_.set_index("learner")["weight"].idxmax() == "Interactions()"


def test_a_failed_learner_is_left_out_and_twins_share_their_weight():
    members = [LinearRegression(), Broken(), LinearRegression(), Linear(penalty=0)]
    with pytest.warns(bs.AnalysisWarning, match="out of order"):
        summary = SuperLearner(members).fit(X, X[:, 0] + NOISE).summary_
    assert "out of order" in summary["failure"].iloc[-1]
    np.testing.assert_allclose(summary["weight"], [1 / 3, 1 / 3, 1 / 3, 0], atol=0.01)
    assert summary["weight"].sum() == pytest.approx(1)
    # Our held-out values come from subtracting Gram matrices, and scikit-learn's from refitting.
    assert summary["cv_loss"][2] == pytest.approx(summary["cv_loss"][0], abs=1e-8)
    with pytest.warns(bs.AnalysisWarning), pytest.raises(bs.InputError, match="Every learner"):
        SuperLearner([Broken()]).fit(X, NOISE)


def test_one_step_cross_validation_is_close_to_refitting():
    members = [Linear(penalty=0), LogisticRegression(C=np.inf)]
    losses = SuperLearner(members).fit(X, X[:, 0] + NOISE > 0).summary_["cv_loss"]
    assert losses[0] == pytest.approx(losses[1], abs=5e-4)


def test_simplex_weights_match_a_general_optimiser():
    residual = np.random.default_rng(2).normal(size=(30, 4)) + np.array([0, 1, -1, 3])
    gram = residual.T @ residual
    total = {"type": "eq", "fun": lambda w: w.sum() - 1}
    peer = minimize(
        lambda w: w @ gram @ w, np.ones(4) / 4, bounds=[(0, 1)] * 4, constraints=total, tol=1e-10
    )
    np.testing.assert_allclose(simplex_minimum(gram), peer.x, atol=1e-4)


def test_a_refused_fit_leaves_the_earlier_one_whole():
    X, y = bs.datasets.make_regression(100)
    learner = bs.learners.Linear().fit(X, y)
    before = learner.predict(X)
    with pytest.raises(bs.InputError, match="rows"):
        learner.fit(X[X.columns[::-1]], y[:50])
    np.testing.assert_array_equal(learner.predict(X), before)
