"""Ordinary mistakes and settings that must give the right answer, a warning or a refusal."""

import threading
import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv import metrics as peer
from sksurv.svm import FastSurvivalSVM
from threadpoolctl import threadpool_info

import bayesstack as bs
from bayesstack import metrics
from bayesstack.compute import runtime
from bayesstack.learners import Interactions, Linear, Mean, SuperLearner
from bayesstack.learners.outside import fit_weighted

COHORT = bs.datasets.make_lognormal(500)
X, Y = COHORT.X, bs.surv(*COHORT.y.to_numpy(float).T)
TIMES = [0.3, 0.8, 1.5]
CURVES = COHORT.true_survival(X, TIMES)
WEIGHT = 1.0 + np.arange(500) % 3
HALVES = [(np.arange(250), np.arange(250, 500)), (np.arange(250, 500), np.arange(250))]


def test_survival_is_refused_where_a_risk_is_needed():
    for given_as, times in ((CURVES, None), (CURVES.to_numpy(), TIMES), (CURVES[0.8], 0.8)):
        with pytest.raises(bs.InputError, match="looks like survival"):
            metrics.auc(Y, given_as, times)
    with pytest.raises(bs.InputError, match="looks like survival"):
        metrics.concordance(Y, CURVES[0.8])
    right = metrics.auc(Y, 1 - CURVES).estimate
    np.testing.assert_allclose(metrics.auc(Y, CURVES, is_risk=True).estimate, 1 - right)


def test_rising_risks_get_the_brier_score_of_their_survival():
    expected = peer.brier_score(Y, Y, CURVES, TIMES)[1]
    np.testing.assert_allclose(metrics.brier_score(Y, 1 - CURVES).estimate, expected)
    assert metrics.brier_score(Y, 1 - CURVES, 0.8).estimate == pytest.approx(expected[1])
    np.testing.assert_allclose(*(metrics.calibration(Y, c, 0.8) for c in (CURVES, 1 - CURVES)))
    for score in (metrics.brier_score, metrics.calibration):
        with pytest.raises(bs.InputError, match="looks like a risk"):
            score(Y, 1 - CURVES[0.8], 0.8)


@given(st.integers(0, 10**6), st.floats(0, 1))
def test_poor_survival_predictions_are_still_scored(seed, level):
    values = level * np.random.default_rng(seed).uniform(size=500)
    expected = peer.brier_score(Y, Y, values, [0.8])[1].item()
    assert metrics.brier_score(Y, values, 0.8).estimate == pytest.approx(expected)


def test_a_wrapped_svm_of_times_is_scored_the_right_way_round():
    svm = FastSurvivalSVM(rank_ratio=0, fit_intercept=True, random_state=0)
    wrapped = peer.as_concordance_index_ipcw_scorer(make_pipeline(StandardScaler(), svm))
    expected = peer.concordance_index_censored(Y["event"], Y["time"], -wrapped.fit(X, Y).predict(X))
    assert metrics.scorer("harrell")(wrapped, X, Y) == pytest.approx(expected[0])
    table = bs.compare_models({"svm": wrapped}, X, Y, folds=2)
    assert table["estimate"][0] > 0.6
    assert np.isnan(table["estimate"][1])


@pytest.mark.parametrize("piped", [False, True])
def test_scikit_survivals_brier_scorer_takes_our_models(piped):
    model = make_pipeline(StandardScaler(), bs.CoxNet(0)) if piped else bs.CoxNet(0)
    wrapped = peer.as_integrated_brier_score_scorer(bs.StepFunctions(model), TIMES).fit(X, Y)
    ours = metrics.scorer("integrated_brier", TIMES)
    assert wrapped.score(X, Y) == pytest.approx(ours(model.fit(X, Y), X, Y))
    assert ours(wrapped, X, Y) == ours(model, X, Y)
    assert isinstance(model.predict_survival_function(X), pd.DataFrame)


def test_routed_weights_reach_the_scorer():
    scoring = metrics.scorer("brier", 0.8)
    with sklearn.config_context(enable_metadata_routing=True):
        model = bs.KaplanMeier().set_fit_request(sample_weight=True)
        routed = {"cv": HALVES, "params": {"sample_weight": WEIGHT}}
        found = cross_val_score(model, X, Y, scoring=scoring, **routed)
        unweighted = scoring.set_score_request(sample_weight=False)
        assert (cross_val_score(model, X, Y, scoring=unweighted, **routed) != found).all()
    for score, (train, test) in zip(found, HALVES, strict=True):
        fitted = bs.KaplanMeier().fit(None, Y[train], WEIGHT[train])
        repeated = np.repeat(test, WEIGHT[test].astype(int))
        assert score == pytest.approx(scoring(fitted, X.iloc[repeated], Y[repeated]))


