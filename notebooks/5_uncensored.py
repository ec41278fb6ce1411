# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Uncensored outcomes
#
# The same function takes a continuous or a binary outcome. In `y = 3 x1 + x2 + noise`, the shares
# of variance that the features explain are 9/11 and 1/11.

# %%
import pandas as pd

import bayesstack as bs

X, y = bs.datasets.make_regression(2000, "linear")
bs.vim(X, y, measure="r_squared")

# %% [markdown]
# ## The learner must be able to find the signal
#
# In `y = (x1 + x2)⁴ + noise` each feature's importance is 0.688. The default library finds that.

# %%
quartic = bs.datasets.make_regression(5000, "quartic")
bs.vim(*quartic, measure="r_squared").plot()

# %% [markdown]
# A linear learner achieves nothing. The test still finds the effect, and lifts the estimate to what
# it can vouch for, but the interval is too low: it allows for sampling and for a learner's noise,
# not for a shape that the learner cannot represent.

# %%
bs.vim(*quartic, measure="r_squared", oracle=bs.learners.Linear())

# %% [markdown]
# ## Why ANOVA needs its correction
#
# ANOVA importance is the mean squared distance between the predictions with and without the
# feature, over the variance. Any error in those predictions enters it directly. The correction
# removes that to first order, and leaves an error of second order. We show this with a learner
# that shrinks its predictions a little.

# %%
shrunk = bs.learners.Linear(penalty=100)
tables = [
    bs.vim(
        *bs.datasets.make_regression(2000, random_state=seed), measure="anova", oracle=shrunk
    ).table
    for seed in range(40)
]
x1 = pd.concat(tables).query("group == 'x1'").rename(columns={"estimate": "corrected"})
ax = x1[["uncorrected", "corrected"]].plot.box(color="black", ylabel="Importance of x1")
ax.axhline(9 / 11, color="0.4", linestyle="--", label="truth")
ax.set_xlabel("Estimator, over 40 cohorts")
legend = ax.legend()
