"""The Cox estimators, ``CoxNet`` and ``CoxNetCV``, with an elastic-net penalty.

These classes validate their settings and label the results. ``cox_path`` finds the coefficients,
and ``cox_errors`` their standard errors. ``ProportionalHazards``, which turns a log relative hazard
into curves, is also the base of ``DeepSurv``.
"""

import copy
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayesstack.compute.arrays import namespace, take
from bayesstack.core.numbers import ratio
from bayesstack.core.risk_table import RiskTable
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.data.counts import read_count
from bayesstack.data.folds import read_folds
from bayesstack.data.outcome import require_events
from bayesstack.data.values import generator, non_negative, number_in, whole_number
from bayesstack.errors import InputError, choose, listing, warn
from bayesstack.hints import Column, OutcomeLike, Seed, Table
from bayesstack.progress import display, stage
from bayesstack.survival.base import CurveEstimator, Reader, Steps
from bayesstack.survival.cox_errors import check_clusters_suffice, hazard_ratios, standard_errors
from bayesstack.survival.cox_path import CoxPaths, log_baseline, without_idle_outliers

# The log of a cumulative hazard is capped here, so that its exponential cannot overflow.
_MOST_LOG_HAZARD = 50

# CoxNet reaches its penalty along a path of this many. More of them give closer warm starts.
_PATH_LENGTH = 30

# The points of CoxNet's and CoxNetCV's paths meet the optimality conditions to these shares of the
# penalty. Raising them makes ``path_`` quicker and rougher. ``coef_`` is solved again in full.
_PATH_PRECISION = 1e-3
_CV_PATH_PRECISION = 2e-3

# CoxNetCV's default path ends at this share of its largest penalty. The second applies with more
# columns than subjects, where a small penalty lets the fit interpolate the data.
_LEAST_PENALTY = 1e-4
_LEAST_PENALTY_IF_WIDE = 1e-2


