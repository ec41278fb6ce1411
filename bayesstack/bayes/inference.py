"""Posterior draws for a batch of regressions, by the method asked for or by one that suffices."""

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

QUICK, CAREFUL = Effort(1.6, 24, 0.7), Effort(4.0, 96, 0.92)
_LEAST_CHAINS, _LEAST_DRAWS = 4, 250  # fewer could not be checked
_THINNING = 3  # of NUTS, when it stands in for the short chains
_SMALL_STEPS = 0.99  # an acceptance rate


@dataclass(frozen=True)
class Settings:
    """How to draw."""

    method: str
    chains: int
    draws: int
    warmup: int
    target_accept: float


class Posterior(NamedTuple):
    """Sites and statistics as regression x chain x draw x ..., and what drew each regression."""

    sites: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]
    methods: tuple[str, ...]


@dataclass(frozen=True)
class _Batch:
    """Regressions to be drawn from. Each run leads with regression x chain x draw."""

    target: Target
    design: Design
    regressions: Any
    settings: Settings
    rng: np.random.Generator

    @property
    def numbers(self) -> np.ndarray:
        return np.arange(len(self.regressions[0].mask))

    def _map(self, function: Any, which: np.ndarray, *own: Any, **static: Any) -> Any:
        items = take(self.regressions, which), *own
        found = map_over(function, items, self.design, target=self.target, **static)
        run = found if isinstance(found, Run) else found[0]
        if not all(np.isfinite(a).all() for a in (run.records[..., :PROBES], run.statistics)):
            raise InputError(
                "The model's log density is not finite. Check its priors and its result."
            )
        return found

    def short(self, which: np.ndarray, effort: Effort, draws: int) -> tuple[Run, Any]:
        shape = max(self.settings.chains, _LEAST_CHAINS), draws, len(self.target.is_positive)
        noise = stack([Noise.draw(self.rng, *shape) for _ in which])
        efforts = Effort._make(np.full(len(which), value) for value in effort)
        return self._map(short_chains, which, noise, efforts)

    def nuts(self, which: np.ndarray, ends: Any, chains: int, draws: int, accept: float) -> Run:
        # Chain-major, so that each thread gets its share of the slower regressions.
        chain, place = np.indices((chains, len(which))).reshape(2, -1)
        seeds, targets = self.rng.integers(2**31, size=len(chain)), np.full(len(chain), accept)
        own = ends[0][place, chain], take(ends[1], place), targets, seeds
        run = self._map(nuts_chain, which[place], *own, warmup=self.settings.warmup, draws=draws)
        return Run._make(a.reshape(chains, len(which), *a.shape[1:]).swapaxes(0, 1) for a in run)

    def normal(self) -> tuple[Run, np.ndarray]:
        shape = len(self.numbers), self.settings.chains, self.settings.draws
        count, size = shape[1] * shape[2], len(self.target.is_positive)
        # Antithetic pairs make a posterior mean from few draws precise.
        half = self.rng.standard_normal((shape[0], -(-count // 2), 1, size))
        noise = np.concatenate([half, -half], axis=2).reshape(shape[0], -1, size)[:, :count]
        seeds, refine = self.rng.integers(2**31, size=shape[0]), self.settings.method == "svi"
        run, converged = self._map(normal_draws, self.numbers, noise, seeds, refine=refine)
        return Run._make(a.reshape(*shape, a.shape[-1]) for a in run), converged


def _replaced(whole: Run, which: np.ndarray, part: Run) -> Run:
    result = jax.tree.map(np.array, whole)
    result.records[which], result.statistics[which] = part
    return result


def _diverging(run: Run) -> np.ndarray:
    return run.statistics[..., STATISTICS.index("diverging")] > 0


def _faults(run: Run, which: np.ndarray) -> dict[int, str]:
    found = map(fault_of, run.records[..., :PROBES], _diverging(run))
    return {int(k): fault for k, fault in zip(which, found, strict=True) if fault}


def _auto(batch: _Batch) -> tuple[Run, np.ndarray]:
    """Quick chains; then, for regressions that fail their check, careful ones; then NUTS."""
    settings, draws = batch.settings, max(batch.settings.draws, _LEAST_DRAWS)
    run = batch.short(batch.numbers, QUICK, draws)[0]
    methods = np.full(len(batch.numbers), "hmc", object)
    if first := _faults(run, batch.numbers):
        which, used = np.array(list(first)), "longer paths of smaller steps"
        again, ends = batch.short(which, CAREFUL, draws)
        run, faults = _replaced(run, which, again), _faults(again, which)
        methods[which] = "careful hmc"
        if faults:
            ends, used = take(ends, np.isin(which, list(faults))), "NUTS"
            which, accept = np.array(list(faults)), max(settings.target_accept, 0.95)
            again = batch.nuts(which, ends, run.records.shape[1], _THINNING * draws, accept)
            again = take(again, np.s_[:, :, ::_THINNING])
            run, faults = _replaced(run, which, again), _faults(again, which)
            methods[which] = "nuts"
        _report(first, faults, used, len(methods))
    return take(run, np.s_[:, : settings.chains, : settings.draws]), methods


def _report(first: dict[int, str], left: dict[int, str], used: str, count: int) -> None:
    message = (
        f"The quick sampler failed its check in {len(first)} of {count} regressions "
        f"({next(iter(first.values()))}), and moved to {used}. "
    )
    if left:
        advice = "Try method='nuts' with more warmup and draws, or tighter priors."
        warn(f"{message}Even so, {next(iter(left.values()))}. {advice}")
    else:
        warn(f"{message}The new draws pass.")


def _nuts(batch: _Batch) -> tuple[Run, np.ndarray]:
    """A regression that diverges is run once more, with smaller steps."""
    settings, ends = batch.settings, batch.short(batch.numbers, QUICK, _LEAST_DRAWS)[1]
    shape = settings.chains, settings.draws
    run = batch.nuts(batch.numbers, ends, *shape, settings.target_accept)
    which = np.flatnonzero(_diverging(run).any((1, 2)))
    if len(which) and settings.target_accept < _SMALL_STEPS:
        run = _replaced(run, which, batch.nuts(which, take(ends, which), *shape, _SMALL_STEPS))
    check_chains(batch.target.unpacked(run.records)[0], _diverging(run))
    return run, np.full(len(batch.numbers), "nuts")


def _normal(batch: _Batch) -> tuple[Run, np.ndarray]:
    run, converged = batch.normal()
    if batch.settings.method == "laplace" and not converged.all():
        warn("The Laplace approximation did not converge. Use the default method, 'auto'.")
    return run, np.full(len(converged), batch.settings.method)


METHODS = {"auto": _auto, "laplace": _normal, "nuts": _nuts, "svi": _normal}


def infer(
    program: Program, design: Design, regressions: Any, settings: Settings, rng: np.random.Generator
) -> Posterior:
    """Draw from each regression. ``regressions`` holds their ``View``s and their data."""
    views, data = regressions
    target = Target.from_model(program, design, take(views, 0), isinstance(data, RealData))
    run, methods = METHODS[settings.method](_Batch(target, design, regressions, settings, rng))
    statistics = dict(zip(STATISTICS, np.moveaxis(run.statistics, -1, 0), strict=False))
    if statistics:
        statistics |= {"diverging": _diverging(run), "n_steps": statistics["n_steps"].astype(int)}
    else:
        statistics = {"diverging": np.zeros(run.records.shape[:-1], bool)}
    return Posterior(target.unpacked(run.records)[0], statistics, tuple(map(str, methods)))
