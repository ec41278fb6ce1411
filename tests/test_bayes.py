import runpy
from pathlib import Path

import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions

import bayesstack as bs
from bayesstack.bayes.inference import check_chains
from bayesstack.learners import Bayesian, Linear

TIMES = [500, 1000, 2000]


def gallery(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "models" / f"{name}.py"))["model"]


def width(model, X):
    low, high = model.sample_survival(X[:64], TIMES).quantile([0.05, 0.95], ("chain", "draw"))
    return float((high - low).mean())


@pytest.fixture(scope="module")
def laplace(gbsg):
    return bs.GlobalStacking(Bayesian()).fit(*gbsg)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::bayesstack.errors.AnalysisWarning")
def test_nuts_converges_on_gbsg_and_the_approximations_agree(gbsg, laplace):
    import arviz as az

    nuts = bs.GlobalStacking(Bayesian(method="nuts")).fit(*gbsg)
    tree = nuts.to_arviz()
    summary = az.summary(tree, kind="diagnostics", round_to="none")
    assert summary["r_hat"].max() < 1.01
    assert summary["ess_bulk"].min() > 400
    assert not tree.sample_stats["diverging"].any()
    assert tree.posterior["event_times.linear"].dims == ("chain", "draw", "feature")
    assert az.loo(tree).n_data_points == 686
    assert az.compare({"nuts": tree, "laplace": laplace.to_arviz()}).shape[0] == 2
    assert width(laplace, gbsg[0]) == pytest.approx(width(nuts, gbsg[0]), rel=0.15)
    svi = bs.GlobalStacking(Bayesian(method="svi")).fit(*gbsg)
    assert width(svi, gbsg[0]) == pytest.approx(width(nuts, gbsg[0]), rel=0.15)


@pytest.mark.parametrize("Stacking", [bs.GlobalStacking, bs.LocalStacking])
@pytest.mark.parametrize("name", ["days", "late"])
def test_with_no_features_the_posterior_matches_greenwood(r_outcomes, Stacking, name):
    y, none = r_outcomes[name], np.empty((686, 0))
    draws = Stacking(Bayesian()).fit(none, y).sample_survival(none[:1], TIMES)
    life = bs.KaplanMeier().fit(None, y).summary().reindex(TIMES, method="ffill")
    np.testing.assert_allclose(
        draws.mean(("chain", "draw", "subject")), life["survival"], atol=0.01
    )
    np.testing.assert_allclose(draws.std(("chain", "draw", "subject")), life["se"], rtol=0.2)


def test_a_normal_linear_model_has_its_closed_form():
    def flat(design):
        return design.features @ numpyro.sample("slope", distributions.Normal(0, 100).expand([2]))

    X, y = bs.datasets.make_regression(200)
    fitted = Bayesian(flat).fit(X, y)
    least_squares = Linear(penalty=0).fit(X, y).predict(X)
    np.testing.assert_allclose(fitted.predict(X), least_squares, atol=1e-3)
    expected = np.std(y - least_squares, ddof=3) / np.std(y) / np.sqrt(200)
    np.testing.assert_allclose(
        fitted.ensemble_.parts[0].draws["slope"].std((0, 1, 2)), expected, rtol=0.1
    )


def test_summaries_come_from_the_same_draws(gbsg, laplace):
    X, over = gbsg[0][:40], ("chain", "draw")
    draws = laplace.sample_survival(X, TIMES)
    assert draws.dims == ("chain", "draw", "subject", "time")
    np.testing.assert_allclose(
        draws.mean(over), laplace.predict_survival_function(X, TIMES), atol=0.005
    )
    np.testing.assert_allclose(
        laplace.sample_survival(X, TIMES, curve="censoring").mean(over),
        laplace.predict_censoring_function(X, TIMES),
        atol=0.01,
    )
    np.testing.assert_allclose(
        (laplace.sample_times(X) > 1000).mean(over), draws.sel(time=1000).mean(over), atol=0.06
    )
    assert (laplace.sample_times(X, after=np.full(40, 700)) > 700).all()
    np.testing.assert_array_equal(laplace.sample_median(X) <= 1000, draws.sel(time=1000) <= 0.5)
    np.testing.assert_allclose(
        laplace.sample_restricted_mean(X).mean(over), laplace.predict_restricted_mean(X), rtol=0.01
    )
    groups = laplace.sample_average_survival(X, TIMES, by=np.arange(40) >= 20)
    np.testing.assert_allclose(
        laplace.sample_contrast(X[20:], X[:20], TIMES), groups.diff("group").squeeze(), atol=1e-12
    )
    assert (
        laplace.sample_survival(X, TIMES, prior=True).std(over).mean() > 3 * draws.std(over).mean()
    )


