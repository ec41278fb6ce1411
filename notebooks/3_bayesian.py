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
# ## Effects
#
# Hazard ratios in the features' own units, with 90% credible limits.

# %%
smooth.effects()

# %% [markdown]
# ## Checks
#
# Cohorts simulated from the model should look like the real one. A subgroup is a harder test than
# the whole cohort, so we take the patients with many nodes.

# %%
many = X["nodes"] >= 10
bs.plots.predictive_check(smooth, X[many], y[many])

# %% [markdown]
# ## ArviZ
#
# Cohorts from the prior, and then from the posterior. Times beyond follow-up are put just after
# its end, which is why the curves drop there.

# %%
fit = smooth.to_arviz()
az.plot_ppc_censored(fit, group="prior_predictive", num_samples=20, visuals={"observed_km": {}})

# %%
az.plot_ppc_censored(fit, num_samples=20)

# %% [markdown]
# How far the data moved the prior, and how far a stronger or weaker prior would move the posterior.

# %%
few = {"var_names": ["event_hazard.linear"], "coords": {"feature": ["nodes", "hormon"]}}
az.plot_prior_posterior(fit, **few)

# %%
nodes = few | {"coords": {"feature": ["nodes"]}}
az.plot_psense_dist(fit, **nodes, prior_var_names=["event_hazard.linear"])

# %%
az.psense_summary(fit, **few, prior_var_names=["event_hazard.linear"])

# %% [markdown]
# The sampler explores well if the two distributions of energy are about as wide.

# %%
az.plot_energy(fit)

# %% [markdown]
# ## Another model
#
# `models/time_varying.py` lets each effect drift as a random walk. Copy it to write your own.

# %%
walk = runpy.run_path("../models/time_varying.py")["model"]
other = bs.LocalStacking(bs.learners.Bayesian(walk)).fit(X, y).to_arviz()
az.summary(other, var_names=["event_hazard.average"])

# %% [markdown]
# LOO leaves out patients, and scores the event curve.

# %%
az.compare({"smooth": fit, "random walk": other})
