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
from jax.scipy.stats import norm
from matplotlib import pyplot

import bayesstack as bs
from bayesstack import core


def net_benefit(weights, risk, happened, threshold=0.3):
    gain = happened - (1 - happened) * threshold / (1 - threshold)
    return weights @ jnp.where(risk > threshold, gain, 0)


X, y = bs.datasets.load_gbsg()
bs.vim(X, y, measure=bs.Measure("net benefit", net_benefit), times=[1000]).plot()

# %% [markdown]
# ## A simulation under `vmap`
#
# The core is pure functions of arrays, so a whole study compiles into one program. Here we check
# double robustness: the debiased AUC should be right when the survival curve is wrong, as long as
# the censoring curve is right.

# %%
grid = np.linspace(0.02, 1, 50)


def debiased_auc(key, slope, n=1000):
    x, noise, other = jax.random.normal(key, (3, n))
    event_time, censoring_time = jnp.exp(0.8 * x + noise), jnp.exp(0.3 - 0.5 * x + other)
    survival = norm.cdf(slope * x[:, None] - jnp.log(grid))  # right only if the slope is 0.8
    censoring = norm.cdf(0.3 - 0.5 * x[:, None] - jnp.log(grid))
    time, event = jnp.minimum(event_time, censoring_time), event_time <= censoring_time
    curves = core.debiased_curves(time, event, grid, survival, censoring)

    def auc(happened):
        value, influence = core.influence(core.auc, jnp.ones((1, n)), -x[None], happened[None])
        return value, jnp.sqrt((influence**2).sum())

    return auc(1 - curves[:, -1]), auc(1 - survival[:, -1])[0], auc(1.0 * (event_time <= 1))[0]


keys = jax.random.split(jax.random.key(0), 300)
(estimate, se), plug_in, uncensored = jax.jit(jax.vmap(debiased_auc, (0, None)))(keys, 0.4)
truth = uncensored.mean()
print(
    f"95% intervals cover the truth in {jnp.mean(abs(estimate - truth) < 1.96 * se):.0%} of cohorts"
)

# %%
figure, ax = pyplot.subplots(layout="constrained")
ax.hist(estimate, 20, color="0.7", label="debiased")
ax.hist(plug_in, 8, histtype="step", hatch="//", color="black", label="the wrong curve alone")
ax.axvline(truth, color="black", linestyle="--", label="truth")
ax.set(xlabel="AUC at time 1", ylabel="Cohorts")
legend = ax.legend(loc="upper center")
