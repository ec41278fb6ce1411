"""Whether chains can be trusted."""

import numpy as np
from numpyro import diagnostics

from bayesstack.errors import warn

_LEAST_EFFECTIVE, _MOST_R_HAT, _MOST_DIVERGING = 100, 1.05, 0.005


def fault_of(probes: np.ndarray, diverging: np.ndarray) -> str:
    """What is wrong with one regression's chain x draw x probe, or nothing.

    Fitted values are judged, and not parameters, whose symmetries do no harm. Their distances from
    the mean are judged too, since those make a band's width.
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
    # Draws that alternate about the mean are worth so many that the estimate can be negative.
    if (least := np.where(effective < 0, np.inf, effective).min()) < _LEAST_EFFECTIVE:
        return f"the draws are worth only {least:.0f} independent ones"
    return ""


def check_chains(draws: dict[str, np.ndarray], diverging: np.ndarray) -> None:
    """Warn of divergences, chains that disagree, or too few effective draws."""
    from arviz_stats.base import array_stats

    count, chains, length = diverging.shape
    if diverging.any():
        warn(
            f"NUTS diverged in {diverging.sum()} of {diverging.size} draws, so the posterior may "
            "be biased. Try target_accept=0.99, tighter priors, or a non-centred model."
        )
    sites = [v.reshape(count, chains, length, v[0, 0, 0].size) for v in draws.values()]
    values = np.moveaxis(np.concatenate(sites, axis=3), 3, 1)
    values = values[np.ptp(values, axis=(2, 3)) > 0]
    if not len(values):
        return
    if chains > 1 and (r_hat := np.max(array_stats.rhat(values))) > 1.01:
        warn(
            f"The chains disagree: R-hat is up to {r_hat:.3f}, above 1.01. Raise warmup and draws."
        )
    if (ess := np.min(array_stats.ess(values, method="bulk"))) < 100 * chains:
        warn(f"The effective sample size is as low as {ess:.0f}, under 100 a chain. Raise draws.")