class ProportionalHazards(CurveEstimator):
    """A model whose curves come from a log relative hazard and a baseline hazard.

    With competing causes it models the hazard of the event of interest. ``competing_`` then maps
    each other cause's code to a model of its hazard, and together they give the incidences.

    A subclass implements ``_fit_hazard`` and ``_log_risk``.
    """

    ties: str
    competing_: dict[Any, "ProportionalHazards"] = {}  # noqa: RUF012, replaced by every fit

    @property
    def _efron(self) -> bool:
        return choose("ties", self.ties, {"breslow": False, "efron": True})

    def _log_risk(self, features: Features) -> np.ndarray:
        """Return each subject's log relative hazard."""
        raise NotImplementedError

    def _fit_hazard(self, sample: Sample, outcome: Survival) -> None:
        """Fit the log relative hazard and the baseline, to an outcome with one cause."""
        raise NotImplementedError

    def _fit_cause(self, sample: Sample, outcome: Survival, number: int) -> None:
        """Fit the hazard of one cause, treating the other causes as censoring."""
        of_cause = outcome.cause_specific(number)
        self._fit_hazard(without_idle_outliers(sample, of_cause), of_cause)

    def _fit(self, sample: Sample, outcome: Survival) -> None:
        self._fit_cause(sample, outcome, 0)
        self.competing_ = {}
        for number, code in enumerate(outcome.causes[1:], 1):
            if outcome.strata[number].any():
                model = self.competing_[code] = clone(self)
                try:
                    model._fit_cause(sample, outcome, number)
                except InputError as error:
                    raise InputError(f"For the competing cause {code!r}: {error}") from error

    def _fit_baseline(self, sample: Sample, outcome: Survival) -> None:
        self.times_ = np.unique(outcome.time)
        self.log_baseline_ = log_baseline(
            outcome, sample.weight, self._log_risk(sample.features), self._efron
        )

    def _cumulative_hazard(self, features: Features) -> np.ndarray:
        log_hazard = self._log_risk(features)[:, None] + self.log_baseline_
        return namespace(log_hazard).exp(log_hazard.clip(max=_MOST_LOG_HAZARD))

    def _curves(self, features: Features) -> np.ndarray:
        return self._curves_after(features, -np.inf)

    def _reader(self, rows: int, start: float | None, steps: Steps) -> Reader:
        # With one cause and no start, a curve's value does not depend on its other steps.
        if len(self.causes_) > 1 or start is not None:
            return super()._reader(rows, start, steps)
        shortened = copy.copy(self)
        shortened.times_, shortened.log_baseline_ = self.times_[steps], self.log_baseline_[steps]
        return shortened._curves

    def _curves_after(self, features: Features, start: float) -> np.ndarray:
        event_hazard = self._cumulative_hazard(features)
        passed = np.searchsorted(self.times_, start, "right")
        xp = namespace(event_hazard)
        competing_models = map(self.competing_.get, self.causes_[1:])
        hazards = xp.stack(
            [
                event_hazard,
                *(
                    model._cumulative_hazard(features) if model else 0 * event_hazard
                    for model in competing_models
                ),
            ]
        )
        if passed:
            hazards = (hazards - hazards[..., passed - 1, None]).clip(0)
        survival = xp.exp(-hazards.sum(0, keepdims=True))
        if len(hazards) == 1:
            return survival
        # The causes share each fall in survival as they share that time's hazard.
        increments, falls = xp.diff(hazards, prepend=0), -xp.diff(survival, prepend=1)
        incidence = (falls * ratio(increments, increments.sum(0))).cumsum(-1)
        return xp.concatenate([survival, (1 - incidence).clip(0)])

    def fit(
        self,
        X: Table | None,
        y: OutcomeLike,
        sample_weight: Column | None = None,
        cluster: Column | Literal[False] | None = None,
    ) -> Self:
        """Fit a hazard for each cause. Rows may be (start, stop] intervals, given with ``entry``.

        Args:
            X: The features, as a DataFrame or a 2-D array.
            y: A censored outcome; see ``surv``.
            sample_weight: Frequency weights, as in ``CurveEstimator.fit``.
            cluster: A label for each row, as in ``CurveEstimator.fit``.

        Returns:
            This estimator, fitted.
        """
        for model in super().fit(X, y, sample_weight, cluster).competing_.values():
            model.encoder_ = self.encoder_
        return self

    def predict(self, X: Table | None) -> np.ndarray:
        """Predict the log relative hazard of the event of interest.

        Args:
            X: The features, with the columns that were fitted.

        Returns:
            A score for each subject, where higher is riskier.
        """
        return self._log_risk(self._features(X)[0])


