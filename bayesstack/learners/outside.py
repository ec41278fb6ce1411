"""The adapter that lets any scikit-learn classifier or regressor serve as a learner.

Stacking and ``vim`` pass the user's learner to ``as_solver``, which wraps it if it is not one of
ours. Only these outside models need the stacked data set, with a row for each subject and knot, so
it is built here. The helpers that clone an estimator and fit it with weights also serve outside
models of survival curves.
"""

import inspect
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from jax import Array
from scipy import special

from bayesstack.compute.predictors import Lookup, Predictor
from bayesstack.compute.threads import note_outside_code
from bayesstack.core.pooled import Rows, stacked_counts
from bayesstack.core.sample import Features
from bayesstack.errors import InputError
from bayesstack.learners.batches.problems import PooledProblem, Problem, RealProblem
from bayesstack.learners.batches.solver import Fit, Solver
from bayesstack.learners.ensembles.super_learner import SuperLearnerSolver
from bayesstack.limits import check_memory
from bayesstack.progress import steps

# Predicted log odds are held within this distance of the marginal log odds, so that a predicted
# risk of exactly 0 or 1 stays finite.
_FARTHEST = 7.0
# At most this many stacked rows are predicted at a time. Raising it takes more memory.
_ROWS_A_CALL = 100_000


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy, with a seed wherever the user left ``random_state`` unset."""
    from sklearn.base import clone

    model = clone(estimator)
    unset = [k for k, v in model.get_params().items() if k.endswith("random_state") and v is None]
    return model.set_params(**dict.fromkeys(unset, seed % 2**31))


def fit_argument(estimator: Any, name: str) -> str | None:
    """Return the keyword by which ``fit`` takes an argument, such as ``step__sample_weight``.

    A pipeline passes it to its last step. The result is ``None`` unless the argument reaches every
    model inside the estimator.
    """
    if hasattr(estimator, "steps"):
        step, last = estimator.steps[-1]
        inner_name = fit_argument(last, name)
        return inner_name and f"{step}__{inner_name}"
    parameters = inspect.signature(estimator.fit).parameters
    if name in parameters:
        return name
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return None
    # A grid search or a voting ensemble passes its keywords on to the models that it holds.
    members = [member for _, member in getattr(estimator, "estimators", []) if member != "drop"]
    if hasattr(getattr(estimator, "estimator", None), "fit"):
        members = [estimator.estimator]
    names = {fit_argument(member, name) for member in members}
    is_committee = hasattr(estimator, "estimators")
    return names.pop() if names == {name} or (len(names) == 1 and not is_committee) else None


def fit_weighted(
    estimator: Any, X: Any, y: Any, weight: np.ndarray, advice: str, **others: Any
) -> Any:
    """Fit an estimator, and pass it the weights unless they are all 1.

    Weights are never dropped. If the estimator takes none, the error ends with ``advice``.
    """
    if np.allclose(weight, 1, rtol=0, atol=1e-12):
        return estimator.fit(X, y, **others)
    argument = fit_argument(estimator, "sample_weight")
    if argument is None:
        raise InputError(f"{type(estimator).__name__} takes no sample_weight, {advice}")
    from sklearn import config_context

    # With metadata routing on, the argument would have a different name.
    with config_context(enable_metadata_routing=False):
        return estimator.fit(X, y, **{argument: weight}, **others)


def _is_classifier(estimator: Any) -> bool:
    return bool(estimator.__sklearn_tags__().estimator_type == "classifier")


def _mean_of(model: Any, rows: np.ndarray) -> np.ndarray:
    """Return a model's predicted means. A float is a model that predicts that constant."""
    if isinstance(model, float):
        return np.full(len(rows), model)
    note_outside_code()
    values = (
        model.predict_proba(rows)[:, 1] if hasattr(model, "predict_proba") else model.predict(rows)
    )
    if not np.isfinite(values).all():
        raise InputError(f"{type(model).__name__} predicted a missing or infinite value.")
    return np.asarray(values, float).reshape(len(rows))


