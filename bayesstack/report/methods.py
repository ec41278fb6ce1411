"""A methods paragraph that is true to a result's settings, and the works that it cites."""

from dataclasses import dataclass, field

from bayesstack.errors import listing
from bayesstack.importance.results.diagnostics import doubts
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.learners.ensembles.short_stacking import DEFAULT_NAME
from bayesstack.learners.ensembles.super_learner import SuperLearnerSolver
from bayesstack.text import measure_name

_SOURCES = {
    "survival": "Wolock, Gilbert, Simon and Carone. Assessing variable importance in survival "
    "analysis using machine learning. Biometrika, 2025.",
    "stacking": "Wolock, Gilbert, Simon and Carone. A framework for leveraging machine learning "
    "tools to estimate personalized survival curves. Journal of Computational and Graphical "
    "Statistics, 2024.",
    "uncensored": "Williamson, Gilbert, Simon and Carone. A general framework for inference on "
    "algorithm-agnostic variable importance. Journal of the American Statistical Association, "
    "2023.",
    "shapley": "Williamson and Feng. Efficient nonparametric statistical inference on population "
    "feature importance using Shapley values. International Conference on Machine Learning, 2020.",
    "covariance": "Shah and Peters. The hardness of conditional independence testing and the "
    "generalised covariance measure. Annals of Statistics, 2020.",
    "fwer": "Westfall and Young. Resampling-Based Multiple Testing. Wiley, 1993.",
    "holm": "Holm. A simple sequentially rejective multiple test procedure. Scandinavian Journal "
    "of Statistics, 1979.",
    "fdr": "Benjamini and Hochberg. Controlling the false discovery rate. Journal of the Royal "
    "Statistical Society B, 1995.",
    "rubin": "Rubin. Multiple Imputation for Nonresponse in Surveys. Wiley, 1987.",
}
_LIBRARY = (
    "a Super Learner of the mean, linear, additive and interaction models, ridge regression and "
    "boosted trees"
)
_DEFAULT_LIBRARY = (
    "a mixture of linear, additive and interaction models, ridge regression and boosted trees, "
    "weighted by their held-out likelihood"
)
_ROOT_LIMITS = "with every subject scoring both feature sets, and were set on the square-root scale"
_INTERVALS = {
    "guarded": "with every subject scoring both feature sets, and a guard against their collapse "
    "at zero importance",
    "split": "with the two feature sets scored on different halves of the folds",
    "paired": "with every subject scoring both feature sets, which makes them too narrow near "
    "zero importance",
    "permutation": "with the fitted model held fixed",
}


