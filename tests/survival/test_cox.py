import numpy as np
import pytest
from sksurv.linear_model import CoxPHSurvivalAnalysis

import bayesstack as bs


@pytest.mark.parametrize("name", ["days", "tied", "late"])
@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_unpenalised_cox_equals_r(gbsg, r_values, r_outcomes, name, ties):
    X, y, r = gbsg[0], r_outcomes[name], r_values[name]["cox"][ties]
    np.testing.assert_allclose(bs.CoxNet(0, ties=ties).fit(X, y).coef_, r["coef"], atol=1e-7)
    weighted = bs.CoxNet(0, ties=ties).fit(X, y, 1 + np.arange(1, 687) % 3)
    np.testing.assert_allclose(weighted.coef_, r["weighted"], atol=1e-7)
    np.testing.assert_allclose(
        weighted.predict_survival_function(X[:1], r["time"]), [r["curve"]], atol=1e-6
    )


@pytest.mark.parametrize("case", range(3))
def test_the_path_and_its_cross_validation_equal_glmnet(gbsg, r_values, case):
    r = r_values["glmnet"][case]
    model = bs.CoxNetCV(r["l1_ratio"], r["penalties"], np.arange(1, 687) % 5).fit(*gbsg)
    np.testing.assert_allclose(model.path_ * model.scale_, r["coef"] * model.scale_, atol=2e-3)
    np.testing.assert_allclose(model.cv_results_["deviance"], r["deviance"], rtol=1e-3)
    np.testing.assert_allclose(model.cv_results_["se"], r["se"], rtol=0.01)
    assert (model.penalty_best_, model.penalty_1se_) == pytest.approx((r["best"], r["one_se"]))
    single = bs.CoxNet(r["penalties"][12], r["l1_ratio"]).fit(*gbsg)
    np.testing.assert_allclose(single.coef_ * model.scale_, r["coef"][12] * model.scale_, atol=5e-4)


def test_wide_ridge_equals_scikit_survival():
    X, y = bs.datasets.make_lognormal(60, 90)
    X = (X - X.mean()) / X.std(ddof=0)
    peer = CoxPHSurvivalAnalysis(alpha=0.5 * 60).fit(X, bs.surv(*y.to_numpy(float).T))
    np.testing.assert_allclose(bs.CoxNet(0.5, 0).fit(X, y).coef_, peer.coef_, atol=1e-5)


def test_a_wide_lasso_meets_its_optimality_conditions():
    X, y = bs.datasets.make_lognormal(120, 2000)
    model = bs.CoxNet(0.05).fit(X, y)
    z, time, event = X.to_numpy() / model.scale_, y["time"].to_numpy(), y["event"].to_numpy()
    mass = (time >= time[event, None]) * np.exp(model.predict(X))
    score = (z[event] - mass @ z / mass.sum(1, keepdims=True)).sum(0) / 120
    active = model.coef_.to_numpy() != 0
    assert active.sum() > 64  # more than the first working set
    np.testing.assert_allclose(score[active], 0.05 * np.sign(model.coef_[active]), atol=1e-5)
    assert np.abs(score[~active]).max() < 0.05 + 1e-5


def test_separation_without_a_penalty_is_reported():
    X, y = 1.0 * (np.arange(30)[:, None] < 15), bs.surv(np.arange(1, 31), np.ones(30))
    with pytest.warns(bs.AnalysisWarning, match="Raise the penalty"):
        assert np.isfinite(bs.CoxNet(0).fit(X, y).predict_survival_function(X)).all().all()