def _stacked(values: np.ndarray, knot: np.ndarray, size: int, dummy: bool) -> np.ndarray:
    """Return stacked rows: the features, and then each row's time. A single knot needs no time.

    Time is an indicator for each knot if ``dummy`` is true, and else the logit of the knot's rank.
    """
    if size == 1:
        return values if values.shape[1] else np.zeros((len(values), 1))
    time = knot[:, None] == np.arange(size) if dummy else special.logit((knot + 0.5) / size)
    return np.column_stack([values, time])


@dataclass(frozen=True)
class OutsidePooledFit:
    """A fitted scikit-learn model for each pooled regression.

    Attributes:
        models: Each fit's model. It is a float if a constant was fitted, and ``None`` if there were
            no rows.
        offset: The marginal log odds of the stacked rows, as fit x knot.
        size: The number of knots in each fit, not counting padding.
        rows: For each fit, a ``Rows`` value that says how a subject's stacked rows are related.
        dummy: Whether time is a factor.
    """

    models: tuple[Any, ...]
    offset: np.ndarray
    size: np.ndarray
    rows: np.ndarray
    dummy: bool

    def at(self, features: Features) -> Predictor:
        """Predict every fit now, and return a lookup as the predictor that ``Fit.at`` describes."""
        if isinstance(features.values, Array):
            raise InputError(
                "A scikit-learn model is not a JAX function. Fit with bs.learners' own."
            )
        n = len(features)
        table = np.zeros((len(self.models), 1, self.offset.shape[1], n))
        for fit, (model, size) in enumerate(zip(self.models, self.size, strict=True)):
            if model is None:
                continue
            knot, subject = np.divmod(np.arange(size * n), n)
            parts = np.array_split(np.arange(size * n), -(-size * n // _ROWS_A_CALL))
            risk = np.concatenate(
                [
                    _mean_of(
                        model,
                        _stacked(features.values[subject[part]], knot[part], size, self.dummy),
                    )
                    for part in parts
                ]
            ).reshape(size, n)
            # A distribution function must rise, and sorting never moves it further from the truth.
            if self.rows[fit] == Rows.CUMULATIVE:
                risk = np.sort(risk, axis=0)
            log_odds_offset = special.logit(risk.clip(0, 1)) - self.offset[fit, :size, None]
            table[fit, 0, :size] = log_odds_offset.clip(-_FARTHEST, _FARTHEST)
        return Lookup(table)


@dataclass(frozen=True)
class OutsideRealFit:
    """A fitted scikit-learn model for each fit, set and target, with each set's mask of columns."""

    models: tuple[tuple[tuple[Any, ...], ...], ...]
    masks: np.ndarray

    def at(self, features: Features) -> Predictor:
        """Predict every fit now, and return a lookup as the predictor that ``Fit.at`` describes."""
        table = [
            [
                _mean_of(model, features.values[:, mask])
                for mask, by_target in zip(self.masks, by_set, strict=True)
                for model in by_target
            ]
            for by_set in self.models
        ]
        return Lookup(np.array(table)[:, None])


@dataclass(frozen=True)
class _SoftLabels:
    """A classifier that serves as a regression of an outcome between ``low`` and ``high``.

    In training, each value becomes a row of each class, weighted by its nearness to that end.
    """

    model: Any
    low: float
    high: float

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.low + (self.high - self.low) * _mean_of(self.model, rows)


@dataclass(frozen=True)
class ScikitLearnSolver(Solver):
    """The solver that fits a copy of a scikit-learn estimator to each regression in a batch."""

    estimator: Any
    name: str
    may_fail: ClassVar[bool] = True

    @property
    def is_jax(self) -> bool:
        """Always false, since scikit-learn cannot be traced."""
        return False

    @property
    def may_memorise(self) -> bool:
        """Always true, since nothing is known about how closely the user's estimator fits."""
        return True

    def fit(self, problem: Problem) -> Fit:
        """Fit a copy of the estimator to each regression, whichever the kind of problem."""
        if isinstance(problem, PooledProblem):
            return self._fit_pooled(problem)
        return self._fit_real(problem)

    @property
    def takes_weights(self) -> bool:
        """Whether the estimator's ``fit`` takes ``sample_weight``."""
        return fit_argument(self.estimator, "sample_weight") is not None

    def _fit(self, rows: np.ndarray, y: np.ndarray, weight: np.ndarray, seed: int) -> Any:
        """Fit one regression. If there is nothing to learn from, return the mean as a float."""
        if not rows.size or np.ptp(y) == 0:
            return float(np.average(y, weights=weight)) if len(y) else 0.0
        advice = "which sample weights and local stacking need. Choose an estimator that does."
        return fit_weighted(seeded_clone(self.estimator, seed), rows, y, weight, advice)

    def _fit_pooled(self, problem: PooledProblem) -> OutsidePooledFit:
        """Build each fit's stacked rows, if memory allows, and fit a copy of the estimator."""
        values = problem.sample.features.values
        most_knots = int(problem.size.max())
        stacked_rows = float(((problem.fit_weights > 0).sum(1) * problem.size).max())
        check_memory(
            4 * stacked_rows * (values.shape[1] + (most_knots if problem.dummy else 1) + 4),
            f"The {stacked_rows:,.0f} stacked rows for {self.name}",
            "Raise bin_size, or use one of bayesstack's own learners, which build none.",
        )
        models = []
        offset = np.array(problem.knots.offset)
        for fit in steps(range(len(problem.size))):
            spans, knots = problem.one(fit)
            # A whole failure counts as one row here, whatever its exposure. That shifts the log
            # odds by the log of the exposure, so the offset is shifted to match.
            counts = np.stack(stacked_counts(spans, np.ones_like(knots.exposure))[::-1])
            offset[fit] += np.log(np.where(knots.exposure > 0, knots.exposure, 1))
            outcome, knot, subject = np.nonzero(counts > 1e-12)
            rows = _stacked(values[subject], knot, problem.size[fit], problem.dummy)
            weight = counts[outcome, knot, subject]
            models.append(
                self._fit(rows, outcome, weight, problem.sample.seed) if len(rows) else None
            )
        return OutsidePooledFit(tuple(models), offset, problem.size, problem.rows, problem.dummy)

    def _fit_real(self, problem: RealProblem) -> OutsideRealFit:
        """Fit a copy of the estimator for each fit, set and target."""

        def fit_one(target: np.ndarray, mask: np.ndarray, weight: np.ndarray) -> Any:
            used = weight > 0
            rows = problem.sample.features.values[used][:, mask]
            y = target[used]
            weight = weight[used]
            if not (_is_classifier(self.estimator) and rows.size and np.ptp(y) > 0):
                return self._fit(rows, y, weight, problem.sample.seed)
            share = (y - y.min()) / np.ptp(y)
            counts = np.stack([1 - share, share]) * weight
            label, row = np.nonzero(counts)
            model = self._fit(rows[row], label, counts[label, row], problem.sample.seed)
            return _SoftLabels(model, y.min(), y.max())

        models = tuple(
            tuple(tuple(fit_one(t, mask, weight) for t in targets) for mask in problem.masks)
            for targets, weight in steps(
                list(zip(problem.targets, problem.fit_weights, strict=True))
            )
        )
        return OutsideRealFit(models, problem.masks)


def as_solver(learner: Any, name: str = "learner") -> Solver:
    """Return the solver for one of our learners or for a scikit-learn estimator.

    ``None`` gives the default Super Learner. ``name`` is what error messages call the argument.
    """
    if learner is None:
        return SuperLearnerSolver()
    if inspect.ismethod(getattr(learner, "solver", None)):
        return learner.solver()
    if isinstance(learner, type) or not hasattr(learner, "__sklearn_tags__"):
        raise InputError(
            f"{name} is {learner!r}. Give an instance of one of bs.learners, such as Linear(), or "
            "of a scikit-learn estimator."
        )
    if hasattr(learner, "predict_survival_function"):
        raise InputError(
            f"{name} is {learner!r}, a model of survival curves, but it must be a regression, such "
            "as bs.learners.Linear(). A model of curves can be vim's nuisance."
        )
    if _is_classifier(learner) and not hasattr(learner, "predict_proba"):
        raise InputError(
            f"{learner!r} gives no probabilities. Use a classifier with predict_proba."
        )
    return ScikitLearnSolver(learner, " ".join(repr(learner).split()))
