"""The whole estimator as one pure function."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bayesstack.compute import programs
from bayesstack.compute.arrays import Array, is_traced
from bayesstack.core.folds import random_folds
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.core.streams import Stream, seed_from
from bayesstack.errors import InputError, choose
from bayesstack.importance.cohort import Cohort, Sets, effective_weights
from bayesstack.importance.covariance.evidence import Evidence
from bayesstack.importance.curves.late_entry import Entries
from bayesstack.importance.debiasing import Debiaser, Grid
from bayesstack.importance.intervals import conclude
from bayesstack.importance.oracles.regressions import fit_oracles
from bayesstack.importance.predictiveness.comparison import MODES, Pooled
from bayesstack.importance.predictiveness.measures import Measure, read_measures
from bayesstack.importance.predictiveness.scoring import Scoring, covariance_evidence
from bayesstack.learners.batches.solver import Solver
from bayesstack.survival.stacked.hazards import Hazards
from bayesstack.survival.stacked.stacker import Stacker


class Importance(NamedTuple):
    """The columns of ``vim``'s table that have these names, each as time x group."""

    estimate: jax.Array
    se: jax.Array
    ci_low: jax.Array
    ci_high: jax.Array
    p_value: jax.Array


@dataclass(frozen=True)
class _Known:
    """An array that is known before tracing, as a setting that can be compared."""

    content: bytes
    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, values: np.ndarray) -> "_Known":
        return cls(values.tobytes(), values.dtype.str, values.shape)

    def array(self) -> np.ndarray:
        return np.frombuffer(self.content, self.dtype).reshape(self.shape).copy()


@dataclass(frozen=True)
class _Settings:
    measure: Measure
    stacker: Stacker | None
    oracle: Solver | None
    mode: str
    alpha: float
    count: int
    training_rows: int | None
    censoring_floor: float | None
    seed: int
    weight: _Known
    owner: _Known
    masks: _Known | None
    competing: bool


def _estimate(
    x: Array, outcome: Survival, masks: Array | None, times: Array, folds: Array, how: _Settings
) -> Importance:
    """The four stages, as ``vim`` runs them: curves, debiased outcomes, oracles and estimates."""
    sample = Sample.of(Features.of(x, how.owner.array()), how.weight.array(), None, how.seed)
    rng = Stream.SUBJECTS.generator(how.seed)
    cohort = Cohort.of(sample, outcome, folds, how.count, how.training_rows, rng)
    sets = Sets.of(*(masks if how.masks is None else how.masks.array()))  # type: ignore[misc]
    measure, guarded = how.measure, how.mode == "guarded"
    grid = Grid.of(outcome, sample.weight, times, None, how.censoring_floor)

    training, hazards = (cohort.training, outcome[cohort.trained], cohort.fit_weights), None
    if how.stacker is None:
        hazards = Hazards.fit(*training, folds[cohort.trained])
        curves_at = hazards.on(grid.times)
    else:
        curves_at = how.stacker.fit(*training)[0].on(grid.times)
    if outcome.entry is not None:
        curves_at = Entries.fit(how.stacker, *training).applied_to(curves_at, grid.times)
    debiaser = Debiaser.of(lambda features, _: curves_at(features), cohort, grid)
    debiased = debiaser.run(whole=measure.target == "ranking", training=how.oracle is not None)
    oracles = fit_oracles(how.oracle, cohort, sets, {measure.target}, times, debiased, hazards)[0]
    scoring = Scoring.of(cohort, sets, how.mode, grid, debiased)
    pooled = Pooled.of([scoring.estimate(measure, oracles).comparison])
    if guarded:
        tests = covariance_evidence([measure], [(scoring, oracles)], overall=False)
        evidence = tests.get(measure.name) or Evidence.none(len(times), len(sets.large))
        estimate, se, limits = conclude(pooled, evidence, how.alpha, measure.largest_gain)
    else:
        estimate, se, limits = pooled.estimate, pooled.se, pooled.wald(how.alpha)
    p_value = limits.p_value * (np.nan if how.mode == "paired" else 1)
    columns = estimate, se, limits.ci_low, limits.ci_high, p_value
    return Importance._make(map(jnp.asarray, columns))


def _checked(
    x: Array,
    time: Array,
    event: Array,
    entry: Array | None,
    masks: Array,
    times: Array,
    folds: Array,
    how: _Settings,
) -> Importance:
    """A pure function cannot refuse values, so it gives NaN where ``vim`` would."""
    x, time, times = (jnp.asarray(a, float) for a in (x, time, times))
    happened, used = event == 1, how.weight.array() > 0
    outcome = Survival(time, event > 0, None if entry is None else jnp.asarray(entry, float))
    if how.competing:
        outcome = replace(outcome, cause=event.astype(int)).with_one_rival()
    with jax.default_matmul_precision("highest"):
        found = _estimate(x, outcome, masks, times, folds, how)
    large, small = masks if how.masks is None else how.masks.array()
    valid = jnp.isfinite(x).all() & (jnp.isfinite(time) & (time >= 0)).all()
    valid &= ((event >= 0) & (event % 1 == 0)).all() & ((happened & used).sum() >= how.count)
    if entry is not None:
        valid &= ((entry >= 0) & (entry < time)).all()
    sizes = (folds == np.arange(how.count)[:, None]).sum(1)
    valid &= (sizes.sum() == len(folds)) & (sizes.min() >= 2)
    ended = time <= times[:, None]
    followed = (ended & happened & used).any(1) & (~ended & used).any(1)
    valid = valid & followed[:, None] & (large >= small).all(1)
    return jax.tree.map(lambda values: jnp.where(valid, values, np.nan), found)