class CoxPath(ProportionalHazards):
    """The base of ``CoxNet`` and ``CoxNetCV``: a linear Cox model, fitted along a penalty path.

    Attributes:
        coef_: The log hazard ratio of each encoded column, per unit of that column.
        path_: The coefficients along the path, as penalty x column.
        scale_: Each column's standard deviation.
        unsettled_: The columns whose coefficients did not converge.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> model = bs.CoxNet().fit(X, y)
        >>> model.predict_path(X).shape  # subjects x penalties
        (200, 30)
    """

    _reference_level = True
    l1_ratio: float
    unsettled_: tuple[str, ...] = ()

    def _fit_cause(self, sample: Sample, outcome: Survival, number: int) -> None:
        super()._fit_cause(sample, outcome, number)
        if not self.unsettled_:
            return
        fit_name = "The Cox fit"
        if outcome.cause is not None:
            fit_name += f" for the {'competing ' * bool(number)}cause {outcome.causes[number]!r}"
        message = (
            f"{fit_name} did not converge, as when a group has no events and its coefficient is "
            f"infinite: see {listing(self.unsettled_)}. "
        )
        if number:
            message += f"The hazard ratios for {outcome.causes[0]!r} are not affected. "
        warn(
            f"{message}Drop those columns, or merge rare levels. Raise the penalty, as in "
            "CoxNet(0.01, l1_ratio=0), if you need predictions and no standard errors."
        )

    def _start(self, sample: Sample, outcome: Survival, weights: np.ndarray) -> CoxPaths:
        """Set up a path for each training set, which is a row of weights."""
        lasso = number_in(self.l1_ratio, "l1_ratio", 0, 1)
        return CoxPaths(sample.features.values, outcome, weights, lasso, self._efron)

    def _finish(
        self,
        sample: Sample,
        outcome: Survival,
        paths: CoxPaths,
        penalties: Any,
        path: Any,
        coefficients: np.ndarray,
    ) -> None:
        """Store the path and the chosen coefficients, and fit the baseline hazard."""
        labels, values = pd.Index(sample.features.labels, name="feature"), sample.features.values
        if paths.aliased.any():
            warn(
                f"The column(s) {listing(labels[paths.aliased])} are determined by earlier ones, "
                "which take their effect: their own coefficient is 0. Drop them from X."
            )
        # If the fit did not converge, the columns with the largest effects are named as the cause.
        effect_range = np.abs(coefficients) * np.ptp(values, axis=0)
        self.unsettled_ = (
            () if paths.converged else tuple(labels[effect_range >= effect_range.max() / 2])
        )
        self.coef_ = pd.Series(coefficients, labels, name="coef")
        self.path_ = pd.DataFrame(np.array(path), pd.Index(penalties, name="penalty"), labels)
        self.centre_ = np.average(values, axis=0, weights=sample.weight)
        self.scale_ = np.sqrt(
            np.average((values - self.centre_) ** 2, axis=0, weights=sample.weight)
        )
        self._fit_baseline(sample, outcome)

    def _log_risk(self, features: Features) -> np.ndarray:
        return (features.values - self.centre_) @ self.coef_.to_numpy()

    def predict_path(self, X: Table) -> pd.DataFrame:
        """Predict the log relative hazard at each penalty of ``path_``.

        Args:
            X: The features, with the columns that were fitted.

        Returns:
            A table of subjects x penalties.
        """
        features, index = self._features(X)
        values = (features.values - self.centre_) @ self.path_.to_numpy().T
        return pd.DataFrame(values, index, self.path_.index)


