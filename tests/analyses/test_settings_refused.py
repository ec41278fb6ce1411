"""Counts and measures that are refused at once, and what scikit-learn is told of our estimators."""

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.utils import get_tags

import bayesstack as bs
from bayesstack import learners, metrics
from bayesstack.core import measures
from bayesstack.importance.predictiveness.measures import read_measures

X, Y = bs.datasets.load_gbsg()
HUGE = 10**9
CALLS = {
    "sets": lambda: bs.shapley(X, Y, sets=2**30),
    "bootstrap": lambda: bs.vim(X, Y, bootstrap=HUGE),
    "repeats": lambda: bs.vim(X, Y, repeats=HUGE),
    "repeats of shuffles": lambda: bs.permutation_importance(bs.CoxNet(), X, Y, repeats=HUGE),
    "permutations": lambda: metrics.concordance_null(Y, X["age"], permutations=HUGE),
    "groups": lambda: metrics.risk_groups(X["age"], HUGE),
    "groups to calibrate": lambda: metrics.calibration(Y, np.full(686, 0.7), 1000, HUGE),
    "penalties": lambda: bs.CoxNetCV(penalties=HUGE).fit(X, Y),
    "hidden": lambda: bs.DeepSurv(hidden=HUGE).fit(X, Y),
    "max_steps": lambda: learners.MLP(max_steps=HUGE).solver(),
    "max_trees": lambda: learners.BoostedTrees(max_trees=HUGE).solver(),
    "chains": lambda: learners.Bayesian(chains=HUGE).solver(),
    "draws": lambda: learners.Bayesian(draws=HUGE).solver(),
    "warmup": lambda: learners.Bayesian(warmup=HUGE).solver(),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_huge_count_is_refused_by_name(name):
    with pytest.raises(bs.InputError, match=f"{name.split()[0]} is 1,0.*over the limit"):
        CALLS[name]()


def absolute_error(weights, risk, observed):
    return weights @ (risk + observed * (1 - 2 * risk))


def test_a_loss_is_refused_for_its_sign():
    y, folds = Y["event"].astype(float), np.arange(686) % 2
    for call in (
        lambda: bs.vim(X, Y, times=[1000], measure=absolute_error),
        lambda: bs.vim(X, Y["time"], measure=lambda w, f, y: w @ jnp.abs(f - y)),
        lambda: bs.vim_from_predictions(y, y / 2, 0 * y, measure=absolute_error, folds=folds),
    ):
        with pytest.raises(bs.InputError, match="change its sign"):
            call()


@pytest.mark.parametrize(
    ("name", "prediction"),
    [(name, "risk") for name in ("auc", "brier", "accuracy", "deviance", "r_squared")]
    + [("survival_time_mse", "restricted_mean"), ("c_index", "ranking")],
)
def test_each_measure_passes_and_its_negative_does_not(name, prediction):
    def negative(*arguments):
        value = getattr(measures, name)(*arguments)
        return (-value[0], value[1]) if isinstance(value, tuple) else -value

    read_measures(bs.Measure("own", getattr(measures, name), prediction), "censored")
    with pytest.raises(bs.InputError, match="change its sign"):
        read_measures(bs.Measure("own", negative, prediction), "censored")


def test_a_subsample_that_some_could_not_join_is_refused():
    features, y = bs.datasets.make_regression(1500)
    sampled = features["x1"] > 0
    features["x2"] = features["x2"].where(sampled)
    with pytest.raises(bs.InputError, match="no chance of being sampled"):
        bs.vim(features, y, measure="mse", two_phase=bs.TwoPhase(sampled))


def test_a_search_with_two_scorers_uses_the_weights_in_both():
    weight, (train, test) = 1.0 + np.arange(686) % 5, np.arange(686).reshape(-1, 2).T
    scoring = {name: metrics.scorer(name, 1000) for name in ("auc", "brier")}
    search = GridSearchCV(
        bs.CoxNet(), {"penalty": [0]}, scoring=scoring, refit=False, cv=[(train, test)]
    )
    found = search.fit(X, Y, sample_weight=weight).cv_results_
    model = bs.CoxNet(0).fit(X.iloc[train], Y.iloc[train], weight[train])
    risk = 1 - model.predict_survival_function(X.iloc[test], [1000])
    for name, score, sign in (("auc", metrics.auc, 1), ("brier", metrics.brier_score, -1)):
        expected = score(Y.iloc[test], risk, 1000, sample_weight=weight[test], is_risk=True)
        assert found[f"mean_test_{name}"].item() == pytest.approx(sign * expected.estimate)


@pytest.mark.parametrize("model", [bs.CoxNet(), bs.KaplanMeier(), learners.Linear()], ids=repr)
def test_tags_say_what_an_estimator_takes(model):
    features = X[["age"]].mask(X[["age"]] > 70).assign(arm=np.where(X["hormon"], "yes", "no"))
    is_learner = isinstance(model, learners.Linear)
    tags = get_tags(model.fit(features, Y["event"] if is_learner else Y))
    assert np.isfinite(model.predict(features)).all()
    assert (tags.input_tags.allow_nan, tags.input_tags.string) == (True, True)
    with pytest.raises(bs.InputError):
        model.fit(features, None)
    assert tags.target_tags.required
    if is_learner:  # three classes would be regressed as numbers
        assert not tags.classifier_tags.multi_class
