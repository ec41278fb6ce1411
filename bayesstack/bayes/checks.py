"""Convergence checks for Markov chains, which ``inference`` runs after sampling.

``fault_of`` decides whether ``method="auto"`` moves on to a more careful sampler. ``check_chains``
gives the warnings of ``method="nuts"``.
"""

import numpy as np
from numpyro import diagnostics

from bayesstack.errors import warn

# ``fault_of`` passes a regression only within these limits on the effective sample size, R-hat and
# the share of divergent draws. Stricter limits send more regressions to the slower samplers.
_LEAST_EFFECTIVE = 100
_MOST_R_HAT = 1.05
_MOST_DIVERGING = 0.005

# ``check_chains`` warns beyond these limits. Its messages quote both numbers.
_MOST_NUTS_R_HAT = 1.01
_LEAST_EFFECTIVE_PER_CHAIN = 100


def fault_of(probes: np.ndarray, diverging: np.ndarray) -> str:
    """Describe what is wrong with one regression's chains, or return "" if they pass.

    ``probes`` holds a few fitted values, as chain x draw x probe. They are checked in place of the
    parameters, whose symmetries do no harm to predictions. Their distances from the mean are
    checked too, since those set the width of a credible band.
    """
    if diverging.mean() > _MOST_DIVERGING:
        return f"{diverging.mean():.1%} of the draws diverged"
    probes = probes[..., np.ptp(probes, axis=(0, 1)) > 0]
    if not probes.size:
        return ""
    values = np.concatenate([probes, abs(probes - probes.mean((0, 1)))], axis=2)
    with np.errstate(all="ignore"):  # a chain that never moved has no variance
        r_hat = diagnostics.split_gelman_rubin(values).max()
        effective = diagnostics.effective_sample_size(values)
    if not r_hat <= _MOST_R_HAT:
        return f"the chains disagree, with an R-hat of {r_hat:.2f}"
    # Draws that alternate about the mean are so efficient that their estimated effective sample
    # size can be negative. A negative estimate therefore passes.
    if (least := np.where(effective < 0, np.inf, effective).min()) < _LEAST_EFFECTIVE:
        return f"the draws are worth only {least:.0f} independent ones"
    return ""


def check_chains(draws: dict[str, np.ndarray], diverging: np.ndarray) -> None:
    """Warn of divergences, chains that disagree, or too few effective draws of any site.

    Each site's draws are regression x chain x draw x ..., and ``diverging`` has the first three of
    those axes.
    """
    from arviz_stats.base import array_stats

    regressions, chains, length = diverging.shape
    if diverging.any():
        warn(
            f"NUTS diverged in {diverging.sum()} of {diverging.size} draws, so the posterior may "
            "be biased. Try target_accept=0.99, tighter priors, or a non-centred model."
        )
    sites = [v.reshape(regressions, chains, length, v[0, 0, 0].size) for v in draws.values()]
    values = np.moveaxis(np.concatenate(sites, axis=3), 3, 1)
    values = values[np.ptp(values, axis=(2, 3)) > 0]
    if not len(values):
        return
    if chains > 1 and (r_hat := np.max(array_stats.rhat(values))) > _MOST_NUTS_R_HAT:
        warn(
            f"The chains disagree: R-hat is up to {r_hat:.3f}, above 1.01. Raise warmup and draws."
        )
    if (
        ess := np.min(array_stats.ess(values, method="bulk"))
    ) < _LEAST_EFFECTIVE_PER_CHAIN * chains:
        warn(f"The effective sample size is as low as {ess:.0f}, under 100 a chain. Raise draws.")