def test_a_weight_is_a_repeated_row_for_breslow_and_one_tied_event_for_efron():
    y = bs.surv(np.ceil(3 * Y["time"]), Y["event"])
    x, time, event = X.to_numpy(), y["time"], y["event"]

    def score(coefficients, weight, shares):
        mass, total = weight * np.exp(x @ coefficients), (weight * event) @ x
        for t in np.unique(time[event]):
            tied = event & (time == t)
            parts = shares(weight[tied])
            risk = mass * ((time >= t) - parts[:, None] * tied)
            total -= weight[tied].sum() * (risk @ x / risk.sum(1, keepdims=True)).mean(0)
        return total

    rules = {
        "breslow": lambda w: np.zeros(int(w.sum())),
        "efron": lambda w: np.arange(len(w)) / len(w),
    }
    for ties, shares in rules.items():
        fitted = bs.CoxNet(0, ties=ties).fit(X, y, WEIGHT).coef_.to_numpy()
        np.testing.assert_allclose(score(fitted, WEIGHT, shares), 0, atol=1e-6)


@pytest.mark.parametrize("case", ["spread", "one", "late"])
def test_too_few_effective_subjects_are_refused_everywhere(gbsg, case):
    features, y = gbsg
    spread, one = (
        np.exp(3 * np.random.default_rng(0).normal(size=686)),
        np.append(1e6, np.ones(685)),
    )
    weight, time = {"spread": (spread, 1000), "one": (one, 1000), "late": (None, 2600)}[case]
    size = {"spread": "8.5", "one": "1.0", "late": "2.0"}[case]
    risk, model, asked = features["nodes"], bs.KaplanMeier().fit(None, y), {"sample_weight": weight}
    at = asked | {"times": [time]}
    calls = [
        lambda: bs.vim(features, y, **at),
        lambda: bs.vim_from_predictions(y, risk, risk, measure="auc", folds=y.index % 2, **at),
        lambda: metrics.auc(y, risk, **at),
        lambda: metrics.brier_score(y, 0 * risk, **at),
        lambda: bs.compare_models({"none": model}, features, y, scores="auc", **at),
        lambda: bs.permutation_importance(model, features, y, score="auc", **at),
    ]
    if weight is not None:
        calls += [
            lambda: bs.vim(features, y["time"], measure="mse", **asked),
            lambda: metrics.concordance(y, risk, **asked),
            lambda: metrics.logrank(y, features["hormon"], **asked),
            lambda: metrics.calibration(y, 0 * risk, 1000, **asked),
        ]
    for call in calls:
        with pytest.raises(bs.InputError, match=f"effective size of {size}"):
            call()


def test_a_small_cohort_is_not_refused_for_its_size():
    assert metrics.auc(bs.surv([1, 2, 3, 4], [1, 1, 0, 1]), [4, 3, 2, 1], 3).estimate == 1


def test_an_interval_below_zero_is_not_called_noise():
    y, noise = np.random.default_rng(0).normal(size=(2, 200))
    asked = {"measure": "mse", "folds": np.arange(200) % 2}
    with pytest.warns(bs.AnalysisWarning, match="wholly below zero"):
        result = bs.vim_from_predictions(y, 2 * noise, 0 * noise, inference="paired", **asked)
    assert "noise around zero" not in " ".join(str(result).split())
    backwards = bs.CoxNet(0).fit(-X, Y)
    with pytest.warns(bs.AnalysisWarning, match="wholly below zero"):
        result = bs.permutation_importance(backwards, X, Y, groups=["x1"], repeats=3)
    assert "clearly better without 'x1'" in " ".join(str(result).split())


def test_cox_names_a_column_that_others_determine():
    plain = X.assign(x6=0.0)
    expected = bs.CoxNet(0).fit(plain, Y).coef_
    for column in (X["x1"], 3 - X["x1"] + 2 * X["x2"]):
        with pytest.warns(bs.AnalysisWarning, match="'x6' are determined by earlier ones"):
            found = bs.CoxNet(0).fit(X.assign(x6=column), Y).coef_
        np.testing.assert_allclose(found, expected, atol=1e-8)
    with pytest.warns(bs.AnalysisWarning, match=r"infinite: see 'x6'\."):
        bs.CoxNet(0).fit(X.assign(x6=1.0 * (~Y["event"] & (X["x6"] > 1))), Y)


