# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Which measurements predict recurrence?
#
# The German Breast Cancer Study Group followed 686 patients until recurrence or death. We ask how
# much each feature adds to the AUC at 1,000 and 2,000 days, in four ways.

# %%
import bayesstack as bs

X, y = bs.datasets.load_gbsg()
times = [1000, 2000]
bs.plots.kaplan_meier(y)

# %% [markdown]
# Only 75 patients are still followed at 2,000 days, so expect wider intervals there.
#
# ## Each feature against all the others
#
# This is what would be lost by not measuring it, when everything else is known.

# %%
each = bs.vim(X, y, times=times)
each

# %%
each.plot()

# %% [markdown]
# Only the number of positive nodes clearly adds much. Progesterone receptor and hormone therapy
# change the risk too, by too little to gain much AUC. Age has a small p-value, which does not
# survive the adjustment for eight tests. Nor need the rest be useless: two features with the same
# information each look unimportant beside the other.
#
# Before going on, check that the three estimates of survival agree and that no weight was floored.

# %%
each.diagnostics["landmarks"].round(3)

# %% [markdown]
# ## Tumour against person
#
# The survival and censoring curves do not depend on the question, so every analysis below reuses
# those of the first.

# %%
tumour = ["size", "nodes", "pgr", "er", "grade"]
person = ["age", "meno", "hormon"]
shared = {"times": times, "nuisance": each.nuisance}
bs.vim(X, y, groups={"tumour": tumour, "person": person}, **shared).plot()

# %% [markdown]
# ## Each tumour feature over the person-level baseline
#
# If only one thing could be measured on the tumour, which should it be? The features no longer
# compete with each other, so more of them count.

# %%
bs.vim(X, y, groups=tumour, baseline=person, **shared).plot()

# %% [markdown]
# ## Tumour features, adjusted for the person-level ones
#
# Here the prediction may use only the tumour. Age, menopause and therapy still help to allow for
# censoring, which may depend on them.

# %%
figure = bs.vim(X, y, adjust=person, **shared).plot()

# %% [markdown]
# For a paper, save the figure with `figure.savefig("importance.pdf")`, and add `repeats=10` to the
# first call so that the result does not hang on one assignment of folds.