class CoxNet(CoxPath):
    """Cox regression with an elastic-net penalty, reached along a warm-started path.

    It minimises the mean negative log partial likelihood plus
    ``penalty * (l1_ratio |b| + (1 - l1_ratio) |b|^2 / 2)``, with b on the standardised scale.

    Args:
        penalty: The strength of the penalty, which is glmnet's lambda. 0 is the plain Cox model.
        l1_ratio: The lasso's share of the penalty: 1 is the lasso and 0 is ridge.
        ties: ``"breslow"`` or ``"efron"``. Under Breslow's rule a weight of 2 is a repeated row.
            Under Efron's, as in R's survival, a row is one of the tied events whatever its weight.
        tail: What lies past the last follow-up: ``None`` for NaN, or ``"flat"`` for no more events.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> list(bs.CoxNet(penalty=0).fit(X, y).summary().columns)
        ['coef', 'se', 'hazard_ratio', 'ci_low', 'ci_high', 'p_value']
    """

    errors_: pd.DataFrame | None = None

    def __init__(
        self,
        penalty: float = 0.01,
        l1_ratio: float = 1.0,
        ties: str = "breslow",
        tail: str | None = None,
    ) -> None:
        self.penalty = penalty
        self.l1_ratio = l1_ratio
        self.ties = ties
        self.tail = tail

    def _fit_hazard(self, sample: Sample, outcome: Survival) -> None:
        penalty = number_in(self.penalty, "penalty", 0, np.inf, "[)")
        paths = self._start(sample, outcome, sample.weight[None])
        penalties = np.array([penalty])
        if 0 < penalty < paths.largest_penalty:
            penalties = np.geomspace(paths.largest_penalty, penalty, _PATH_LENGTH)
        path = list(paths.along(penalties, _PATH_PRECISION))
        path[-1] = paths.polish(path[-1], penalty)
        self._finish(sample, outcome, paths, penalties, path, path[-1])
        self.errors_ = None
        self.robust_ = sample.cluster is not None or bool((sample.weight != 1).any())
        if penalty == 0:
            fitted = (paths.inverse_scale[0] > 0) & ~paths.aliased
            errors = standard_errors(sample, outcome, path[-1], fitted, take(paths.sets, 0))
            unsettled = (
                errors.index.isin(self.unsettled_) | fitted & errors["model"].isna().to_numpy()
            )
            errors.loc[unsettled] = np.nan
            self.errors_, self.unsettled_ = errors, tuple(errors.index[unsettled])

    def summary(
        self, alpha: float = 0.05, *, robust: bool | None = None, small_sample: bool = True
    ) -> pd.DataFrame:
        """Tabulate the hazard ratios, with Wald's limits and tests. This needs ``penalty=0``.

        With competing causes the hazards are cause-specific. A coefficient that did not converge
        has no standard error, limits or p-value.

        Args:
            alpha: One minus the confidence level of the limits.
            robust: Whether to use the sandwich errors. They are the default with clusters, and with
                any weights other than 1, whole numbers included. If the weights are counts of
                subjects, give ``False``.
            small_sample: With clusters, whether to correct the robust errors for their number
                (Mancl and DeRouen, Biometrics 2001), and use Student's distribution on ``df``
                degrees of freedom. A coefficient that rests on one or two clusters then has no
                test. ``False`` gives what R's survival does.

        Returns:
            A row for each encoded column, with ``coef``, ``se``, ``hazard_ratio``, its limits
            ``ci_low`` and ``ci_high``, and ``p_value``. The small-sample correction adds ``df``.
        """
        self._require_fitted()
        if (errors := self.errors_) is None:
            raise InputError(
                "This fit has no standard errors: a penalty biases the coefficients, and files of "
                "earlier versions hold none. Fit CoxNet(0)."
            )
        alpha = number_in(alpha, "alpha", 0, 1, "()")
        kind = choose(
            "robust", self.robust_ if robust is None else robust, {False: "model", True: "robust"}
        )
        corrects = choose("small_sample", small_sample, {False: False, True: True})
        if corrects and kind == "robust" and "corrected" in errors:
            check_clusters_suffice(errors)
            return hazard_ratios(self.coef_, errors["corrected"], alpha, errors["df"])
        table = hazard_ratios(self.coef_, errors[kind], alpha)
        if "df" in errors and "corrected" not in errors:
            table.attrs["df"] = float(errors["df"].max())  # bs.pool reads this.
        return table


