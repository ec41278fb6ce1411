"""Where an analysis gets its curves: the ``nuisance`` argument, in any of its forms.

``vim`` reads the argument once, into a ``CurveSource``. The pipeline's first stage then asks that
for each repeat's curves, which it either has already or gets from ``importance.models``.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesstack.core.sample import Survival
from bayesstack.errors import InputError
from bayesstack.importance.cohort import Cohort
from bayesstack.importance.curves.nuisance import Curves, FittedNuisance, GivenCurves, Nuisance
from bayesstack.importance.inputs.study import Study
from bayesstack.importance.models import curve_model_name, fit_curves, read_curve_models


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
        return cls(read_curve_models(nuisance, outcome))

    @property
    def grid(self) -> np.ndarray | None:
        """The times of curves that were given as arrays."""
        return next((curves.grid for curves in self.ready if isinstance(curves, GivenCurves)), None)

    @property
    def description(self) -> str:
        """Where the curves come from, in words."""
        names = list(map(curve_model_name, self.models))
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
        return fit_curves(self.models, cohort)
