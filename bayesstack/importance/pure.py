"""``core.importance``: the pipeline as a pure function, for a user's ``jit`` and ``vmap``.

``importance`` checks the settings, and then ``_checked`` runs the same ``pipeline`` as ``vim``.
Values cannot be refused once they are traced, so faulty ones give NaN. If nothing is traced, the
pipeline runs on NumPy's arrays, and shares ``vim``'s few compiled programs.
"""

import functools
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, is_traced, namespace, to_host
from bayesstack.core.folds import random_folds
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.core.streams import Stream, seed_from
from bayesstack.data.clusters import read_clusters, refuse_split_clusters
from bayesstack.errors import InputError, UndefinedMeasureError, choose
from bayesstack.hints import Column
from bayesstack.importance.cohort import (
    Cohort,
    FeatureSets,
    default_training_rows,
    effective_weights,
)
from bayesstack.importance.covariance.evidence import Evidence
from bayesstack.importance.curves.source import CurveSource
from bayesstack.importance.debiasing import Grid
from bayesstack.importance.inputs.arguments import MeasureLike
from bayesstack.importance.inputs.design import StudyDesign, weights_from_start
from bayesstack.importance.intervals import MODES, IntervalInputs, conclude
from bayesstack.importance.models import read_traceable
from bayesstack.importance.pipeline import Analysis, pipeline
from bayesstack.importance.predictiveness.measures import Measure, read_measures
from bayesstack.learners.batches.solver import Solver
from bayesstack.survival.stacked.stacker import Stacker

if TYPE_CHECKING:
    from bayesstack.learners.base import Learner
    from bayesstack.survival.stacking import Stacking

_USUAL_FOLDS = 5  # Traced fold numbers cannot be counted, so vim's default count is assumed.


class Importance(NamedTuple):
    """The result of ``core.importance``: five columns of ``vim``'s table, each as time x group.

    Attributes:
        estimate: The predictiveness with the group, less that without it.
        se: The standard error of the estimate.
        ci_low: The lower limit of the two-sided confidence interval.
        ci_high: The upper limit of that interval.
        p_value: The p-value against zero importance. It is NaN under ``inference="paired"``.

    Example:
        >>> import bayesstack as bs
        >>> bs.core.Importance._fields
        ('estimate', 'se', 'ci_low', 'ci_high', 'p_value')
    """

    estimate: jax.Array
    se: jax.Array
    ci_low: jax.Array
    ci_high: jax.Array
    p_value: jax.Array


@dataclass(frozen=True, eq=False)
class _Settings:
    """What is fixed before tracing.

    Attributes:
        measure: The measure of predictiveness.
        stacker: What fits the curves, or ``None`` for the default.
        oracle: What fits the predictions, or ``None`` for the default.
        mode: The mode of inference.
        alpha: One minus the confidence level.
        count: The number of folds.
        training_rows: The most rows to fit models to, or ``None`` for the default.
        censoring_floor: The least censoring curve to divide by, or ``None`` for the default.
        seed: The seed for what is planned before tracing.
        weight: The subjects' weights, which sum to their effective number.
        owner: The number of the feature that each column encodes.
        masks: The sets with and without each group, as 2 x group x column, unless they are traced.
        competing: Whether competing causes are fitted.
        cluster: Each subject's cluster, if there are clusters.
    """

    measure: Measure
    stacker: Stacker | None
    oracle: Solver | None
    mode: str
    alpha: float
    count: int
    training_rows: int | None
    censoring_floor: float | None
    seed: int
    weight: np.ndarray
    owner: np.ndarray
    masks: np.ndarray | None
    competing: bool
    cluster: np.ndarray | None