class CoxNetCV(CoxPath):
    """``CoxNet`` with its penalty chosen by the cross-validated partial likelihood.

    A fold's score is the log partial likelihood of all the data less that of its training data,
    both at the coefficients that were fitted to the training data.

    Args:
        l1_ratio: The lasso's share of the penalty: 1 is the lasso and 0 is ridge.
        penalties: A list of penalties, or how many to try. They are then spaced evenly on the log
            scale, from the least that leaves no feature down to 1% of it with more features than
            subjects, and to 0.01% otherwise.
        folds: A number of folds, which are balanced on the event, or a fold's label for each row.
        rule: ``"best"`` for the penalty with the least deviance, or ``"1se"`` for the largest
            penalty within one standard error of it.
        ties: ``"breslow"`` or ``"efron"``, as in ``CoxNet``.
        random_state: The seed of the folds.
        tail: What lies past the last follow-up: ``None`` for NaN, or ``"flat"`` for no more events.

    Attributes:
        penalty_: The chosen penalty, which is ``penalty_best_`` or ``penalty_1se_``.
        cv_results_: A row for each penalty, with the summed ``log_likelihood``, the ``deviance``
            per subject and its ``se``, and the number of ``nonzero`` coefficients.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> model = bs.CoxNetCV(penalties=10, folds=3).fit(X, y)
        >>> bool(model.penalty_1se_ >= model.penalty_best_)
        True
    """

    def __init__(
        self,
        l1_ratio: float = 1.0,
        penalties: Any = 100,
        folds: Any = 10,
        rule: str = "best",
        ties: str = "breslow",
        random_state: Seed = 0,
        tail: str | None = None,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.penalties = penalties
        self.folds = folds
        self.rule = rule
        self.ties = ties
        self.random_state = random_state
        self.tail = tail

    def _penalties(self, largest: float, wide: bool) -> np.ndarray:
        """Return the penalties to try, from the largest down."""
        if np.ndim(self.penalties) == 0:
            count = read_count(self.penalties, "penalties", 2)
            return largest * np.geomspace(
                1, _LEAST_PENALTY_IF_WIDE if wide else _LEAST_PENALTY, count
            )
        if not len(self.penalties):
            raise InputError("penalties is empty. Give a count, or at least one penalty.")
        return np.unique(non_negative(self.penalties, "penalties"))[::-1]

    def _folds(self, sample: Sample, outcome: Survival) -> np.ndarray:
        """Return each subject's fold number, having checked that there are enough events."""
        rng = generator(sample.seed)
        if np.ndim(self.folds) == 0:
            require_events(outcome, sample.weight, whole_number(self.folds, "folds", 2))
            return read_folds(self.folds, outcome.event, None, rng, sample.cluster)
        labels = read_folds(self.folds, np.zeros(sample.height), sample.index, rng)[sample.subjects]
        folds = read_folds(labels, outcome.event, None, rng, sample.cluster)
        require_events(outcome, sample.weight, int(folds.max()) + 1)
        return folds

    def _fit_hazard(self, sample: Sample, outcome: Survival) -> None:
        one_se = choose("rule", self.rule, {"best": False, "1se": True})
        folds = self._folds(sample, outcome)
        # The first training set is the whole sample, and each later one leaves out a fold.
        weights = sample.weight * (folds != np.arange(-1, folds.max() + 1)[:, None])
        paths = self._start(sample, outcome, weights)
        penalties = self._penalties(paths.largest_penalty, len(paths.columns) > len(sample))
        whole_sample_sets = take(paths.sets, np.zeros(len(weights), int))
        path, scores = [], []
        with display("auto"), stage("Cross-validating the Cox path"):
            for coefficients in paths.along(penalties, _CV_PATH_PRECISION):
                path.append(coefficients)
                scores.append(
                    (paths.log_likelihood(whole_sample_sets) - paths.log_likelihood(paths.sets))[1:]
                )

        # A saturated model's likelihood is not 1 where events tie.
        event_counts = [RiskTable.count(outcome, weight).exits[0] for weight in weights]
        saturated = np.array([-(d[d > 0] @ np.log(d[d > 0])) for d in event_counts])
        sizes = np.bincount(folds, sample.weight)
        by_fold = 2 * (saturated[0] - saturated[1:] - np.array(scores)) / sizes
        deviance = np.average(by_fold, axis=1, weights=sizes)
        spread = np.average((by_fold - deviance[:, None]) ** 2, axis=1, weights=sizes)
        se = np.sqrt(spread / (len(sizes) - 1))
        best = int(np.argmin(deviance))
        sparsest = int(np.argmax(deviance <= deviance[best] + se[best]))
        chosen = sparsest if one_se else best
        self.penalty_best_, self.penalty_1se_, self.penalty_ = penalties[
            [best, sparsest, chosen]
        ].tolist()
        self.cv_results_ = pd.DataFrame(
            {
                "log_likelihood": np.sum(scores, 1),
                "deviance": deviance,
                "se": se,
                "nonzero": np.count_nonzero(path, axis=1),
            },
            pd.Index(penalties, name="penalty"),
        )
        coefficients = paths.polish(path[chosen], self.penalty_)
        self._finish(sample, outcome, paths, penalties, path, coefficients)
