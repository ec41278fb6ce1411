"""Write the methods paragraph of a report from a result's settings, and list its references.

``report.page`` puts both in the page's Methods section. Each sentence depends on the result's
settings and diagnostics, so the paragraph describes the analysis that was actually run.
"""

from dataclasses import dataclass, field

from bayesstack.errors import listing
from bayesstack.importance.results.diagnostics import doubts
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.learners.ensembles.short_stacking import DEFAULT_NAME
from bayesstack.learners.ensembles.super_learner import SuperLearnerSolver
from bayesstack.text import measure_name

# With more times than this, the paragraph gives their number and range in place of a list.
_MOST_TIMES = 6
# At most this many competing causes are named.
_MOST_CAUSES = 20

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
# The paragraph spells out each library of learners the first time that its short name occurs.
_LIBRARY = (
    "a Super Learner of the mean, linear, additive and interaction models, ridge regression and "
    "boosted trees"
)
_DEFAULT_LIBRARY = (
    "a mixture of linear, additive and interaction models, ridge regression and boosted trees, "
    "weighted by their held-out likelihood"
)
# These phrases end the sentence on how the intervals were made.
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
    """The writer of one result's methods paragraph.

    Attributes:
        result: The result to describe.
        unit: The unit of time, such as ``"days"``, if the user gave one.
        cited: The references in the order of their numbers. ``paragraph`` fills this list.
    """

    result: ImportanceResult
    unit: str | None
    cited: list[str] = field(default_factory=list)

    def _cite(self, name: str) -> str:
        """Return a reference's number in brackets, and add it to ``cited`` on its first use."""
        if _SOURCES[name] not in self.cited:
            self.cited.append(_SOURCES[name])
        return f"[{self.cited.index(_SOURCES[name]) + 1}]"

    def _target(self) -> list[str]:
        """Return the sentences on what was estimated: the measures, times and comparison."""
        settings, table = self.result.settings, self.result.table
        times = [f"{time:g}" for time in table["time"].dropna().unique()]
        when = " and ".join(times) if len(times) < 3 else f"{', '.join(times[:-1])} and {times[-1]}"
        if len(times) > _MOST_TIMES:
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
        sentences = [
            f"Importance was the gain in the best achievable {measures}{when} {source}, taking "
            f"{settings['comparison']}."
        ]
        if "orders" in settings:
            over = f"{settings['orders']} sampled orders" if settings["orders"] else "all orders"
            sentences.append(
                f"Gains were averaged over {over} of the groups {self._cite('shapley')}."
            )
        return sentences

    def _design(self) -> list[str]:
        """Return the sentences on causes, entry, clusters, sampling and missing values."""
        settings = self.result.settings
        sentences = []
        if "cause" in settings:
            sentences.append(
                f"The risk was the cumulative incidence of {settings['cause']!r}, with "
                f"{listing(settings['competing'], _MOST_CAUSES)} as competing."
            )
        if "start" in settings:
            entry = ", allowing for delayed entry" * settings["late_entry"]
            sentences.append(
                f"Risks were for those event-free at time {settings['start']:g}{entry}."
            )
        if "clusters" in settings:
            copied = " of copied rows" * bool(settings.get("copies"))
            sentences.append(
                f"Standard errors allowed for {settings['clusters']:,} clusters{copied}."
            )
        if settings.get("weighted"):
            sentences.append("Subjects had sampling weights.")
        if settings.get("two_phase"):
            sentences.append(
                "The two-phase sample was analysed by augmented inverse probability weighting."
            )
        features = self.result.diagnostics.get("features")
        if features is not None and features["filled_in"].any():
            sentences.append(
                "Missing feature values were filled with the median or the commonest level, and "
                "both feature sets had indicators of missingness."
            )
        return sentences

    def _fitting(self) -> list[str]:
        """Return the sentences on censoring, the learners and cross-fitting."""
        settings = self.result.settings
        sentences = []
        if "nuisance" in settings:
            source = f" {self._cite('stacking')}" if "stacking" in settings["nuisance"] else ""
            sentences.append(
                "Censoring was taken to be independent of the event given the features, and was "
                f"allowed for with doubly robust outcomes, from {settings['nuisance']}{source}."
            )
        if "oracle" in settings:
            sentences.append(f"Predictions came from {settings['oracle']}.")
        if "folds" in settings:
            repeated = f", averaged over {settings['repeats']} assignments" * (
                settings["repeats"] > 1
            )
            sentences.append(f"Fits were cross-fitted in {settings['folds']} folds{repeated}.")
        sample = self.result.diagnostics.get("sample")
        if sample is not None and sample["trained_on"][0] < sample["subjects"][0]:
            sentences.append(f"They used a random {sample['trained_on'][0]:,} of the subjects.")
        return sentences

    def _inference(self) -> list[str]:
        """Return the sentences on the intervals, followed by any on the tests."""
        settings, table = self.result.settings, self.result.table
        mode = settings["inference"]
        level = f"{100 * (1 - settings['alpha']):g}%"
        basis = "influence values"
        if settings.get("bootstrap"):
            basis = f"{settings['bootstrap']:,} bootstrap resamples"
        construction = _ROOT_LIMITS if settings.get("root_limits") else _INTERVALS[mode]
        sentences = [f"The {level} intervals rest on {basis}, {construction}."]
        sentences[0] += doubts(self.result.diagnostics)
        if "achieved" in table and not table["achieved"].equals(table["estimate"]):
            sentences.append("Estimates and upper limits allow for the learners' own error.")
        if "band_low" in table and table["time"].nunique() > 1:
            sentences.append("Bands hold at all of the times at once.")
        if settings.get("clip"):
            sentences.append("Negative values are shown as zero.")
        return sentences + (self._tests() if table["p_value"].notna().any() else [])

    def _tests(self) -> list[str]:
        """Return the sentences on the p-values and their adjustment for multiple testing."""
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
        """Return the whole paragraph, which follows the order of the analysis."""
        settings = self.result.settings
        sentences = [*self._target(), *self._design(), *self._fitting(), *self._inference()]
        if count := settings.get("imputations"):
            sentences.append(f"Results from {count} imputations were pooled {self._cite('rubin')}.")
        version = f" {settings['version']}" if "version" in settings else ""
        sentences.append(f"The analysis used bayesstack{version}.")
        if settings["inference"] == "guarded":
            sentences.append(
                "The guarded intervals and tests are that package's own, and not peer reviewed."
            )
        return (
            " ".join(sentences)
            .replace(SuperLearnerSolver().name, _LIBRARY, 1)
            .replace(SuperLearnerSolver().name, "the same library")
            .replace(DEFAULT_NAME, _DEFAULT_LIBRARY, 1)
            .replace(DEFAULT_NAME, "the same library")
        )