def _estimate(
    x: Array, outcome: Survival, masks: Array, times: Array, folds: Array, how: _Settings
) -> Importance:
    """Run the pipeline for one repeat and one measure, and make the limits."""
    features = Features.unnamed(x, how.owner)
    sample = Sample.whole(features, how.weight, None, how.seed, how.cluster)
    rng = Stream.SUBJECTS.generator(how.seed)
    analysis = Analysis(
        measures=[how.measure],
        sets=FeatureSets.from_masks(*masks),
        landmarks=times,
        mode=how.mode,
        curves=CurveSource((how.stacker,)),
        grid=Grid.for_landmarks(outcome, sample.weight, times, None, how.censoring_floor),
        learner=how.oracle,
    )
    cohort = Cohort.with_training_rows(sample, outcome, folds, how.count, how.training_rows, rng)
    _, gains, tests = pipeline(analysis, [cohort])
    evidence = None
    if tests is not None:
        evidence = tests.get(how.measure.name) or Evidence.none(len(times), len(masks[0]))
    inputs = IntervalInputs([gains[0][0].comparison], (), evidence, how.measure.largest_gain)
    estimate, se, limits = conclude(inputs, how.mode, how.alpha)
    return Importance._make([estimate, se, limits.ci_low, limits.ci_high, limits.p_value])


def _valid(
    x: Array,
    outcome: Survival,
    event: Array,
    masks: Array,
    times: Array,
    folds: Array,
    how: _Settings,
) -> Array:
    """Return a mask, as time x group, of the results whose values ``vim`` would have accepted."""
    xp = namespace(x, outcome)
    time, entry = outcome.time, outcome.entry
    used = how.weight > 0
    had_event = (event == 1) & used
    valid = xp.isfinite(x).all() & (xp.isfinite(time) & (time >= 0)).all()
    valid &= ((event >= 0) & (event % 1 == 0)).all() & (had_event.sum() >= how.count)
    if entry is not None:
        valid &= ((entry >= 0) & (entry < time)).all()
    fold_sizes = (folds == np.arange(how.count)[:, None]).sum(1)
    valid &= (fold_sizes.sum() == len(folds)) & (fold_sizes.min() >= 2)
    # Each landmark needs an event by then, and somebody who is followed beyond it.
    ended = time <= times[:, None]
    usable_times = (ended & had_event).any(1) & (~ended & used).any(1)
    return valid & usable_times[:, None] & (masks[0] >= masks[1]).all(1)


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
    """Run ``_estimate``, and give NaN wherever ``vim`` would have refused the values."""
    xp = namespace(x, time)
    x, time, times = (xp.asarray(a, float) for a in (x, time, times))
    outcome = Survival(time, event > 0, None if entry is None else xp.asarray(entry, float))
    if how.competing:
        outcome = replace(outcome, cause=event.astype(int)).with_one_competing_cause()
    masks = masks if how.masks is None else how.masks
    valid = _valid(x, outcome, event, masks, times, folds, how)
    result = Importance._make([np.full(valid.shape, np.nan)] * len(Importance._fields))
    if is_traced(valid) or valid.any():
        # A faulty time is replaced by a usable one, so that it cannot disturb the others.
        usable = valid.any(1)
        times = xp.where(usable, times, times[usable.argmax()])
        with jax.default_matmul_precision("highest"), suppress(UndefinedMeasureError):
            result = _estimate(x, outcome, masks, times, folds, how)
    return jax.tree.map(lambda values: xp.where(valid, values, np.nan), result)


def _as_array(values: Any) -> Array:
    """Convert to a NumPy array, but leave a JAX array or tracer as it is."""
    return values if isinstance(values, jax.Array) else np.asarray(values)


def _known(values: Any, name: str, length: int) -> np.ndarray:
    """Return a vector of this length as a NumPy array. Refuse one that is traced."""
    if is_traced(values) or np.shape(values) != (length,):
        raise InputError(f"{name} must be {length} values that are known before tracing.")
    return np.asarray(values)


def _known_outcome(time: Array, event: Array, entry: Array | None) -> Survival | None:
    """Return the outcome as ``vim`` has it, or ``None`` if any of it is traced."""
    if is_traced(time, event, entry):
        return None
    time, event, entry = to_host((time, event, entry))
    cause = event.astype(int).clip(0, 2) if (event > 1).any() else None
    return Survival(time, event > 0, entry, cause, (1,) if cause is None else (1, 2))


