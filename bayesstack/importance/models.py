"""Where the learners of an importance analysis are chosen.

``vim`` and ``core.importance`` read their ``nuisance`` and ``oracle`` arguments here. The pipeline
then calls ``fit_curves`` in its first stage, and ``fit_oracles`` in its third. The modules in
``curves`` and ``oracles`` fit whatever they are handed, and make no choice of their own.

By default both stages use the default library, whose members are listed in
``learners.ensembles.short_stacking``.
"""

from collections.abc import Collection
from functools import partial
from typing import Any

from bayesstack.compute.arrays import Array
from bayesstack.core.sample import Survival
from bayesstack.errors import InputError
from bayesstack.importance.cohort import Cohort, FeatureSets
from bayesstack.importance.curves.by_fold import fit_each_fold, is_ours
from bayesstack.importance.curves.late_entry import Entries
from bayesstack.importance.curves.nuisance import CurveModels, CurvePair, Curves
from bayesstack.importance.debiasing import Debiased
from bayesstack.importance.oracles.fitted import OracleFit
from bayesstack.importance.oracles.regressions import SetRegressions
from bayesstack.learners.batches.solver import Solver, solve
from bayesstack.learners.ensembles.short_stacking import DEFAULT_NAME, short_stack
from bayesstack.learners.ensembles.super_learner import ADDITIVE, SMOOTH, SuperLearnerSolver
from bayesstack.learners.outside import as_solver
from bayesstack.survival.stacked.hazards import Hazards
from bayesstack.survival.stacked.stacker import Stacker

SAMPLING_LEARNER = SuperLearnerSolver()
"""In a two-phase design, this estimates each row's chance of being sampled if that is not given."""

AUGMENTATION_LEARNER = SuperLearnerSolver(SMOOTH)
"""In a two-phase design, this regresses influence values on what is always observed."""


def read_curve_models(nuisance: Any, outcome: Survival) -> tuple[Any, ...]:
    """Return the model for events and, unless it gives both curves, the model for censoring.

    Each is a ``Stacker``, a curve estimator, or ``None`` for the default. ``nuisance`` is one
    estimator, a pair of them, or ``None``.
    """
    is_pair = isinstance(nuisance, list | tuple) and len(nuisance) == 2
    event, censoring = nuisance if is_pair else (nuisance, nuisance)
    event_model = _read_curve_model(event, outcome)
    if event is censoring and isinstance(event_model, Stacker | None):
        return (event_model,)
    return event_model, _read_curve_model(censoring, outcome.any_cause())


def _read_curve_model(estimator: Any, outcome: Survival) -> Any:
    """Check that an estimator suits the outcome. Return it or, for stacking, its ``Stacker``."""
    if estimator is None:
        return None
    if isinstance(estimator, type) or not hasattr(estimator, "predict_survival_function"):
        raise InputError(
            f"nuisance is {estimator!r}, which gives no survival curves. Give a curve estimator, "
            "a pair of them, an earlier result.nuisance, or a bs.Nuisance."
        )
    if not is_ours(estimator) and (outcome.entry is not None or outcome.cause is not None):
        design = "competing causes" if outcome.entry is None else "late entry"
        raise InputError(
            f"y has {design}, which the nuisance {type(estimator).__name__} cannot allow for. Use "
            "one of our curve estimators, or a bs.Nuisance."
        )
    if not hasattr(estimator, "stacker"):
        return estimator
    if estimator.retrospective:
        raise InputError("The nuisance has direction='retrospective', which vim cannot use.")
    return estimator.stacker()


def read_oracle_learner(oracle: Any) -> Solver | None:
    """Return the solver for the learner that the user named, or ``None`` for the default."""
    return None if oracle is None else as_solver(oracle, "oracle")


def read_traceable(nuisance: Any, oracle: Any) -> tuple[Stacker | None, Solver | None]:
    """Read both arguments for ``core.importance``, which takes only models that JAX can trace."""
    return _traceable(nuisance, "stacker", "nuisance"), _traceable(oracle, "solver", "oracle")


def _traceable(estimator: Any, method: str, name: str) -> Any:
    """Return a learner's solver or a stacking estimator's stacker, if it is a JAX function."""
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


def curve_model_name(model: Any) -> str:
    """Return the words by which a result's settings name one of the curve models."""
    if model is None:
        return f"local stacking with {DEFAULT_NAME}"
    if isinstance(model, Stacker):
        return f"{model.method} stacking with {model.solver.name}"
    return " ".join(repr(model).split())


def fit_curves(models: tuple[Any, ...], cohort: Cohort) -> CurvePair:
    """Fit the models from ``read_curve_models`` to each fold's training set."""
    assert isinstance(cohort.outcome, Survival)
    sample, outcome = cohort.training, cohort.outcome[cohort.trained]

    def fit(model: Any, censoring: bool) -> CurveModels:
        if model is None:
            # A cause's hazard also gives the predictions, so it gets the whole default library.
            # The hazard of censoring only weights the residuals, so one learner is enough.
            for_causes = partial(short_stack, folds=cohort.folds[cohort.trained])
            for_censoring = partial(solve, ADDITIVE)
            return Hazards.fit(sample, outcome, cohort.fit_weights, for_causes, for_censoring)
        if isinstance(model, Stacker):
            return model.fit(sample, outcome, cohort.fit_weights)
        return fit_each_fold(model, sample, outcome, cohort.fit_weights, censoring)

    event = fit(models[0], censoring=False)
    censoring = fit(models[1], censoring=True) if len(models) > 1 else None
    entries = None
    if outcome.entry is not None:
        entries = Entries.fit(_entry_learner(models[0]), sample, outcome, cohort.fit_weights)
    return CurvePair(event, censoring, entries)


def _entry_learner(event_model: Any) -> Solver:
    """Return the learner for entry times: the event model's if it can serve, or ``Additive``."""
    if isinstance(event_model, Stacker):
        solver = event_model.solver
        if solver.is_jax and solver.takes_weights:
            return solver
    return ADDITIVE


def default_hazards(curves: Curves | None) -> Hazards | None:
    """Return the fitted event model if it is the default one, and otherwise ``None``."""
    if isinstance(curves, CurvePair) and isinstance(curves.event, Hazards):
        return curves.event
    return None


def fit_oracles(
    learner: Solver | None,
    cohort: Cohort,
    sets: FeatureSets,
    targets: Collection[str],
    landmarks: Array,
    curves: Curves | None,
    debiased: Debiased | None,
) -> OracleFit:
    """Fit each feature set's predictions.

    Args:
        learner: The solver from ``read_oracle_learner``, or ``None`` for the default.
        cohort: The subjects and their folds.
        sets: The feature sets.
        targets: What the measures need predicted.
        landmarks: The times at which outcomes are predicted.
        curves: A censored outcome's curves.
        debiased: A censored outcome's pseudo-outcomes.
    """
    regressions = SetRegressions(cohort, sets, targets, debiased)
    if learner is not None:
        return regressions.by_learner(learner)
    # The default curves learn from all of follow-up, so their own risks are the best first
    # regression. Any other curves may be crude, so with those the pseudo-outcomes are regressed.
    if (hazards := default_hazards(curves)) is not None:
        cohort.release_training()
        return regressions.by_hazards(hazards, landmarks)
    return regressions.by_default_library()