def _engine(estimator: Any, method: str, name: str) -> Any:
    """What does the fitting for a learner or a stacking estimator."""
    if estimator is None:
        return None
    if hasattr(estimator, method) and not getattr(estimator, "retrospective", False):
        engine = getattr(estimator, method)()
        if getattr(engine, "solver", engine).is_jax:
            return engine
    raise InputError(
        f"{name} is {estimator!r}, which is not a JAX function. core.importance takes stacking "
        "and the learners of bs.learners other than Bayesian; for the rest, use bs.vim."
    )


def _as_array(values: Any) -> Array:
    return values if isinstance(values, jax.Array) else np.asarray(values)


def _known(values: Any, name: str, length: int) -> np.ndarray:
    if is_traced(values) or np.shape(values) != (length,):
        raise InputError(f"{name} must be {length} values that are known before tracing.")
    return np.asarray(values)


def _read_folds(
    key: jax.Array, event: Array, folds: Any, count: int | None, split: bool
) -> tuple[Array, int]:
    """Each subject's fold, and their number."""
    if np.ndim(folds) == 0:
        count = int(folds) * (1 + split)
    elif is_traced(folds):
        count = count or 5 * (1 + split)
    else:
        labels, folds = np.unique(_known(folds, "folds", len(event)), return_inverse=True)
        count = len(labels)
    if count < 2:
        raise InputError(f"There must be at least 2 folds, and there are {count}.")
    return folds if np.ndim(folds) else random_folds(key, event, count), count


def importance(
    key: jax.Array,
    x: ArrayLike,
    time: ArrayLike,
    event: ArrayLike,
    large: ArrayLike,
    small: ArrayLike,
    times: ArrayLike,
    *,
    entry: ArrayLike | None = None,
    measure: Any = "auc",
    folds: ArrayLike = 5,
    fold_count: int | None = None,
    inference: str = "guarded",
    alpha: float = 0.05,
    nuisance: Any = None,
    oracle: Any = None,
    sample_weight: Any = None,
    features: Any = None,
    censoring_floor: float | None = None,
    training_rows: int | None = None,
    random_state: int = 0,
) -> Importance:
    """``vim`` for a censored outcome, as a pure function for your own ``jit`` and ``vmap``.

    It runs the same stages, so with the same folds and in float64 it gives the same numbers. Values
    that ``vim`` would refuse, such as a missing one or a time with no event before it, give NaN.
    The keywords are settings, which cannot be traced, except ``folds``. Those not listed here are
    ``vim``'s.

    Args:
        key: Draws the folds, as ``random_folds`` does, unless they are given.
        x: Subject x column, encoded as numbers.
        time: Each subject's follow-up.
        event: Whether it ended in the event, as booleans. Or its cause: 0 for censoring, 1 for the
            event, and more for competing causes. Traced numbers always get a fit of those.
        large: Group x column, boolean: the columns of each group's large set.
        small: Those of its small set. It compiles faster if both are known before tracing.
        times: Landmarks, or restriction times.
        entry: Times of late entry. Importance is from time 0, so some must enter near it.
        measure: One name, or a ``Measure``.
        folds: A count, which ``inference="split"`` doubles, or each subject's fold, from 0.
        fold_count: The number of those folds, if they are traced; by default as for a count of 5.
        nuisance: A stacking estimator. It and the oracle must use learners that are JAX functions.
        sample_weight: Sampling weights, which every mapped cohort shares.
        features: A label for each column, the same for the levels of one factor.
        random_state: Seeds what is planned before tracing, such as the inner folds.
    """
    x, time, event, large, small, times = map(_as_array, (x, time, event, large, small, times))
    shapes = [a.shape for a in (x, time, event, large, small)]
    (n, width), groups = x.shape if x.ndim == 2 else (0, 0), large.shape[:1]
    if shapes != [(n, width), (n,), (n,), (*groups, width), (*groups, width)] or times.ndim > 1:
        raise InputError(
            f"x, time, event, large and small have the shapes {shapes}. They must be subject x "
            "column, subject, subject, and twice group x column; and times must be a vector."
        )
    if entry is not None and np.shape(entry := _as_array(entry)) != (n,):
        raise InputError(f"entry has the shape {np.shape(entry)}. Give a time for each subject.")
    choose("inference", inference, dict.fromkeys(MODES))
    folds, fold_count = _read_folds(key, event, folds, fold_count, inference == "split")
    if not 0 < alpha < 1:
        raise InputError(f"alpha is {alpha!r}; give a number between 0 and 1.")
    weight = np.ones(n) if sample_weight is None else _known(sample_weight, "sample_weight", n)
    if not (np.isfinite(weight).all() and weight.min() >= 0 < weight.max()):
        raise InputError("sample_weight must be finite and not negative, and not all zero.")
    owner = np.arange(width) if features is None else _known(features, "features", width)
    xp: Any = jnp if is_traced(large, small) else np
    masks = xp.stack([large, small]).astype(bool)
    how = _Settings(
        read_measures([measure], "censored")[0],
        _engine(nuisance, "stacker", "nuisance"),
        _engine(oracle, "solver", "oracle"),
        inference,
        alpha,
        fold_count,
        training_rows,
        censoring_floor,
        seed_from(random_state),
        _Known.of(effective_weights(weight)),
        _Known.of(np.unique(owner, return_inverse=True)[1]),
        None if is_traced(masks) else _Known.of(masks),
        event.dtype != bool and (is_traced(event) or bool((np.asarray(event) > 1).any())),
    )
    run = functools.partial(_checked, how=how)
    arrays = x, time, event, entry, masks, times.reshape(-1), folds
    if is_traced(arrays):
        return jax.jit(run)(*arrays)
    return programs.compiled(run, "importance", (how, jax.config.jax_enable_x64), arrays)(*arrays)
