"""The default Bayesian model: its curves, its summaries, and ArviZ."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions

import bayesstack as bs
from bayesstack.bayes import inference
from bayesstack.data.values import generator
from bayesstack.learners import Bayesian

TIMES = [500, 1000, 2000]
OVER = "chain", "draw"


def width(model, X):
    low, high = model.sample_survival(X[:64], TIMES).quantile([0.05, 0.95], OVER)
    return float((high - low).mean())


@pytest.fixture(scope="module")
def stacked(gbsg):
    return bs.GlobalStacking(Bayesian()).fit(*gbsg)


@pytest.fixture(scope="module")
def local(gbsg):
    return bs.LocalStacking(Bayesian()).fit(*gbsg)


@pytest.fixture(scope="module")
def tree(local):
    return local.to_arviz()


@pytest.mark.slow
@pytest.mark.filterwarnings("error::bayesstack.errors.AnalysisWarning")
def test_nuts_converges_on_gbsg_and_the_default_agrees(gbsg):
    import arviz as az

    X, y = gbsg[0][["nodes", "pgr", "hormon"]], gbsg[1]
    nuts, auto = (bs.LocalStacking(Bayesian(method=m)).fit(X, y) for m in ("nuts", "auto"))
    draws = nuts.curves_.posterior
    assert not draws.statistics["diverging"].any()
    assert az.ess(draws.draws["linear"][0, ..., 0]) > 1000
    means = (model.predict_survival_function(X[:64], TIMES) for model in (auto, nuts))
    np.testing.assert_allclose(*means, atol=0.02)
    assert width(auto, X) == pytest.approx(width(nuts, X), rel=0.1)


@pytest.mark.parametrize("name", ["days", pytest.param("late", marks=pytest.mark.slow)])
def test_with_no_features_the_posterior_matches_greenwood(r_outcomes, name):
    y, none = r_outcomes[name], np.empty((686, 0))
    draws = bs.GlobalStacking(Bayesian()).fit(none, y).sample_survival(none[:1], TIMES)[:, :, 0]
    life = bs.KaplanMeier().fit(None, y).summary().reindex(TIMES, method="ffill")
    for own in (draws[:, ::2], draws[:, 1::2]):  # global stacking's, and local stacking's
        np.testing.assert_allclose(own.mean(OVER), life["survival"], atol=0.01)
        np.testing.assert_allclose(own.std(OVER), life["se"], rtol=0.2)


def test_summaries_come_from_the_same_draws(gbsg, local):
    X = gbsg[0][:32]
    draws = local.sample_survival(X, TIMES)
    assert draws.dims == ("chain", "draw", "subject", "time")
    np.testing.assert_allclose(draws.mean(OVER), local.predict_survival_function(X, TIMES))
    np.testing.assert_allclose(
        local.sample_survival(X, TIMES, curve="censoring").mean(OVER),
        local.predict_censoring_function(X, TIMES),
    )
    np.testing.assert_allclose(
        (local.sample_times(X) > 1000).mean(OVER), draws.sel(time=1000).mean(OVER), atol=0.06
    )
    assert (local.sample_times(X, after=np.full(32, 700)) > 700).all()
    np.testing.assert_array_equal(local.sample_median(X) <= 1000, draws.sel(time=1000) <= 0.5)
    np.testing.assert_allclose(
        local.sample_restricted_mean(X).mean(OVER), local.predict_restricted_mean(X)
    )
    treated = X["hormon"].to_numpy() == 1
    means = [draws[:, :, rows].mean("subject") for rows in (~treated, treated)]
    for by in ("hormon", X["hormon"]):
        groups = local.sample_average_survival(X, TIMES, by=by)
        np.testing.assert_allclose(groups, np.stack(means, axis=2))
    contrast = local.sample_contrast(X[treated], X[~treated], TIMES)
    np.testing.assert_allclose(contrast, means[1] - means[0], atol=1e-12)
    with pytest.raises(bs.InputError, match="by is 'hormone'"):
        local.sample_average_survival(X, by="hormone")


def test_global_stacking_has_every_other_draw_from_local_stacking(gbsg, stacked, local):
    X = gbsg[0][:32]
    draws, direct = (model.sample_survival(X, TIMES) for model in (stacked, local))
    np.testing.assert_allclose(draws[:, 1::2], direct[:, 1::2])
    assert abs(draws[:, ::2] - direct[:, ::2]).mean() > 0.02
    np.testing.assert_allclose(draws.mean(OVER), stacked.predict_survival_function(X, TIMES))
    # Many subjects are drawn on a few steps of time.
    many = stacked.sample_survival(gbsg[0][:96], TIMES)[:, :, :32]
    assert 0 < abs(many - draws).mean() < 0.001
    assert abs((many - draws).mean(OVER)).max() < 0.002


@pytest.mark.parametrize("name", ["local", "stacked"])
def test_many_subjects_means_and_areas_are_near_those_on_every_time(gbsg, name, request):
    model, X = request.getfixturevalue(name), gbsg[0][:96]
    draws = model.sample_survival(X)
    for horizon in 0, 1000, 1500.5:
        widths = np.diff(np.minimum(np.append(model.times_, np.inf), horizon))
        area = min(model.times_[0], horizon) + draws.to_numpy() @ widths
        np.testing.assert_allclose(model.sample_restricted_mean(X, horizon), area, atol=0.5)
    for predict in model.predict_survival_function, model.predict_censoring_function:
        gap = abs(predict(X, TIMES)[:32] - predict(X[:32], TIMES)).to_numpy()
        assert 0 < gap.max() < 0.002


@pytest.mark.parametrize("subjects", [3, 96])
def test_medians_and_times_are_where_the_drawn_curves_cross_their_levels(gbsg, local, subjects):
    X = gbsg[0][:subjects]
    curves, times = local.sample_survival(X).to_numpy(), np.append(local.times_, np.inf)
    np.testing.assert_array_equal(local.sample_median(X), times[(curves > 0.5).sum(-1)])
    after = np.linspace(0, 2000, subjects)
    passed = np.searchsorted(local.times_, after, "right")
    reached = np.where(passed > 0, curves[..., np.arange(subjects), passed - 1], 1)
    level = reached * generator(5, 0).uniform(size=reached.shape)
    drawn = local.sample_times(X, after=after, random_state=5)
    np.testing.assert_array_equal(drawn, times[(curves > level[..., None]).sum(-1)])


def test_a_saved_model_has_the_same_draws(gbsg, stacked, tmp_path):
    bs.save(stacked, tmp_path / "model.nc")
    first, second = (
        model.sample_survival(gbsg[0][:32], TIMES)
        for model in (stacked, bs.load(tmp_path / "model.nc"))
    )
    assert first.equals(second)


def test_prior_curves_scatter_about_kaplan_meier(gbsg, local):
    draws = local.sample_survival(gbsg[0][:32], TIMES, prior=True).sel(time=1000)
    low, median, high = np.quantile(draws, [0.25, 0.5, 0.75])
    assert median == pytest.approx(0.66, abs=0.1)
    assert low < 0.5 < 0.8 < high


def test_effects_are_near_cox_models(gbsg, local):
    table, cox = local.effects(), bs.CoxNet(0).fit(*gbsg).coef_
    assert list(table.index) == list(cox.index)
    assert table.loc["grade=3", "against"] == "1"
    spread = np.log(table["ci_high"] / table["ci_low"]) / (2 * 1.645)
    for name in ("hormon", "grade=2", "size"):
        assert abs(np.log(table.loc[name, "hazard_ratio"]) - cox[name]) < spread[name]
    # Cox's standard error for one of two groups is about sqrt(1 / d1 + 1 / d0), from their events.
    events = gbsg[1]["event"].groupby(gbsg[0]["hormon"]).sum()
    assert spread["hormon"] == pytest.approx(np.sqrt((1 / events).sum()), rel=0.25)
    with pytest.raises(bs.InputError, match="'stage'"):
        local.effects("stage")


def test_the_log_likelihood_is_that_of_the_event_curve(gbsg, local, tree):
    X, y = (frame[:32] for frame in gbsg)
    curves = local.sample_survival(X).to_numpy()
    step, subject = np.searchsorted(local.times_, y["time"]), np.arange(32)
    before, after = curves[..., subject, step - 1], curves[..., subject, step]
    expected = np.log(np.where(y["event"], before - after, after)).mean((0, 1))
    np.testing.assert_allclose(
        tree.log_likelihood["time"][..., :32].mean(OVER), expected, atol=0.03
    )


def test_predictive_times_follow_kaplan_meier(gbsg, tree):
    life = bs.KaplanMeier().fit(None, gbsg[1]).summary().reindex(TIMES, method="ffill")
    times = tree.posterior_predictive["time"].to_numpy()
    np.testing.assert_allclose([(times > t).mean() for t in TIMES], life["survival"], atol=0.025)
    assert len(np.unique(times[0, 0])) == 686  # ArviZ counts distinct times


def test_arviz_reads_every_group(gbsg, tree):
    import arviz as az

    linear = {"var_names": ["event_hazard.linear"]}
    assert "event_hazard.linear[grade=2]" in az.summary(tree, **linear).index
    assert "grade=1" not in tree.posterior["feature"]
    np.testing.assert_allclose(
        tree.log_prior["event_hazard.linear"],
        distributions.Normal(0, 0.7).log_prob(tree.posterior["event_hazard.linear"].to_numpy()),
        atol=1e-5,
    )
    loo = az.loo(tree, pointwise=True)
    assert loo.n_data_points == 686
    assert (loo.pareto_k > 0.7).sum() <= 1
    assert (az.bfmi(tree)["energy"] > 0.5).all()
    one = linear | {"coords": {"feature": ["nodes"]}}
    top = {"prior_var_names": ["event_hazard.linear"]}
    assert az.psense_summary(tree, **one, **top)["likelihood"].item() > 0.03
    figures = [
        az.plot_ppc_censored(tree, num_samples=3),
        az.plot_ppc_censored(tree, group="prior_predictive", num_samples=3),
        az.plot_prior_posterior(tree, **one),
        az.plot_psense_dist(tree, **one, **top),
        az.plot_energy(tree),
    ]
    assert all(figure.viz["figure"].item().axes[0].has_data() for figure in figures)


def test_a_jax_key_is_a_seed(gbsg, local, tmp_path):
    X, keys = (
        gbsg[0][:32],
        [jax.random.key(3), jax.random.PRNGKey(3), *jax.random.split(jax.random.key(3))],
    )
    times = [local.sample_times(X, random_state=seed) for seed in (3, *keys)]
    assert [times[0].equals(other) for other in times[1:]] == [True, True, False, False]
    model = bs.LocalStacking(random_state=keys[0])
    assert model.stacker().seed == 3
    bs.save(model, tmp_path / "model.nc")
    assert bs.load(tmp_path / "model.nc").random_state == 3


def test_chains_that_fail_their_check_are_drawn_again(gbsg, local, monkeypatch):
    monkeypatch.setattr(inference, "QUICK", inference.Effort(0.05, 1, 0.7))
    with pytest.warns(bs.AnalysisWarning, match="failed its check in 2 of 2.*new draws pass"):
        model = bs.LocalStacking(Bayesian()).fit(*gbsg)
    assert model.curves_.posterior.methods == ("careful hmc",) * 2
    draws = (fit.sample_survival(gbsg[0][:32], TIMES).mean(OVER) for fit in (model, local))
    np.testing.assert_allclose(*draws, atol=0.02)


@pytest.mark.slow
def test_loo_ignores_a_feature_that_affects_only_censoring(gbsg):
    import arviz as az

    rng = np.random.default_rng(0)
    X, y = gbsg[0].assign(er=rng.normal(size=686)), gbsg[1]
    lost = rng.exponential(3000 * np.exp(-X["er"]))
    y = bs.surv(np.minimum(y["time"], lost), y["event"] & (y["time"] <= lost))
    # The second model has the same shapes, with the informative column shuffled.
    shuffled = X.assign(er=rng.permutation(X["er"]))
    models = [bs.LocalStacking(Bayesian()).fit(frame, y) for frame in (X, shuffled)]
    event, censoring = (
        np.subtract(*(az.loo(model.to_arviz(curve)).elpd for model in models))
        for curve in ("event", "censoring")
    )
    assert abs(event) < 4
    assert censoring > 15


@pytest.mark.slow
def test_a_treatment_that_helps_only_some_is_seen_to():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(800, 2)), columns=["marker", "noise"])
    X["treated"] = rng.integers(2, size=800)
    y = bs.surv(rng.exponential(np.exp(X["treated"] * (0.5 + X["marker"]))), np.ones(800))
    model = bs.LocalStacking(Bayesian()).fit(X, y)
    for marker in (-1.5, -0.5, 1):
        arms = (X[:32].assign(marker=marker, treated=arm) for arm in (1, 0))
        draws, truth = model.sample_contrast(*arms, 1), np.exp(-np.exp(-0.5 - marker)) - np.exp(-1)
        assert abs(draws.mean() - truth) < 3 * draws.std() < 0.2


@pytest.mark.slow
def test_priors_can_be_replaced(gbsg):
    X, small = gbsg[0][["nodes", "pgr"]], distributions.HalfNormal(1e-3)
    tight = bs.bayes.SmoothModel(distributions.Normal(0, 1e-3), small, small)
    draws = bs.LocalStacking(Bayesian(tight)).fit(X, gbsg[1]).sample_survival(X[:32], TIMES)
    assert draws.mean(OVER).std("subject").max() < 0.005


@pytest.mark.slow
def test_causes_and_clusters_reach_arviz():
    rng = np.random.default_rng(0)
    X, cluster = pd.DataFrame({"x": rng.normal(size=320)}), np.arange(320) // 2
    latent = rng.exponential([np.exp(-0.7 * X["x"]), np.exp(0.7 * X["x"]), np.full(320, 2)])
    y = bs.surv(latent.min(0), (latent.argmin(0) + 1) % 3, event_value=1, competing=2, censored=0)
    model = bs.LocalStacking(Bayesian()).fit(X, y, cluster=cluster)
    for name, truth in {"event_hazard": 0.7, "competing_hazard": -0.7}.items():
        found = model.effects(regression=name, level=0.99).loc["x"]
        assert found["ci_low"] < np.exp(truth) < found["ci_high"] < 4 * found["ci_low"]
    step, own = np.searchsorted(model.times_, latent.min(0)), np.arange(320)
    curves = [model.sample_cumulative_incidence(X, cause=c).to_numpy() for c in (1, 2)]
    jumps = [np.diff(curve, prepend=0)[..., own, step] for curve in curves]
    chance = np.choose(latent.argmin(0), [*jumps, (1 - sum(curves))[..., own, step]])
    expected = np.log(chance).mean((0, 1)).reshape(160, 2).sum(1)
    found = model.to_arviz().log_likelihood["time"]
    assert found.dims == ("chain", "draw", "cluster")
    assert np.median(abs(found.mean(OVER) - expected)) < 0.02


@pytest.mark.slow
def test_importance_has_a_posterior(gbsg, gbsg_result, guarded_se):
    result = bs.vim(*gbsg, times=[1000, 2000], nuisance=bs.GlobalStacking(Bayesian()))
    estimate, se = np.reshape([result.table["estimate"], guarded_se(result)], (2, 1, 2, 8))
    assert (np.abs(estimate.ravel() - gbsg_result.table["estimate"]) < se.ravel()).all()
    equal, resampled = (
        result.posterior.sel(weights="equal"),
        result.posterior.sel(weights="bootstrap"),
    )
    # An estimate is never negative, while a draw may be.
    assert (np.abs(equal.mean("draw").clip(min=0) - estimate) < 0.3 * se).all()
    assert (equal.std("draw") > 0).all()
    reused = {"nuisance": result.nuisance, "oracle": result.oracle}
    paired = bs.vim(*gbsg, times=[1000, 2000], inference="paired", **reused).table.query(
        "group == 'nodes'"
    )
    added = (resampled.var("draw") - equal.var("draw")).sel(group="nodes")[0]
    early, late = np.sqrt(added.to_numpy()) / paired["se"].to_numpy()
    assert early == pytest.approx(1, abs=0.25)
    assert 0.75 < late < 2  # there, some draws of the censoring curve give very large weights
    assert gbsg_result.posterior is None
