"""scikit-survival's models through our scores, permutation importance and vim."""

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sksurv import ensemble, svm, tree

import bayesstack as bs
from bayesstack.learners import Linear

X, Y = bs.datasets.make_lognormal(500)
NEW, NEW_Y = bs.datasets.make_lognormal(1000, random_state=1)
CURVES = {
    "tree": tree.SurvivalTree(min_samples_leaf=40, random_state=0),
    "bagging": ensemble.RandomSurvivalForest(
        15, max_features=None, min_samples_leaf=15, random_state=0
    ),
    "forest": ensemble.RandomSurvivalForest(15, min_samples_leaf=15, random_state=0),
    "boosting": ensemble.GradientBoostingSurvivalAnalysis(n_estimators=20, random_state=0),
    "componentwise": ensemble.ComponentwiseGradientBoostingSurvivalAnalysis(n_estimators=40),
}
RANKS = {
    "svm": svm.FastSurvivalSVM(random_state=0),
    "svm of times": svm.FastSurvivalSVM(rank_ratio=0, fit_intercept=True, random_state=0),
}


@pytest.mark.parametrize("name", [*CURVES, *RANKS])
def test_scores_and_permutation(name):
    model = (CURVES | RANKS)[name].fit(X, bs.surv(*Y.to_numpy(float).T))
    assert bs.metrics.scorer("concordance")(model, NEW, NEW_Y) > 0.58
    table = bs.permutation_importance(model, NEW, NEW_Y, repeats=2).table.set_index("group")
    assert table["estimate"].idxmax() == "x1"
    assert table.loc["x1", "ci_low"] > 0
    if name in RANKS:
        with pytest.raises(bs.InputError, match="no survival curves"):
            bs.metrics.scorer("brier")(model, NEW, NEW_Y)
    else:
        brier = bs.metrics.scorer("integrated_brier")
        assert brier(model, NEW, NEW_Y) > brier(bs.KaplanMeier().fit(X, Y), NEW, NEW_Y)
        row = bs.vim(
            X, Y, times=[0.9], groups=["x1"], folds=2, nuisance=model, oracle=Linear()
        ).table.iloc[0]
        assert abs(row["estimate"] - 0.11282) < 3 * row["se"]


def test_permuting_a_feature_that_the_model_ignores_changes_nothing():
    model = bs.CoxNet(0.1).fit(X.to_numpy(), Y)
    assert model.coef_["x5"] == 0
    groups = {"ignored": [5], "used": [0, 1]}
    table = bs.permutation_importance(
        model, NEW.to_numpy(), NEW_Y, score="brier", times=[0.5, 1], groups=groups
    ).table
    np.testing.assert_allclose(table["estimate"][[0, 2]], 0, atol=1e-14)
    assert (table["ci_low"][[1, 3]] > 0).all()
    own = bs.permutation_importance(
        model, NEW.to_numpy(), NEW_Y, score=bs.CoxNet.score, groups=groups
    ).table
    assert own["small"][1] == pytest.approx(0.5, abs=0.02)


def test_models_are_compared_on_shared_folds():
    folds = np.arange(500) % 4
    models = {"none": bs.KaplanMeier(), "cox": bs.CoxNet(0), "svm": RANKS["svm"]}
    table = bs.compare_models(
        models, X, Y, scores=["harrell", "integrated_brier"], folds=folds
    ).set_index(["score", "model"])
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(4)]
    assert table.loc[("harrell", "cox"), "estimate"] == pytest.approx(
        cross_val_score(models["cox"], X, Y, cv=splits).mean()
    )
    assert table.loc[("harrell", "none"), "estimate"] == pytest.approx(0.5)
    brier = table.loc["integrated_brier"]
    assert np.isnan(brier.loc["svm", "estimate"])
    assert brier.loc["cox", "difference"] == 0
    assert brier.loc["none", "difference"] > 3 * brier.loc["none", "difference_se"] > 0
