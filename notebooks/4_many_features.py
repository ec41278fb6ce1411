# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Many features, few patients
#
# We simulate 300 patients and 1,000 genes, of which the first five matter.

# %%
import numpy as np
import pandas as pd

import bayesstack as bs


def patients(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 1000))).add_prefix("gene")
    event = rng.exponential(np.exp(-X.iloc[:, :5] @ np.array([0.8, -0.7, 0.6, -0.5, 0.4])))
    censored = rng.exponential(3, n)
    return X, bs.surv(np.minimum(event, censored), event <= censored)


X, y = patients(300, seed=0)
test_X, test_y = patients(300, seed=1)
lasso = bs.CoxNetCV(penalties=np.geomspace(0.4, 0.02, 30)).fit(X, y)
bs.plots.cox_path(lasso)

# %% [markdown]
# ## Training error misleads
#
# As the penalty falls, the training patients are ranked ever better, and new ones worse.


# %%
def error_along_path(X, y):
    return lasso.predict_path(X).apply(lambda risk: 1 - bs.metrics.concordance(y, risk, 2).estimate)


errors = pd.DataFrame(
    {"training": error_along_path(X, y), "test": error_along_path(test_X, test_y)}
)
ax = errors.plot(style=["--", "-"], xlabel="Penalty", ylabel="1 - Uno's concordance")

# %% [markdown]
# Cross-validation finds the turn without any test data.

# %%
bs.plots.cox_cross_validation(lasso)

# %% [markdown]
# ## On new patients
#
# The cut points of the risk groups come from the training data.

# %%
risk = lasso.predict(test_X)
bs.plots.kaplan_meier(test_y, bs.metrics.risk_groups(risk, 3, reference=lasso.predict(X)))

# %%
bs.plots.null_concordance(bs.metrics.concordance_null(test_y, risk, tau=2))

# %%
bs.plots.calibration(test_y, lasso.predict_survival_function(test_X, [1]), time=1)

# %% [markdown]
# ## Every family of model, on the same folds
#
# We keep the first 20 genes, so that the slower models finish quickly. In real work, choosing
# genes by their outcomes must happen inside each fold. An SVM has no curves, so no Brier score.

# %%
few = X.columns[:20]
models = {
    "Kaplan-Meier": bs.KaplanMeier(),
    "lasso Cox": bs.CoxNet(0.04),
    "global stacking": bs.GlobalStacking(),
    "local stacking": bs.LocalStacking(),
    "DeepSurv": bs.DeepSurv(),
    "DeepHit": bs.DeepHit(),
    "tree": bs.forests.SurvivalTree(min_samples_leaf=20),
    "bagging": bs.forests.RandomSurvivalForest(30, max_features=None, min_samples_leaf=10),
    "forest": bs.forests.RandomSurvivalForest(100, min_samples_leaf=10),
    "gradient boosting": bs.forests.GradientBoostingSurvivalAnalysis(),
    "Cox boosting": bs.forests.ComponentwiseGradientBoostingSurvivalAnalysis(n_estimators=300),
    "SVM": bs.forests.FastSurvivalSVM(),
}
scores = bs.compare_models(models, X[few], y, folds=3)
scores.round(3)

# %%
bs.plots.comparison(scores)

# %% [markdown]
# ## Two kinds of importance
#
# We add a near copy of the strongest gene. A ridge model spreads its weight over both, so
# shuffling either one hurts it. But neither is needed once the other is known, and `vim` says so.

# %%
train, test = (
    table[few].assign(copy=table["gene0"] + 0.1 * table["gene999"]) for table in (X, test_X)
)
ridge = bs.CoxNet(0.1, l1_ratio=0).fit(train, y)
groups = ["gene0", "copy", "gene1", "gene2", "gene10"]
bs.permutation_importance(ridge, test, test_y, score="auc", times=[1], groups=groups).plot()

# %%
bs.vim(train, y, times=[1], groups=groups).plot()