def test_the_plain_glm_names_the_columns_that_separate():
    glm = Linear(penalty=0)
    with pytest.warns(bs.AnalysisWarning, match=r"\(s\) 'x2' separate"):
        glm.fit(X, X["x2"] > 0)
    with pytest.warns(bs.AnalysisWarning, match=r"\(s\) 'x1', 'x3' separate"):
        glm.fit(X, X["x1"] > X["x3"])
    spared = X.assign(x6=1.0 * (~Y["event"] & (X["x6"] > 1)))
    with pytest.warns(bs.AnalysisWarning, match=r"\(s\) 'x6' separate"):
        glm.fit(spared, Y["event"])
    with pytest.warns(bs.AnalysisWarning, match=r"\(s\) 'x6' separate"):
        bs.LocalStacking(glm).fit(spared, Y)
    with warnings.catch_warnings(action="error"):
        glm.fit(X, Y["event"])
        bs.LocalStacking(glm).fit(X, Y)


def test_a_screened_ridge_has_the_cv_loss_of_refitting():
    rng, folds = np.random.default_rng(1), np.arange(500) % 5
    x, y, learner = rng.normal(size=(500, 50)), rng.normal(size=500), Interactions(penalty=50)
    summary = SuperLearner([Mean(), learner], folds).fit(x, y).summary_
    errors = [
        np.mean((learner.fit(x, y, folds != k).predict(x) - y)[folds == k] ** 2) for k in range(5)
    ]
    assert summary["cv_loss"][1] == pytest.approx(np.mean(errors), rel=0.03)
    assert summary["weight"][1] < 0.15


def test_learners_meet_scikit_learns_scorers():
    fitted = Linear(penalty=0).fit(X, Y["event"])
    whole = [(np.arange(500), np.arange(500))]
    for scoring, measure in (("roc_auc", roc_auc_score), (None, r2_score)):
        found = cross_val_score(fitted, X, Y["event"], cv=whole, scoring=scoring).item()
        assert found == pytest.approx(measure(Y["event"], fitted.predict(X)))


def test_a_search_or_a_committee_takes_weights():
    glm = LogisticRegression()
    expected = sklearn.clone(glm).fit(X, Y["event"], WEIGHT).predict_proba(X)
    search = GridSearchCV(glm, {"C": [1.0]}, cv=2)
    committee = VotingClassifier([("a", glm), ("b", "drop")], voting="soft")
    piped = GridSearchCV(make_pipeline(StandardScaler(with_std=False), glm), {}, cv=2)
    for model in (search, committee, piped):
        with sklearn.config_context(enable_metadata_routing=model is committee):
            fit_weighted(model, X, Y["event"], WEIGHT, "")
        np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-3)
    plain, searched = (
        bs.LocalStacking(m, 0.25).fit(X, Y, WEIGHT).predict(X) for m in (glm, search)
    )
    np.testing.assert_allclose(searched, plain)
    committee.set_params(b=KNeighborsClassifier())
    with pytest.raises(bs.InputError, match="takes no sample_weight"):
        bs.LocalStacking(committee).fit(X, Y)


class SharedPool:
    """A limit for the whole process, which any thread may set: threadpoolctl 3.5's."""

    threads = 4

    @contextmanager
    def limit(self, limits, user_api):
        before, self.threads = self.threads, limits
        yield
        self.threads = before


@pytest.mark.parametrize("is_real", [True, False])
def test_blas_threads_come_back_when_fits_overlap(monkeypatch, is_real):
    pool, entered, may_leave = SharedPool(), threading.Event(), threading.Event()
    if not is_real:
        monkeypatch.setattr(runtime, "_thread_pools", lambda: pool)

    def counts():
        blas = [one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"]
        return blas if is_real else [pool.threads]

    def first():
        with runtime.one_blas_thread():
            entered.set()
            may_leave.wait()

    before, thread = counts(), threading.Thread(target=first)
    thread.start()
    entered.wait()
    with runtime.one_blas_thread():
        during = counts()
        may_leave.set()
        thread.join()
    assert min(during) == 1
    assert counts() == before
