# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Survival curves by stacking
#
# In this simulated design the true curves are known, and the hazards are far from proportional.
# A curve is NaN past the last follow-up, unless `tail="flat"` holds it level. We ask for that, so
# that every fit is compared with the truth at the same times.

# %%
import numpy as np
import pandas as pd

import bayesstack as bs

cohort = bs.datasets.make_beta(1000)
new = bs.datasets.make_beta(200, random_state=1).X
times = np.arange(0, 100)
truth = cohort.true_survival(new, times)

model = bs.GlobalStacking(tail="flat").fit(cohort.X, cohort.y)
fitted = model.predict_survival_function(new, times)
bs.plots.curves(fitted[:4], truth[:4])

# %%
bs.plots.fitted_against_true(fitted, truth)

# %% [markdown]
# Global stacking is three regressions, blended with local stacking's two. Each has its own
# mixture of learners.

# %%
summary = model.summary_.query("regression != 'blend'")
summary.pivot(index="learner", columns="regression", values="weight").round(2)

# %% [markdown]
# ## Local stacking, and the censoring curve
#
# Local stacking regresses the hazard instead. Both kinds also estimate the chance of staying
# uncensored. That is hard to learn at times by which a subject would nearly always have had the
# event, so we stop at 60.

# %%
local = bs.LocalStacking(tail="flat").fit(cohort.X, cohort.y)
bs.plots.curves(local.predict_survival_function(new[:4], times), truth[:4])

# %%
bs.plots.curves(
    local.predict_censoring_function(new[:4], times[:60]),
    cohort.true_censoring(new[:4], times[:60]),
    ylabel="Probability of staying uncensored",
)

# %% [markdown]
# ## Truncation
#
# Under left truncation a subject is seen only if still followed at its `entry` time. Under right
# truncation it is seen only if its event came before then. Ignoring either biases the curves.

# %%
errors = {}
for truncation, direction in [("left", "prospective"), ("right", "retrospective")]:
    X, y = bs.datasets.make_beta(1000, truncation=truncation)
    fits = {
        "global": bs.GlobalStacking(direction=direction, tail="flat").fit(X, y),
        "local": bs.LocalStacking(direction=direction, tail="flat").fit(X, y),
        "global, entry ignored": bs.GlobalStacking(tail="flat").fit(X, y[["time", "event"]]),
    }
    errors[f"{truncation} truncation"] = {
        name: ((fit.predict_survival_function(new, times) - truth) ** 2).mean(axis=None)
        for name, fit in fits.items()
    }
pd.DataFrame(errors).round(4)

# %% [markdown]
# These are mean squared distances from the true curves. The last plot is the right-truncated fit.

# %%
bs.plots.curves(fits["global"].predict_survival_function(new[:4], times), truth[:4])