@dataclass
class Methods:
    """Writes the paragraph. ``cited`` then has its sources, in the order of their numbers."""

    result: ImportanceResult
    unit: str | None
    cited: list[str] = field(default_factory=list)

    def _cite(self, name: str) -> str:
        if _SOURCES[name] not in self.cited:
            self.cited.append(_SOURCES[name])
        return f"[{self.cited.index(_SOURCES[name]) + 1}]"

    def _target(self) -> list[str]:
        settings, table = self.result.settings, self.result.table
        times = [f"{time:g}" for time in table["time"].dropna().unique()]
        when = " and ".join(times) if len(times) < 3 else f"{', '.join(times[:-1])} and {times[-1]}"
        if len(times) > 6:
            when = f"{len(times)} times from {table['time'].min():g} to {table['time'].max():g}"
        when = (
            f" at {when} {self.unit}" if self.unit else f" at {'time ' * (len(times) == 1)}{when}"
        ) * bool(times)
        measures = " and ".join(map(measure_name, table["measure"].unique()))
        if settings["inference"] == "permutation":
            return [
                f"We measured how much a fitted model's {measures}{when} worsened when each group "
                f"of features was shuffled, {settings['repeats']} times."
            ]
        source = self._cite("survival" if times else "uncensored")
        if settings["comparison"] == "given predictions":
            return [
                f"We compared two sets of held-out predictions by their {measures}{when} {source}."
            ]
        found = [
            f"Importance was the gain in the best achievable {measures}{when} {source}, taking "
            f"{settings['comparison']}."
        ]
        if "orders" in settings:
            over = f"{settings['orders']} sampled orders" if settings["orders"] else "all orders"
            found.append(f"Gains were averaged over {over} of the groups {self._cite('shapley')}.")
        return found

    def _design(self) -> list[str]:
        settings, found = self.result.settings, []
        if "cause" in settings:
            found.append(
                f"The risk was the cumulative incidence of {settings['cause']!r}, with "
                f"{listing(settings['competing'], 20)} as competing."
            )
        if "start" in settings:
            entry = ", allowing for delayed entry" * settings["late_entry"]
            found.append(f"Risks were for those event-free at time {settings['start']:g}{entry}.")
        if "clusters" in settings:
            copied = " of copied rows" * bool(settings.get("copies"))
            found.append(f"Standard errors allowed for {settings['clusters']:,} clusters{copied}.")
        if settings.get("weighted"):
            found.append("Subjects had sampling weights.")
        if settings.get("two_phase"):
            found.append(
                "The two-phase sample was analysed by augmented inverse probability weighting."
            )
        features = self.result.diagnostics.get("features")
        if features is not None and features["filled_in"].any():
            found.append(
                "Missing feature values were filled with the median or the commonest level, and "
                "both feature sets had indicators of missingness."
            )
        return found

    def _fitting(self) -> list[str]:
        settings, found = self.result.settings, []
        if "nuisance" in settings:
            source = f" {self._cite('stacking')}" if "stacking" in settings["nuisance"] else ""
            found.append(
                "Censoring was taken to be independent of the event given the features, and was "
                f"allowed for with doubly robust outcomes, from {settings['nuisance']}{source}."
            )
        if "oracle" in settings:
            found.append(f"Predictions came from {settings['oracle']}.")
        if "folds" in settings:
            repeated = f", averaged over {settings['repeats']} assignments" * (
                settings["repeats"] > 1
            )
            found.append(f"Fits were cross-fitted in {settings['folds']} folds{repeated}.")
        sample = self.result.diagnostics.get("sample")
        if sample is not None and sample["trained_on"][0] < sample["subjects"][0]:
            found.append(f"They used a random {sample['trained_on'][0]:,} of the subjects.")
        return found

    def _inference(self) -> list[str]:
        settings, table = self.result.settings, self.result.table
        mode, level = settings["inference"], f"{100 * (1 - settings['alpha']):g}%"
        basis = "influence values"
        if settings.get("bootstrap"):
            basis = f"{settings['bootstrap']:,} bootstrap resamples"
        how = _ROOT_LIMITS if settings.get("root_limits") else _INTERVALS[mode]
        found = [f"The {level} intervals rest on {basis}, {how}."]
        found[0] += doubts(self.result.diagnostics)
        if "achieved" in table and not table["achieved"].equals(table["estimate"]):
            found.append("Estimates and upper limits allow for the learners' own error.")
        if "band_low" in table and table["time"].nunique() > 1:
            found.append("Bands hold at all of the times at once.")
        if settings.get("clip"):
            found.append("Negative values are shown as zero.")
        return found + (self._tests() if table["p_value"].notna().any() else [])

    def _tests(self) -> list[str]:
        tests = self.result.diagnostics.get("tests")
        covariance = tests is not None and (tests["test"] == "covariance").any()
        test = "a one-sided test of the gain"
        if covariance and tests is not None:
            others = f" or, where the diagnostics say so, from {test}" * (
                tests["test"].nunique() > 1
            )
            test = (
                f"a covariance test of no effect on the outcome {self._cite('covariance')}{others}"
            )
        if self.result.settings.get("correction") == "fdr":
            rate = f"the false discovery rate {self._cite('fdr')}"
        else:
            rate = f"the family-wise error rate {self._cite('fwer' if covariance else 'holm')}"
        return [f"P-values are from {test}. Adjusted ones control {rate} among the groups."]

    def paragraph(self) -> str:
        """Everything, in the order in which it was done."""
        settings = self.result.settings
        found = [*self._target(), *self._design(), *self._fitting(), *self._inference()]
        if count := settings.get("imputations"):
            found.append(f"Results from {count} imputations were pooled {self._cite('rubin')}.")
        version = f" {settings['version']}" if "version" in settings else ""
        found.append(f"The analysis used bayesstack{version}.")
        if settings["inference"] == "guarded":
            found.append(
                "The guarded intervals and tests are that package's own, and not peer reviewed."
            )
        return (
            " ".join(found)
            .replace(SuperLearnerSolver().name, _LIBRARY, 1)
            .replace(SuperLearnerSolver().name, "the same library")
            .replace(DEFAULT_NAME, _DEFAULT_LIBRARY, 1)
            .replace(DEFAULT_NAME, "the same library")
        )
