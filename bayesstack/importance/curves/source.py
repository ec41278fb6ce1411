"""Where an analysis gets its curves: the ``nuisance`` argument, in any of its forms, read once."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bayesstack.core.sample import Survival
from bayesstack.data.features import frame_of
from bayesstack.errors import InputError
from bayesstack.importance.cohort import Cohort
from bayesstack.importance.curves.late_entry import Entries
from bayesstack.importance.curves.nuisance import (
    CurveModels,
    CurvePair,
    FittedNuisance,
    FoldModels,
    GivenCurves,
    Nuisance,
)
from bayesstack.importance.inputs.study import Study
from bayesstack.learners.ensembles.short_stacking import DEFAULT_NAME
from bayesstack.learners.outside import fit_weighted, seeded_clone
from bayesstack.progress import steps
from bayesstack.survival.stacked.hazards import Hazards
from bayesstack.survival.stacked.stacker import Stacker

type Curves = CurvePair | GivenCurves


@dataclass(frozen=True)
class CurveSource:
    """Curves that exist already, or what fits them.

    Attributes:
        models: The model for events and, unless it is stacking and so gives both curves, one for
            censoring. Each is a ``Stacker``, a curve estimator, or ``None`` for the default.
        ready: Or else the curves of each repeat; one may stand for all.
        folds: Repeat x subject, if the curves fix them.
        fine: Whether they are read on the default grid. A user's may have cells of any width.
    """

    models: tuple[Any, ...] = ()
    ready: tuple[Curves, ...] = ()
    folds: np.ndarray | None = None
    fine: bool = True

    @classmethod
    def read(cls, nuisance: Any, study: Study) -> "CurveSource":
        """See ``vim``."""
        outcome = study.outcome
        assert isinstance(outcome, Survival)
        if isinstance(nuisance, FittedNuisance):
            study.check_same_data(nuisance)
            return cls(ready=nuisance.curves, folds=nuisance.folds)
        if isinstance(nuisance, Nuisance):
            if study.first_phase is not None:
                raise InputError("two_phase does not work with a Nuisance of arrays.")
            curves = GivenCurves.read(nuisance, outcome, study.labels)
            folds = None if nuisance.folds is None else study.labelled_folds(nuisance.folds)
            return cls(ready=(curves,), folds=folds)
        is_pair = isinstance(nuisance, list | tuple) and len(nuisance) == 2
        event, censoring = nuisance if is_pair else (nuisance, nuisance)
        first = _model(event, outcome)
        gives_both = event is censoring and isinstance(first, Stacker | None)
        return cls((first,) if gives_both else (first, _model(censoring, outcome.any_cause())))

    @property
    def grid(self) -> np.ndarray | None:
        """The times of curves that were given as arrays."""
        return next((curves.grid for curves in self.ready if isinstance(curves, GivenCurves)), None)

    @property
    def description(self) -> str:
        """Where the curves come from, in words."""
        names = list(map(_name_of, self.models))
        if len(set(names)) == 2:
            return f"{names[0]} for events and {names[1]} for censoring"
        if names:
            return names[0]
        return (
            "the curves of an earlier analysis" if self.grid is None else "curves that were given"
        )

    @property
    def is_jax(self) -> bool:
        """Whether the curves can be fitted and read on the device."""
        fitted = all(isinstance(a, np.ndarray) for a in jax.tree.leaves(self.ready))
        return fitted and all(
            m is None or (isinstance(m, Stacker) and m.solver.is_jax) for m in self.models
        )

    def curves(self, repeat: int, cohort: Cohort) -> Curves:
        """One repeat's."""
        if self.ready:
            curves = self.ready[min(repeat, len(self.ready) - 1)]
            if isinstance(curves, GivenCurves):
                curves.check_folds(cohort.count)
            return curves
        fitted = [_fit(model, cohort, censoring=k == 1) for k, model in enumerate(self.models)]
        outcome, entries = cohort.outcome[cohort.trained], None
        if isinstance(outcome, Survival) and outcome.entry is not None:
            entries = Entries.fit(self.models[0], cohort.training, outcome, cohort.fit_weights)
        return CurvePair(fitted[0], fitted[1] if len(fitted) > 1 else None, entries)


def default_hazards(curves: Curves | None) -> Hazards | None:
    """The event model, if it is the default one."""
    is_default = isinstance(curves, CurvePair) and isinstance(curves.event, Hazards)
    return curves.event if is_default else None  # type: ignore[union-attr, return-value]


def _name_of(model: Any) -> str:
    if model is None:
        return f"local stacking with {DEFAULT_NAME}"
    if isinstance(model, Stacker):
        return f"{model.method} stacking with {model.solver.name}"
    return " ".join(repr(model).split())


def _is_ours(estimator: Any) -> bool:
    return hasattr(estimator, "as_function")  # importing the class would import scikit-learn


def _model(estimator: Any, outcome: Survival) -> Any:
    if estimator is None:
        return None
    if isinstance(estimator, type) or not hasattr(estimator, "predict_survival_function"):
        raise InputError(
            f"nuisance is {estimator!r}, which gives no survival curves. Give a curve estimator, "
            "a pair of them, an earlier result.nuisance, or a bs.Nuisance."
        )
    if not _is_ours(estimator) and (outcome.entry is not None or outcome.cause is not None):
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


def _fit(model: Any, cohort: Cohort, censoring: bool) -> CurveModels:
    """Fit a model to each training set."""
    assert isinstance(cohort.outcome, Survival)
    sample, outcome = cohort.training, cohort.outcome[cohort.trained]
    if model is None:
        return Hazards.fit(sample, outcome, cohort.fit_weights, cohort.folds[cohort.trained])
    if isinstance(model, Stacker):
        return model.fit(sample, outcome, cohort.fit_weights)
    shift = 0.0
    if censoring:
        # Censoring is now the event. Moving it a little later keeps true events first in a tie.
        if np.isin(outcome.time[outcome.event], outcome.time[~outcome.event]).any():
            shift = float(np.diff(np.unique(outcome.time)).min()) / 4
        outcome = Survival(outcome.time + shift * ~outcome.event, ~outcome.event, outcome.entry)
    frame, models = frame_of(sample.features), []
    for weight in steps(list(cohort.fit_weights)):
        used, fitted = weight > 0, None
        if outcome.wanted[used].any():
            copy, y = seeded_clone(model, sample.seed), outcome[used].to_array()
            advice = "so it cannot be this nuisance."
            if sample.cluster is not None and _is_ours(copy):
                fitted = copy.fit(frame[used], y, weight[used], sample.cluster[used])
            else:
                fitted = fit_weighted(copy, frame[used], y, weight[used], advice)
        models.append(fitted)
    return FoldModels(tuple(models), shift, outcome.cause is not None)
