"""Where an analysis gets its curves: the ``nuisance`` argument, in any of its forms.

``vim`` reads the argument once, into a ``CurveSource``. The pipeline's first stage then asks that
for each repeat's curves, which it either has already or fits to each fold's training set.
"""

from dataclasses import dataclass
from typing import Any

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

# To break ties, censorings move later by the least gap between two times divided by this. They
# therefore never reach the next time.
_TIE_GAP_DIVISOR = 4

type Curves = CurvePair | GivenCurves
"""One repeat's curves: fitted models, or the arrays that the user gave."""


@dataclass(frozen=True)
class CurveSource:
    """Either curves that exist already, or the models that will be fitted to make them.

    Attributes:
        models: The model for events and, unless it is stacking and so gives both curves, one for
            censoring. Each is a ``Stacker``, a curve estimator, or ``None`` for the default.
        ready: Each repeat's curves, if they exist already. A single entry serves for all repeats.
        folds: The folds as repeat x subject, if the existing curves fix them.
        fine: Whether the curves are read on the default grid, whose cells are narrow. A user's grid
            may have cells of any width.
    """

    models: tuple[Any, ...] = ()
    ready: tuple[Curves, ...] = ()
    folds: np.ndarray | None = None
    fine: bool = True

    @classmethod
    def read(cls, nuisance: Any, study: Study) -> "CurveSource":
        """Interpret the ``nuisance`` argument, whose forms ``vim`` documents."""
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
        event_model = _model(event, outcome)
        gives_both = event is censoring and isinstance(event_model, Stacker | None)
        return cls(
            (event_model,) if gives_both else (event_model, _model(censoring, outcome.any_cause()))
        )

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

    def curves(self, repeat: int, cohort: Cohort) -> Curves:
        """Return one repeat's curves, fitting the models to its folds unless they are ready."""
        if self.ready:
            curves = self.ready[min(repeat, len(self.ready) - 1)]
            if isinstance(curves, GivenCurves):
                curves.check_folds(cohort.count)
            return curves
        fitted = [_fit(model, cohort, censoring=k == 1) for k, model in enumerate(self.models)]
        outcome = cohort.outcome[cohort.trained]
        entries = None
        if isinstance(outcome, Survival) and outcome.entry is not None:
            entries = Entries.fit(self.models[0], cohort.training, outcome, cohort.fit_weights)
        return CurvePair(fitted[0], fitted[1] if len(fitted) > 1 else None, entries)


def default_hazards(curves: Curves | None) -> Hazards | None:
    """Return the fitted event model if it is the default one, and otherwise ``None``."""
    is_default = isinstance(curves, CurvePair) and isinstance(curves.event, Hazards)
    return curves.event if is_default else None  # type: ignore[union-attr, return-value]


def _name_of(model: Any) -> str:
    if model is None:
        return f"local stacking with {DEFAULT_NAME}"
    if isinstance(model, Stacker):
        return f"{model.method} stacking with {model.solver.name}"
    return " ".join(repr(model).split())


def _is_ours(estimator: Any) -> bool:
    # An isinstance check would need the class, and importing that would import scikit-learn.
    return hasattr(estimator, "as_function")


def _model(estimator: Any, outcome: Survival) -> Any:
    """Check that an estimator suits the outcome. Return it or, for stacking, its ``Stacker``."""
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
    """Fit a model of the event, or of censoring, to each fold's training set."""
    assert isinstance(cohort.outcome, Survival)
    sample = cohort.training
    outcome = cohort.outcome[cohort.trained]
    if model is None:
        return Hazards.fit(sample, outcome, cohort.fit_weights, cohort.folds[cohort.trained])
    if isinstance(model, Stacker):
        return model.fit(sample, outcome, cohort.fit_weights)
    shift = 0.0
    if censoring:
        # Censoring is now the event. Moving it a little later keeps true events first in a tie.
        if np.isin(outcome.time[outcome.event], outcome.time[~outcome.event]).any():
            shift = float(np.diff(np.unique(outcome.time)).min()) / _TIE_GAP_DIVISOR
        outcome = Survival(outcome.time + shift * ~outcome.event, ~outcome.event, outcome.entry)
    frame = frame_of(sample.features)
    models = []
    for weight in steps(list(cohort.fit_weights)):
        used = weight > 0
        fitted = None
        if outcome.wanted[used].any():
            copy = seeded_clone(model, sample.seed)
            y = outcome[used].to_array()
            advice = "so it cannot be this nuisance."
            if sample.cluster is not None and _is_ours(copy):
                fitted = copy.fit(frame[used], y, weight[used], sample.cluster[used])
            else:
                fitted = fit_weighted(copy, frame[used], y, weight[used], advice)
        models.append(fitted)
    return FoldModels(tuple(models), shift, outcome.cause is not None)
