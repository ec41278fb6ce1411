# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Curves with credible bands
#
# Swap one learner, and every curve comes with a posterior.

# %%
import runpy

import arviz as az
import numpy as np
from numpyro import distributions

import bayesstack as bs

X, y = bs.datasets.load_gbsg()
times = np.arange(0, 2401, 25)
patients = X.loc[[0, 0]].assign(nodes=[1, 15]).set_axis(["1 node", "15 nodes"])

priors = bs.bayes.SmoothModel(linear=distributions.Normal(0, 0.5))
smooth = bs.LocalStacking(bs.learners.Bayesian(priors)).fit(X, y)

# %% [markdown]
# ## What the prior allows
#
# Two patients differ only in their nodes. Before the data, their curves could be almost anything.

# %%
bs.plots.credible_bands(smooth.sample_survival(patients, times, prior=True))

# %% [markdown]
# ## The posterior

# %%
bs.plots.credible_bands(smooth.sample_survival(patients, times))

# %% [markdown]
# A contrast uses the same draws on both sides. This one gives some patients hormone therapy and
# then withholds it. It is causal only if the other features account for who was treated.

# %%
some = X[::10]
bs.plots.credible_bands(smooth.sample_contrast(some.assign(hormon=1), some.assign(hormon=0), times))

# %% [markdown]
# ## Checks
#
# Cohorts simulated from the model should look like the real one. A subgroup is a harder test than
# the whole cohort, so we take the patients with many nodes.

# %%
many = X["nodes"] >= 10
bs.plots.predictive_check(smooth, X[many], y[many])

# %% [markdown]
# ## Another model, by NUTS
#
# `models/time_varying.py` lets each effect drift as a random walk. Copy it to write your own.

# %%
walk = runpy.run_path("../models/time_varying.py")["model"]
sampled = bs.LocalStacking(bs.learners.Bayesian(walk, method="nuts")).fit(X, y)
posterior = sampled.to_arviz()
az.summary(posterior, var_names=["event_hazard.average"])

# %% [markdown]
# The log-likelihood is summed within each patient, so LOO leaves out patients rather than rows.
# It finds little between the models. Its warning about Pareto k comes from the Laplace draws.

# %%
az.compare({"smooth": smooth.to_arviz(), "random walk": posterior})
