"""Posterior draws for a batch of regressions, by the method that the user chose.

``learners.bayesian`` calls ``infer`` to fit. This module runs outside ``jit``: it maps the compiled
``samplers`` over the regressions, checks the draws, and draws again more carefully for the
regressions that fail.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesstack.bayes.checks import check_chains, fault_of
from bayesstack.bayes.density import PROBES, Target
from bayesstack.bayes.design import Design, Program
from bayesstack.bayes.hmc import STATISTICS, Effort, Noise
from bayesstack.bayes.likelihood import RealData
from bayesstack.bayes.samplers import Run, normal_draws, nuts_chain, short_chains
from bayesstack.compute.arrays import stack, take
from bayesstack.compute.mapping import map_over
from bayesstack.errors import InputError, warn

# The short chains run with the quick effort first. The careful effort has longer paths and smaller
# steps, so each draw costs more.
QUICK = Effort(1.6, 24, 0.7)
CAREFUL = Effort(4.0, 96, 0.92)
# The short chains are never fewer or shorter than this, or their convergence could not be checked.
_LEAST_CHAINS = 4
_LEAST_DRAWS = 250
# When NUTS replaces the short chains, it keeps one draw in this many, and aims at no lower an
# acceptance rate than this. Raising either takes longer.
_THINNING = 3
_LEAST_FALLBACK_ACCEPT = 0.95
# After a divergence, NUTS runs again with this target acceptance rate, which makes its steps small.
_SMALL_STEPS = 0.99


@dataclass(frozen=True)
class Settings:
    """The sampler's settings, validated. ``learners.Bayesian`` describes each of them."""

    method: str
    chains: int
    draws: int
    warmup: int
    target_accept: float


class Posterior(NamedTuple):
    """The draws of a batch of regressions.

    Attributes:
        sites: Each site's values, as regression x chain x draw x ...
        statistics: Each statistic of the sampler, as regression x chain x draw.
        methods: The name of the sampler that drew each regression.
    """

    sites: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]
    methods: tuple[str, ...]