def test_priors_can_be_replaced(gbsg):
    tight = bs.bayes.SmoothModel(
        distributions.Normal(0, 1e-3), *[distributions.HalfNormal(1e-3)] * 2
    )
    curves = bs.GlobalStacking(Bayesian(tight)).fit(*gbsg).predict_survival_function(gbsg[0], TIMES)
    assert curves.std().max() < 0.005


def posterior_mean(model, X, y, site, **settings):
    draws = bs.LocalStacking(Bayesian(model, **settings)).fit(X, y).curves_.posterior.draws[site]
    return draws[0].mean((0, 1))


@pytest.mark.filterwarnings("ignore::bayesstack.errors.AnalysisWarning")
def test_the_horseshoe_keeps_the_few_real_effects():
    X, y = bs.datasets.make_lognormal(400, 40, interactions=False)
    short = {"method": "nuts", "chains": 1, "draws": 100, "warmup": 100}
    effect = posterior_mean(gallery("horseshoe"), X, y, "effect", **short)
    assert effect[0] < -0.35
    assert effect[1] > 0.15
    assert np.abs(effect[2:]).mean() < 0.02


def test_the_random_walk_follows_an_effect_that_changes_sign():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 1))
    early, late = rng.exponential(np.exp(-X[:, 0])), 0.6 + rng.exponential(np.exp(X[:, 0]))
    effect = posterior_mean(
        gallery("time_varying"),
        X,
        bs.surv(np.where(early < 0.6, early, late), np.ones(800)),
        "effect",
    )
    assert effect[0, 2] > 0.6
    assert effect[0, 16] < -0.6


def test_hospital_effects_are_recovered():
    rng = np.random.default_rng(0)
    truth, hospital = rng.normal(0, 0.6, 12), rng.integers(12, size=800)
    X = pd.DataFrame({"hospital": pd.Categorical(hospital), "age": rng.normal(size=800)})
    y = bs.surv(rng.exponential(np.exp(-truth[hospital] - 0.5 * X["age"])), np.ones(800))
    effect = posterior_mean(gallery("hospitals"), X, y, "hospital")
    assert np.std(effect - truth) < 0.4 * truth.std()
    with pytest.raises(bs.InputError, match="'hospital'"):
        bs.LocalStacking(Bayesian(gallery("hospitals"))).fit(X[["age"]], y)


def test_bad_chains_say_what_to_try():
    draws = np.random.default_rng(0).normal(size=(1, 4, 100)) + np.arange(4)[:, None]
    with pytest.warns(bs.AnalysisWarning) as caught:
        check_chains({"site": draws}, draws > 4)
    for warning, advice in zip(caught, ["target_accept", "warmup", "Raise draws"], strict=True):
        assert advice in str(warning.message)


def test_importance_has_a_posterior(gbsg, gbsg_result):
    result = bs.vim(*gbsg, times=[1000, 2000], nuisance=bs.GlobalStacking(Bayesian()))
    estimate, se = (result.table[name].to_numpy().reshape(1, 2, 8) for name in ("estimate", "se"))
    assert (np.abs(estimate.ravel() - gbsg_result.table["estimate"]) < se.ravel()).all()
    equal, resampled = (
        result.posterior.sel(weights="equal"),
        result.posterior.sel(weights="bootstrap"),
    )
    assert (np.abs(equal.mean("draw") - estimate) < 0.3 * se).all()
    assert (equal.std("draw") > 0).all()
    reused = {"nuisance": result.nuisance, "oracle": result.oracle}
    paired = bs.vim(*gbsg, times=[1000, 2000], inference="paired", **reused).table.query(
        "group == 'nodes'"
    )
    added = (resampled.var("draw") - equal.var("draw")).sel(group="nodes")[0]
    np.testing.assert_allclose(np.sqrt(added), paired["se"], rtol=0.25)
    assert gbsg_result.posterior is None
