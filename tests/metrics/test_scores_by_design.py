"""Curves and scores under competing causes, clusters, late entry and (start, stop] rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.tree import SurvivalTree

import bayesstack as bs
from bayesstack import metrics
from bayesstack.core.clusters import Clusters
from bayesstack.learners import Mean
from bayesstack.survival.cox import ProportionalHazards

R = json.loads((Path(__file__).parents[1] / "data/r_designs.json").read_text())
TIMES, CAUSES = np.array(R["times"], float), ["progression", "death"]
FEATURES, Y = bs.datasets.load_mgus2()
X = pd.DataFrame({"age": FEATURES["age"], "male": 1.0 * (FEATURES["sex"] == "M")})
ROW = np.arange(1, len(Y) + 1)
LATE = Y.assign(entry=np.minimum(ROW % 7 * 6, Y["time"] - 1))
FAMILY, WEIGHT = ROW % 200, 1.0 + ROW % 3
HEART = pd.DataFrame(R["heart"]["rows"])
HEART_Y = bs.surv(HEART["stop"], HEART["event"], HEART["start"])


def inflation(labels, weight):
    """Our allowance for few clusters, which R does not make."""
    return float(Clusters.from_labels(labels, weight).inflation)


def small_cohort(seed, n=40):
    rng = np.random.default_rng(seed)
    time, status = rng.integers(1, 9, n), rng.integers(0, 4, n)
    time[:2], status[:2] = (1, 9), (1, 0)
    return rng, time, status, bs.surv(time, status, event_value=1, competing=[2, 3], censored=0)


class FirstColumn(ProportionalHazards):
    """A Cox model with one fixed coefficient, which compiles nothing."""

    ties = "breslow"

    def _log_risk(self, features):
        return 0.06 * features.values[:, 0]

    def _fit_hazard(self, sample, outcome):
        self._fit_baseline(sample, outcome)


@pytest.fixture(scope="module")
def cox():
    return bs.CoxNet(0).fit(X, Y)


@pytest.mark.parametrize("name", ["tied", "late"])
@pytest.mark.parametrize(
    "model", [bs.KaplanMeier(), bs.GlobalStacking(Mean()), bs.LocalStacking(Mean())], ids=repr
)
def test_incidence_with_no_features_is_aalen_johansen(x64, model, name):
    model.fit(np.zeros((len(Y), 1)), LATE if name == "late" else Y)
    found = [model.predict_survival_function([[0]], TIMES)]
    found += [model.predict_cumulative_incidence([[0]], TIMES, cause) for cause in CAUSES]
    np.testing.assert_allclose(np.vstack(found).T, R[name]["state"], atol=1e-8, rtol=0)
    np.testing.assert_allclose(np.sum(found, 0), 1, atol=1e-12, rtol=0)


def life(*arguments):
    table = bs.KaplanMeier().fit(None, *arguments).summary().reindex(TIMES, method="ffill")
    return lambda own, other: table[[own, *(f"{other}_{cause}" for cause in CAUSES)]]


def test_the_life_table_equals_r():
    table = life(Y)
    np.testing.assert_allclose(table("survival", "incidence"), R["tied"]["state"], atol=1e-10)
    for ours, theirs in {"se": "se", "ci_low": "low", "ci_high": "high"}.items():
        np.testing.assert_allclose(table(ours, ours), R["tied"][theirs], atol=1e-10)
    robust = life(LATE, WEIGHT, FAMILY)("se", "se") / inflation(FAMILY, WEIGHT) ** 0.5
    np.testing.assert_allclose(robust, R["clustered"]["se"], atol=1e-10)


def test_robust_errors_are_saved(tmp_path):
    model = bs.KaplanMeier().fit(None, LATE, cluster=FAMILY)
    bs.save(model, tmp_path / "model.nc")
    pd.testing.assert_frame_equal(bs.load(tmp_path / "model.nc").summary(), model.summary())


@pytest.mark.parametrize("k", range(2))
def test_scores_by_cause_equal_risk_regression(k):
    score = (X["age"] - 75) / 12 if k else FEATURES["mspike"].fillna(1) - 3.5
    risk, r = expit(np.add.outer(score.to_numpy(), np.log(TIMES / 100))), R["scores"][k]
    for name, function in {"auc": metrics.auc, "brier": metrics.brier_score}.items():
        found = function(Y, risk, TIMES, cause=CAUSES[k])
        np.testing.assert_allclose(found.estimate, r[name], atol=1e-10)
        np.testing.assert_allclose(found.se, r[f"{name}_se"], rtol=2e-3)


def test_log_rank_tests_equal_r():
    for cause, expected in zip(CAUSES, R["logrank"], strict=True):
        test = metrics.logrank(Y, X["male"], cause=cause)
        assert test.statistic == pytest.approx(expected)
        assert test.method == f"cause-specific log-rank ({cause})"
    groups = X["age"] // 15 % 3
    test = metrics.logrank(LATE, groups, cause="death", cluster=FAMILY, sample_weight=WEIGHT)
    assert test.statistic * inflation(FAMILY, WEIGHT) == pytest.approx(R["robust_logrank"])


def test_cause_specific_cox_incidence_equals_r(cox):
    for cause, exact, csc in zip(CAUSES, R["multi_state"], R["csc"], strict=True):
        found = cox.predict_cumulative_incidence(X[:5], TIMES, cause)
        np.testing.assert_allclose(found, exact, atol=1e-6)
        # CSC multiplies each hazard by S(t-), so where times tie its states add to more than 1.
        times = np.append(0, cox.times_[cox.times_ <= TIMES[-1]])
        free = cox.predict_survival_function(X[:5], times).to_numpy()
        jumps = np.diff(cox.predict_cumulative_incidence(X[:5], times, cause))
        hazards = jumps * np.diff(np.log(free)) / np.minimum(np.diff(free), -1e-300)
        as_csc = (free[:, :-1] * hazards).cumsum(1)[:, times.searchsorted(TIMES, "right") - 2]
        np.testing.assert_allclose(as_csc, csc, atol=1e-6)


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_cox_on_start_stop_rows_equals_r(ties):
    features = HEART[["age", "year", "surgery", "transplant"]]
    model = bs.CoxNet(0, ties=ties).fit(features, HEART_Y, cluster=HEART["id"])
    np.testing.assert_allclose(model.coef_, R["heart"]["cox"][ties], atol=1e-7)


def test_start_stop_rows_are_scored_only_where_that_is_right():
    risk, who = HEART["age"] + 5 * HEART["transplant"], HEART["id"]
    found = metrics.concordance(HEART_Y, risk, method="harrell", cluster=who)
    se = found.se / inflation(who, np.ones(len(who))) ** 0.5
    assert [found.estimate, se] == pytest.approx(R["heart"]["harrell"])
    assert metrics.logrank(HEART_Y, HEART["surgery"], cluster=who).table["subjects"].sum() == 103
    table = bs.KaplanMeier().fit(None, HEART_Y, cluster=who).summary()
    assert table[["events", "censored"]].sum().tolist() == [75, 28]
    causes = HEART["event"] * (1 + who % 2)
    rivals = bs.surv(HEART["stop"], causes, HEART["start"], 1, 2, 0)
    for refused in (
        lambda: metrics.calibration(HEART_Y, expit(-risk / 20), 100, cluster=who),
        lambda: metrics.concordance_null(HEART_Y, risk, method="harrell", cluster=who),
        lambda: metrics.concordance(rivals, risk, method="harrell", cluster=who),
    ):
        with pytest.raises(bs.InputError, match=r"\(start, stop\] intervals"):
            refused()


@given(st.integers(0, 10**6), st.sampled_from(["uno", "harrell"]), st.integers(1, 3))
def test_concordance_by_cause_equals_the_sum_over_pairs(seed, method, cause):
    rng, time, status, y = small_cohort(seed, 60)
    risk, weight = rng.integers(1, 8, (2, 60))
    censored = [(weight @ ((time == t) & (status == 0))) for t in range(9)]
    exposed = [weight @ ((time > t) | (time == t) & (status == 0)) for t in range(9)]
    before = np.cumprod(1 - np.divide(censored, exposed))[time - 1] ** (method == "uno")
    case = weight * (status == cause) * (time <= 6) / before
    later = (time[:, None] < time) | (time[:, None] == time) & (status != cause)
    earlier = (time[:, None] > time) & (status > 0) & (status != cause)
    pairs = np.outer(case, weight) * (later / before[:, None] + earlier / before)
    expected = (pairs * (np.sign(risk[:, None] - risk) + 1) / 2).sum() / pairs.sum()
    found = metrics.concordance(y, risk, 6, method, sample_weight=weight, cause=cause)
    assert found.estimate == pytest.approx(expected)


@pytest.mark.parametrize("score", [metrics.brier_score, metrics.auc, metrics.concordance])
def test_influence_values_by_cause_are_derivatives_in_the_weights(score):
    rng, *_, y = small_cohort(0)
    values = rng.uniform(size=40)
    options = {"cause": 2} | ({} if score is metrics.concordance else {"is_risk": True})
    found = score(y, values, 5, **options)
    nudged = [score(y, values, 5, sample_weight=1 + 1e-6 * row, **options) for row in np.eye(40)]
    slopes = (np.array([s.estimate for s in nudged]) - found.estimate) / 1e-6
    np.testing.assert_allclose(found.influence, slopes, atol=1e-6)


@pytest.mark.parametrize("cause", CAUSES)
def test_an_incidence_is_read_either_way_round(cox, cause):
    risk = cox.predict_cumulative_incidence(X, TIMES, cause)
    expected = metrics.brier_score(Y, risk, 120, cause=cause, is_risk=True).estimate
    table = metrics.calibration(Y, risk, 120, cause=cause, is_risk=True)
    assert table.columns.name == "incidence"
    lowest = bs.KaplanMeier().fit(None, Y[risk[120] <= risk[120].quantile(0.2)]).summary()
    columns = [f"{name}_{cause}" for name in ("incidence", "ci_low", "ci_high")]
    np.testing.assert_allclose(table.iloc[0, 2:], lowest.loc[:120, columns].iloc[-1])
    forms = [risk, risk[120], risk[120].to_numpy()]
    for form in [*forms, *(1 - f for f in forms), cox.predict_cumulative_incidence(X, TIMES)]:
        assert metrics.brier_score(Y, form, 120, cause=cause).estimate == pytest.approx(expected)
        found = metrics.calibration(Y, form, 120, cause=cause)
        np.testing.assert_allclose(found, table, atol=1e-12)
    whole = metrics.integrated_brier_score(Y, risk, cause=cause).estimate
    flipped = metrics.integrated_brier_score(Y, 1 - risk.to_numpy(), TIMES, cause=cause)
    assert flipped.estimate == pytest.approx(whole)


@pytest.mark.parametrize("time", TIMES)
def test_curves_of_something_else_are_refused(cox, time):
    survival = cox.predict_survival_function(X, TIMES)
    death = cox.predict_cumulative_incidence(X, TIMES, "death")
    for curves in (survival, 1 - survival, death):
        for score in (metrics.brier_score, metrics.calibration, metrics.auc):
            with pytest.raises(bs.InputError, match=r"all causes|cause='death'"):
                score(Y, curves, time)
        for values, at in ((curves.to_numpy(), TIMES), (curves[time].to_numpy(), time)):
            with pytest.raises(bs.InputError, match="one cause's incidence"):
                metrics.brier_score(Y, values, at)


def test_a_cohort_copied_six_times_has_the_errors_of_the_original(cox):
    rows = np.repeat(np.arange(600), 6)
    copied_X, copied_y = (part.iloc[rows].reset_index(drop=True) for part in (X, Y))

    def errors(X, y, cluster):
        risk = cox.predict_cumulative_incidence(X, TIMES, "death")
        options = {"cause": "death", "cluster": cluster}
        scores = (metrics.auc, metrics.brier_score, metrics.integrated_brier_score)
        found = [score(y, risk, **options).se for score in scores]
        found += [
            metrics.concordance(y, X["age"], 200, m, **options).se for m in ("uno", "harrell")
        ]
        table = metrics.calibration(y, risk, 120, 1, **options)
        found += [table["ci_high"] - table["ci_low"]]
        found += [metrics.logrank(y, X["male"], **options).statistic ** 0.5]
        found += [life(y, None, cluster)("se", "se").to_numpy().ravel()]
        compared = bs.compare_models({"cox": FirstColumn()}, X, y, **options)
        shuffled = bs.permutation_importance(
            cox, X, y, score="auc", times=120, groups=["age"], repeats=20, **options
        ).table
        return np.hstack([*found, compared["se"]]), shuffled["se"].mean()

    (original, shuffled), (copied, shuffled_copies) = (
        errors(X[:600], Y[:600], None),
        errors(copied_X, copied_y, rows),
    )
    np.testing.assert_allclose(copied, original, rtol=0.05)
    assert shuffled_copies == pytest.approx(shuffled, rel=0.15)


def test_copies_are_clusters_by_default():
    features, y = bs.datasets.make_lognormal(150)
    rows = np.repeat(np.arange(150), 6)
    features, y = (part.iloc[rows].reset_index(drop=True) for part in (features, y))
    tree = {"tree": SurvivalTree(min_samples_leaf=3)}
    honest, leaking = (
        bs.compare_models(tree, features, y, scores="harrell", cluster=cluster)["estimate"].item()
        for cluster in (None, False)
    )
    assert honest < 0.65 < 0.85 < leaking
    features = -features  # a high x1 protects
    model = FirstColumn().fit(features, y)
    result = bs.permutation_importance(model, features, y, groups=["x1"])
    assert "900 rows in 150 clusters. Rows that are copies" in " ".join(str(result).split())
    plain = bs.permutation_importance(model, features, y, groups=["x1"], cluster=False)
    assert result.table["se"].item() > 1.8 * plain.table["se"].item()
    with pytest.raises(bs.InputError, match="folds divide"):
        bs.compare_models(tree, features, y, folds=np.arange(900) % 5)
    with pytest.raises(bs.InputError, match="takes no cluster"):
        bs.permutation_importance(model, features, y, score=bs.CoxNet.score, cluster=rows)


def test_clusters_reach_the_compared_models():
    seen = []

    class Recording(bs.KaplanMeier):
        def _fit(self, sample, outcome):
            seen.append(np.unique(sample.cluster, return_counts=True)[1])
            super()._fit(sample, outcome)

    models = {
        "plain": Recording(),
        "piped": make_pipeline(StandardScaler(), Recording()),
        "searched": GridSearchCV(Recording(), {}, cv=2, scoring=metrics.scorer()),
    }
    bs.compare_models(models, X, Y, folds=2, cluster=(ROW - 1) // 4)
    assert len(seen) == 10
    assert set(np.concatenate(seen)) == {4}


def test_the_null_concordance_exchanges_whole_clusters():
    y, age = Y[:150], X["age"][:150].to_numpy()
    rows, options = np.repeat(np.arange(150), 6), {"cause": "death", "permutations": 30}
    original = metrics.concordance_null(y, age, **options)
    copied = metrics.concordance_null(y.iloc[rows], age[rows], cluster=rows, **options)
    np.testing.assert_allclose(copied.null, original.null)
    with pytest.raises(bs.InputError, match="clusters of equal size"):
        metrics.concordance_null(y, age, cluster=np.arange(150) ** 0.5 // 1)


def test_models_are_scored_by_cause(cox):
    for cause in CAUSES:
        lost = cox.predict_cumulative_incidence(X, None, cause).iloc[:, :-1] @ np.diff(cox.times_)
        expected = metrics.concordance(Y, lost, method="harrell", cause=cause).estimate
        assert cox.score(X, Y, cause=cause) == pytest.approx(expected)
        assert metrics.scorer("harrell", cause=cause)(cox, X, Y) == pytest.approx(expected)
        brier = metrics.brier_score(Y, cox.predict_cumulative_incidence(X, TIMES), cause=cause)
        found = metrics.scorer("brier", TIMES, cause=cause)(cox, X, Y)
        assert found == pytest.approx(-brier.estimate.mean())
    assert cox.score(X, Y) == cox.score(X, Y, cause="progression")
    result = bs.permutation_importance(cox, X, Y, score="auc", times=120, cause="death", repeats=2)
    assert "incidence of 'death'" in str(result)
    assert result.table.set_index("group").loc["age", "ci_low"] > 0.15
    with pytest.raises(bs.InputError, match="y has no competing cause"):
        cox.score(X, Y[["time", "event"]])
    with pytest.raises(bs.InputError, match="cause is 'relapse'"):
        cox.score(X, Y, cause="relapse")


def test_models_are_compared_by_cause():
    models = {
        "none": bs.KaplanMeier(),
        "cox": FirstColumn(),
        "hit": bs.DeepHit((8,), 0.02, max_steps=60),
    }
    folds, names = ROW % 2, ["auc", "brier"]
    table = bs.compare_models(models, X, Y, scores=names, times=120, folds=folds, cause="death")
    assert set(table["cause"]) == {"death"}
    found = table.set_index(["score", "model"])["estimate"]
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(2)]
    scoring = metrics.scorer("auc", 120, cause="death")
    expected = cross_val_score(models["cox"], X, Y, cv=splits, scoring=scoring).mean()
    assert found["auc", "cox"] == pytest.approx(expected)
    assert found["auc", "hit"] > 0.72
    assert found["brier", "hit"] < found["brier", "none"] - 0.03
    with pytest.raises(bs.InputError, match=r"competing causes.*'tree' \(SurvivalTree\)"):
        bs.compare_models({"tree": SurvivalTree()}, X, Y)
    fitted = SurvivalTree(max_depth=1).fit(X, bs.surv(Y["time"].to_numpy(), Y["event"]))
    with pytest.raises(bs.InputError, match="SurvivalTree predicts no incidence"):
        bs.permutation_importance(fitted, X, Y)