@dataclass(frozen=True)
class _Batch:
    """The regressions to draw from, with a method for each sampler.

    ``which`` holds the numbers of the regressions to run. The arrays of every ``Run`` that the
    samplers' methods return are regression x chain x draw x ...
    """

    target: Target
    design: Design
    regressions: Any
    settings: Settings
    rng: np.random.Generator

    @property
    def numbers(self) -> np.ndarray:
        return np.arange(len(self.regressions[0].mask))

    def _map(self, function: Any, which: np.ndarray, *per_item: Any, **static: Any) -> Any:
        """Run a sampler on the chosen regressions, and refuse results that are not finite."""
        items = take(self.regressions, which), *per_item
        result = map_over(function, items, self.design, target=self.target, **static)
        run = result if isinstance(result, Run) else result[0]
        if not all(np.isfinite(a).all() for a in (run.records[..., :PROBES], run.statistics)):
            raise InputError(
                "The model's log density is not finite. Check its priors and its result."
            )
        return result

    def short(self, which: np.ndarray, effort: Effort, draws: int) -> tuple[Run, Any]:
        """Run the short chains. Return their draws, and their last positions and metrics."""
        shape = max(self.settings.chains, _LEAST_CHAINS), draws, len(self.target.is_positive)
        noise = stack([Noise.draw(self.rng, *shape) for _ in which])
        efforts = Effort._make(np.full(len(which), value) for value in effort)
        return self._map(short_chains, which, noise, efforts)

    def nuts(self, which: np.ndarray, ends: Any, chains: int, draws: int, accept: float) -> Run:
        # The jobs are ordered by chain and then by regression, so that each thread gets its share
        # of the slower regressions.
        """Run NUTS from ``ends``, the last positions and metrics of the short chains."""
        chain, place = np.indices((chains, len(which))).reshape(2, -1)
        seeds = self.rng.integers(2**31, size=len(chain))
        accept_rates = np.full(len(chain), accept)
        per_chain = ends[0][place, chain], take(ends[1], place), accept_rates, seeds
        run = self._map(
            nuts_chain, which[place], *per_chain, warmup=self.settings.warmup, draws=draws
        )
        return Run._make(a.reshape(chains, len(which), *a.shape[1:]).swapaxes(0, 1) for a in run)

    def normal(self) -> tuple[Run, np.ndarray]:
        """Draw from each normal approximation, and say whether its search converged."""
        shape = len(self.numbers), self.settings.chains, self.settings.draws
        n_draws = shape[1] * shape[2]
        n_entries = len(self.target.is_positive)
        # Antithetic pairs make a posterior mean from few draws precise.
        half = self.rng.standard_normal((shape[0], -(-n_draws // 2), 1, n_entries))
        noise = np.concatenate([half, -half], axis=2).reshape(shape[0], -1, n_entries)[:, :n_draws]
        seeds = self.rng.integers(2**31, size=shape[0])
        refine = self.settings.method == "svi"
        run, converged = self._map(normal_draws, self.numbers, noise, seeds, refine=refine)
        return Run._make(a.reshape(*shape, a.shape[-1]) for a in run), converged


def _replaced(whole: Run, which: np.ndarray, part: Run) -> Run:
    """Return a copy of a run in which the chosen regressions have new draws."""
    result = jax.tree.map(np.array, whole)
    result.records[which], result.statistics[which] = part
    return result


def _diverging(run: Run) -> np.ndarray:
    return run.statistics[..., STATISTICS.index("diverging")] > 0


def _faults(run: Run, which: np.ndarray) -> dict[int, str]:
    """Map the number of each regression that fails its check to a description of the fault."""
    faults = map(fault_of, run.records[..., :PROBES], _diverging(run))
    return {int(k): fault for k, fault in zip(which, faults, strict=True) if fault}


def _auto(batch: _Batch) -> tuple[Run, np.ndarray]:
    """Run quick chains. Redraw the regressions that fail with careful chains, and then NUTS."""
    settings = batch.settings
    draws = max(batch.settings.draws, _LEAST_DRAWS)
    run = batch.short(batch.numbers, QUICK, draws)[0]
    methods = np.full(len(batch.numbers), "hmc", object)
    if quick_faults := _faults(run, batch.numbers):
        failed = np.array(list(quick_faults))
        fallback = "longer paths of smaller steps"
        redrawn, ends = batch.short(failed, CAREFUL, draws)
        run = _replaced(run, failed, redrawn)
        faults = _faults(redrawn, failed)
        methods[failed] = "careful hmc"
        if faults:
            ends = take(ends, np.isin(failed, list(faults)))
            fallback = "NUTS"
            failed = np.array(list(faults))
            accept = max(settings.target_accept, _LEAST_FALLBACK_ACCEPT)
            redrawn = batch.nuts(failed, ends, run.records.shape[1], _THINNING * draws, accept)
            redrawn = take(redrawn, np.s_[:, :, ::_THINNING])
            run = _replaced(run, failed, redrawn)
            faults = _faults(redrawn, failed)
            methods[failed] = "nuts"
        _report(quick_faults, faults, fallback, len(methods))
    return take(run, np.s_[:, : settings.chains, : settings.draws]), methods


def _report(
    quick_faults: dict[int, str], remaining_faults: dict[int, str], fallback: str, count: int
) -> None:
    """Warn that the quick chains failed, and say whether the new draws pass."""
    message = (
        f"The quick sampler failed its check in {len(quick_faults)} of {count} regressions "
        f"({next(iter(quick_faults.values()))}), and moved to {fallback}. "
    )
    if remaining_faults:
        advice = "Try method='nuts' with more warmup and draws, or tighter priors."
        warn(f"{message}Even so, {next(iter(remaining_faults.values()))}. {advice}")
    else:
        warn(f"{message}The new draws pass.")


def _nuts(batch: _Batch) -> tuple[Run, np.ndarray]:
    """Run NUTS from the short chains' ends, and once more with smaller steps where it diverges."""
    settings = batch.settings
    ends = batch.short(batch.numbers, QUICK, _LEAST_DRAWS)[1]
    shape = settings.chains, settings.draws
    run = batch.nuts(batch.numbers, ends, *shape, settings.target_accept)
    diverged = np.flatnonzero(_diverging(run).any((1, 2)))
    if len(diverged) and settings.target_accept < _SMALL_STEPS:
        run = _replaced(
            run, diverged, batch.nuts(diverged, take(ends, diverged), *shape, _SMALL_STEPS)
        )
    check_chains(batch.target.unpacked(run.records)[0], _diverging(run))
    return run, np.full(len(batch.numbers), "nuts")


def _normal(batch: _Batch) -> tuple[Run, np.ndarray]:
    """Draw by Laplace's approximation or by variational inference."""
    run, converged = batch.normal()
    if batch.settings.method == "laplace" and not converged.all():
        warn("The Laplace approximation did not converge. Use the default method, 'auto'.")
    return run, np.full(len(converged), batch.settings.method)


METHODS = {"auto": _auto, "laplace": _normal, "nuts": _nuts, "svi": _normal}
"""Each method's function, which returns the draws and the name of each regression's sampler."""


def infer(
    program: Program, design: Design, regressions: Any, settings: Settings, rng: np.random.Generator
) -> Posterior:
    """Draw from the posterior of each regression in a batch.

    Args:
        program: The model, and the prior of time's effect.
        design: The features, which the regressions share.
        regressions: A ``View``, and a ``PooledData`` or ``RealData``. The first axis of each of
            their arrays is the regression.
        settings: The method, and the numbers of chains and draws.
        rng: The source of all random numbers.
    """
    views, data = regressions
    target = Target.from_model(program, design, take(views, 0), isinstance(data, RealData))
    run, methods = METHODS[settings.method](_Batch(target, design, regressions, settings, rng))
    statistics = dict(zip(STATISTICS, np.moveaxis(run.statistics, -1, 0), strict=False))
    if statistics:
        statistics |= {"diverging": _diverging(run), "n_steps": statistics["n_steps"].astype(int)}
    else:
        statistics = {"diverging": np.zeros(run.records.shape[:-1], bool)}
    return Posterior(target.unpacked(run.records)[0], statistics, tuple(map(str, methods)))