def _read_design(
    x: Array, outcome: Survival | None, weight: np.ndarray, cluster: Any, start: float | None
) -> StudyDesign:
    """Apply clusters and a start as ``vim`` does.

    Both change the weights, from which shapes are planned before tracing. So the values that they
    depend on must be known by then.
    """
    if outcome is None or (cluster is not None and is_traced(x)):
        raise InputError(
            "start needs time, event and entry to be known before tracing, and cluster needs x "
            "too. Close over them, and trace only the key, the folds, the masks or the times."
        )
    if start is not None:
        weight, start = weights_from_start(outcome, weight, start)
    if cluster is not None:
        cluster = read_clusters(_known(cluster, "cluster", len(x)), len(x), None, outcome)
    return StudyDesign.apply(to_host(x), outcome, weight, cluster, start)


def _read_folds(
    key: jax.Array,
    event: Array,
    cluster: np.ndarray | None,
    folds: Any,
    count: int | None,
    split: bool,
) -> tuple[Array, int]:
    """Return each subject's fold, and the number of folds."""
    if np.ndim(folds) == 0:
        count = int(folds) * (1 + split)
    elif is_traced(folds):
        count = count or _USUAL_FOLDS * (1 + split)
    else:
        labels, folds = np.unique(_known(folds, "folds", len(event)), return_inverse=True)
        count = len(labels)
    if count < 2:
        raise InputError(f"There must be at least 2 folds, and there are {count}.")
    if np.ndim(folds):
        if not is_traced(folds):
            refuse_split_clusters(folds, cluster)
        return folds, count
    if cluster is None:
        return random_folds(key, event, count), count
    events = np.bincount(cluster, np.asarray(event) == 1)
    return random_folds(key, events, count)[cluster], count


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
    measure: MeasureLike = "auc",
    folds: ArrayLike = 5,
    fold_count: int | None = None,
    inference: Literal["guarded", "split", "paired"] = "guarded",
    alpha: float = 0.05,
    nuisance: "Stacking | None" = None,
    oracle: "Learner | None" = None,
    sample_weight: Column | None = None,
    features: Column | None = None,
    censoring_floor: float | None = None,
    training_rows: int | None = None,
    random_state: int = 0,
    cluster: ArrayLike | None = None,
    start: float | None = None,
) -> Importance:
    """Run ``vim`` for a censored outcome, as a pure function for your own ``jit`` and ``vmap``.

    It runs the same stages, so with the same folds and in float64 it gives the same numbers. Values
    that ``vim`` would refuse, such as a missing one or a time with no event before it, give NaN.
    The keyword arguments are settings, which cannot be traced, except ``entry`` and ``folds``. See
    ``vim`` for the estimand and its references.

    Args:
        key: The JAX key from which folds are drawn, as by ``random_folds``, unless they are given.
        x: The features as subject x column, encoded as numbers.
        time: The time at which each subject's follow-up ended.
        event: Whether follow-up ended in the event, as booleans. Or its cause: 0 for censoring, 1
            for the event, and more for competing causes. Traced numbers may hold such causes, so
            competing causes are always fitted for them.
        large: A boolean mask of group x column, for the feature set with each group.
        small: The mask for the feature set without each group. Compiling is faster if both masks
            are known before tracing.
        times: The landmark times, or restriction times.
        entry: The times of late entry. Without a ``start``, some subjects must enter near time 0.
        measure: The name of one measure, or a ``Measure``.
        folds: The number of folds, which ``inference="split"`` doubles; or each subject's fold,
            numbered from 0.
        fold_count: The number of folds, if each subject's fold is traced. The default is 5, or 10
            with ``inference="split"``.
        inference: ``"guarded"``, ``"split"`` or ``"paired"``, as in ``vim``.
        alpha: One minus the confidence level.
        nuisance: A stacking estimator for the curves, whose learner must be a JAX function. The
            default is that of ``vim``.
        oracle: A learner for the predictions, which must be a JAX function. The default is that of
            ``vim``.
        sample_weight: Sampling weights, which every cohort under ``vmap`` shares.
        features: A label for each column, the same for the columns that encode one factor.
        censoring_floor: The least probability of being uncensored that is used as a divisor, with
            the default of ``vim``.
        training_rows: The most rows that models are fitted to. The default of ``vim`` takes more
            rows if events are rare. Traced events cannot be counted, so beyond 40,000 subjects give
            this number to match ``vim``.
        random_state: The seed for what is planned before tracing, such as the inner folds.
        cluster: A label for each row, shared by rows that are not independent. ``x`` and the
            outcome must then be known before tracing. Folds that are drawn take whole clusters.
            Unlike ``vim``, this function never looks for copied rows.
        start: Importance is for those who are event-free at this time, by default 0. If it is
            given, the outcome must be known before tracing.

    Returns:
        An ``Importance``, whose arrays are time x group.

    Example:
        >>> import jax
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> data = X.to_numpy(), y["time"].to_numpy(), y["event"].to_numpy()
        >>> masks = [[True] * 6], [[False] + [True] * 5]  # with and without the first column
        >>> linear = bs.learners.Linear()
        >>> options = {"nuisance": bs.LocalStacking(linear), "oracle": linear, "inference": "split"}
        >>> bs.core.importance(jax.random.key(0), *data, *masks, [1.0], **options).estimate.shape
        (1, 1)
    """
    x, time, event, large, small, times = map(_as_array, (x, time, event, large, small, times))
    shapes = [a.shape for a in (x, time, event, large, small)]
    n, width = x.shape if x.ndim == 2 else (0, 0)
    groups = large.shape[:1]
    if shapes != [(n, width), (n,), (n,), (*groups, width), (*groups, width)] or times.ndim > 1:
        raise InputError(
            f"x, time, event, large and small have the shapes {shapes}. They must be subject x "
            "column, subject, subject, and twice group x column; and times must be a vector."
        )
    if entry is not None and np.shape(entry := _as_array(entry)) != (n,):
        raise InputError(f"entry has the shape {np.shape(entry)}. Give a time for each subject.")
    choose("inference", inference, dict.fromkeys(MODES))
    if not 0 < alpha < 1:
        raise InputError(f"alpha is {alpha!r}; give a number between 0 and 1.")
    weight = np.ones(n) if sample_weight is None else _known(sample_weight, "sample_weight", n)
    if not (np.isfinite(weight).all() and weight.min() >= 0 < weight.max()):
        raise InputError("sample_weight must be finite and not negative, and not all zero.")
    outcome = _known_outcome(time, event, entry)
    clusters = None
    if cluster is None and start is None:
        weight = effective_weights(weight)
    else:
        design = _read_design(x, outcome, weight, cluster, start)
        assert isinstance(design.outcome, Survival)
        weight, clusters, entry = design.weight, design.cluster, design.outcome.entry
    if training_rows is None and outcome is not None:
        training_rows = min(default_training_rows(outcome, weight), n)
    folds, fold_count = _read_folds(key, event, clusters, folds, fold_count, inference == "split")
    owner = np.arange(width) if features is None else _known(features, "features", width)
    xp: Any = jnp if is_traced(large, small) else np
    masks = xp.stack([large, small]).astype(bool)
    settings = _Settings(
        read_measures([measure], "censored")[0],
        *read_traceable(nuisance, oracle),
        inference,
        alpha,
        fold_count,
        training_rows,
        censoring_floor,
        seed_from(random_state),
        weight,
        np.unique(owner, return_inverse=True)[1],
        None if is_traced(masks) else masks,
        event.dtype != bool and (is_traced(event) or bool((np.asarray(event) > 1).any())),
        clusters,
    )
    run = functools.partial(_checked, how=settings)
    arrays = x, time, event, entry, masks, times.reshape(-1), folds
    # Inside a user's jit a new array is traced, even if all of these are known.
    if is_traced(arrays, jax.device_put(0)):
        return jax.jit(run)(*arrays)
    with runtime.precision("float64" if jax.config.jax_enable_x64 else "float32"):
        result = run(*to_host(arrays))
    return jax.tree.map(lambda values: jnp.asarray(values, float), result)
