# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The JAX core
#
# ## A measure of your own
#
# A measure is a function of observation weights, and its gradient gives its standard error. Net
# benefit counts true positives, less false ones at the odds of a treatment threshold. With
# censoring, `happened` is a debiased stand-in for the event, so the function must be linear in it.

# %%
import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import pyplot

import bayesstack as bs
from bayesstack import core


def net_benefit(weights, risk, happened, threshold=0.3):
    gain = happened - (1 - happened) * threshold / (1 - threshold)
    return weights @ jnp.where(risk > threshold, gain, 0)


X, y = bs.datasets.load_gbsg()
bs.vim(X, y, measure=bs.Measure("net benefit", net_benefit), times=[1000]).plot()

# %% [markdown]
# ## A power study under `vmap`
#
# `core.importance` is the whole estimator as a pure function, so a study compiles into one program:
# simulate a cohort, fit the curves and oracles, and test. How strong must a marker be before a
# trial of 300 patients shows that it adds to a known score, with which it is correlated?
#
# Compiling takes about two minutes, once. On a GPU, raise the number of cohorts.

# %%
large, small = np.array([[True, True]]), np.array([[True, False]])  # with the marker, and without


def trial(key, effect, n=300):
    folds_key, data_key, times_key = jax.random.split(key, 3)
    score, own = jax.random.normal(data_key, (2, n))
    marker = 0.5 * score + 0.75**0.5 * own
    waits = jax.random.exponential(times_key, (2, n))
    event_time, censoring_time = waits[0] * jnp.exp(-0.7 * score - effect * marker), 2 * waits[1]
    time, event = jnp.minimum(event_time, censoring_time), event_time <= censoring_time
    x = jnp.column_stack([score, marker])
    return core.importance(folds_key, x, time, event, large, small, times=[1.0])


effects, cohorts = np.array([0, 0.2, 0.4, 0.6]), 30
keys = jax.random.split(jax.random.key(0), len(effects) * cohorts)
found = jax.jit(jax.vmap(trial))(keys, np.repeat(effects, cohorts))
power = (found.p_value < 0.05).reshape(len(effects), cohorts).mean(1)
gain = found.estimate.reshape(len(effects), cohorts)

# %%
figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
left.errorbar(
    np.exp(effects), power, np.sqrt(power * (1 - power) / cohorts), color="black", marker="o"
)
left.axhline(0.05, color="0.5", linestyle="--")
left.set(xlabel="Hazard ratio per SD of the marker", ylabel="Share with p < 0.05 (± 1 SE)")
right.boxplot(
    np.transpose(gain), tick_labels=np.exp(effects).round(2), medianprops={"color": "black"}
)
labels = right.set(xlabel="Hazard ratio per SD of the marker", ylabel="Estimated gain in AUC")
