"""Inference for users' models, and the models in models/."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions, handlers
from numpyro.distributions import constraints
from scipy import special, stats

import bayesstack as bs
from bayesstack.bayes import checks, inference, likelihood
from bayesstack.core.pooled import Spans
from bayesstack.learners import Bayesian, Linear
from bayesstack.learners.batches.problems import time_knots

OVER = "chain", "draw"
SLOW = pytest.mark.slow
moves_on = pytest.mark.filterwarnings("ignore:.*new draws pass")


def gallery(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "models" / f"{name}.py"))["model"]


def uncensored(times):
    return bs.surv(times, np.ones(len(times)))


def posterior_mean(model, site):
    return model.curves_.posterior.draws[site][0].mean((0, 1))


def test_a_normal_linear_model_has_its_closed_form():
    def flat(design):
        prior = distributions.ImproperUniform(constraints.real, (), (2,))
        return numpyro.deterministic("mean", design.features @ numpyro.sample("slope", prior))

    X, y = bs.datasets.make_regression(200)
    fitted = Bayesian(flat).fit(X, y)
    least_squares, posterior = Linear(penalty=0).fit(X, y).predict(X), fitted.ensemble_.parts[0]
    np.testing.assert_allclose(fitted.predict(X), least_squares, atol=0.04)
    expected = np.std(y - least_squares, ddof=3) / np.std(y) / np.sqrt(200)
    np.testing.assert_allclose(posterior.draws["slope"].std((0, 1, 2)), expected, rtol=0.1)
    assert "mean" not in posterior.draws
    with pytest.raises(bs.InputError, match="'slope' has an improper prior"):
        posterior.prior()


PRIORS = {
    "bounded": (lambda: distributions.Uniform(-3, 3), stats.uniform(-3, 6).pdf),
    "positive": (lambda: distributions.HalfNormal(1.0), stats.halfnorm.pdf),
    # A normal whose scale is half-normal has Bessel's K0 as its density.
    "funnel": (
        lambda: distributions.Normal(0, numpyro.sample("scale", distributions.HalfNormal(0.3))),
        lambda slope: special.k0(abs(slope) / 0.3),
    ),
}


@moves_on
@pytest.mark.parametrize(
    ("prior", "method"),
    [
        ("funnel", "auto"),
        pytest.param("bounded", "auto", marks=SLOW),
        pytest.param("positive", "laplace", marks=SLOW),
        pytest.param("bounded", "svi", marks=SLOW),
        pytest.param("funnel", "last resort", marks=SLOW),
    ],
)
def test_a_logistic_slope_matches_quadrature(prior, method, monkeypatch):
    def model(design):
        return design.features[:, 0] * numpyro.sample("slope", PRIORS[prior][0]())

    rng = np.random.default_rng(1)
    x = stats.zscore(rng.uniform(size=160))
    y = rng.uniform(size=160) < special.expit(0.7 * x)
    if method == "last resort":
        for name in ("QUICK", "CAREFUL"):
            monkeypatch.setattr(inference, name, inference.Effort(1.0, 1, 1.05))  # steps shrink
    settings = {"method": method.replace("last resort", "auto"), "draws": 1000}
    learner = Bayesian(model, baseline_prior=distributions.Normal(), **settings)
    posterior = learner.fit(x[:, None], y).ensemble_.parts[0]
    assert method != "last resort" or posterior.methods == ("nuts",)

    slope, shift = np.linspace(-1, 2, 600)[:, None] + 1e-3, np.linspace(-1, 1, 41)
    logit = special.logit(y.mean()) + shift[:, None] + slope[..., None] * x
    density = np.exp((y * logit - np.logaddexp(0, logit)).sum(-1)) * stats.norm.pdf(shift)
    mass = (density * PRIORS[prior][1](slope)).sum(1)
    mean = np.average(slope[:, 0], weights=mass)
    spread = np.average((slope[:, 0] - mean) ** 2, weights=mass) ** 0.5
    close = 0.3 if method == "laplace" else 0.1
    assert posterior.draws["slope"].mean() == pytest.approx(mean, abs=close * spread)
    assert posterior.draws["slope"].std() == pytest.approx(spread, rel=close)


@pytest.mark.parametrize("cumulative", [False, True])
def test_the_samplers_gradient_is_that_of_the_likelihood(cumulative, x64):
    rng, real = np.random.default_rng(0), np.arange(6) < 5
    first = rng.integers(6, size=12).astype(float)
    spans = Spans(rng.uniform(size=12), first, 0 * first + 5, 0 * first, first)
    knots = time_knots(np.linspace(-2, 2, 6) * real, 1.0 * real, dummy=False)
    data = likelihood.PooledData(spans, np.array(cumulative), np.array(0.5))
    functions = (
        lambda d: likelihood.total_log_likelihood(data, knots)(d, True),
        lambda d: likelihood.pooled_log_likelihood(d, data, knots).sum(),
    )
    at = rng.normal(size=(6, 12))
    ours, automatic = (jax.jit(jax.value_and_grad(function))(at) for function in functions)
    for found, expected in zip(ours, automatic, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("site", "message"),
    [
        (lambda n: numpyro.param("w", 0.0), "'w' is a numpyro.param"),
        (lambda n: numpyro.sample("w", distributions.Bernoulli(0.5)), "'w' is discrete"),
        (lambda n: numpyro.sample("w", distributions.Normal().expand([n])), "each subject"),
        (lambda n: jnp.zeros((3, 1)), "returned shape"),
    ],
)
def test_what_cannot_be_inferred_is_refused(site, message):
    def model(design):
        return design.features[:, 0] * site(len(design.features))

    with pytest.raises(bs.InputError, match=message):
        Bayesian(model).fit(*bs.datasets.make_regression(50))


def test_bad_chains_are_told_from_good_ones():
    good = np.random.default_rng(0).normal(size=(4, 250, 3))
    calm, apart = np.zeros((4, 250), bool), np.arange(4)[:, None, None]
    assert not checks.fault_of(good, calm)
    assert "diverged" in checks.fault_of(good, good[..., 0] > 2)
    assert "disagree" in checks.fault_of(good + apart, calm)
    assert "disagree" in checks.fault_of(good * (1 + apart**2), calm)
    assert checks.fault_of(good[:, :25].repeat(10, axis=1), calm)
    draws = (good + apart)[None, :, :100, 0]
    with pytest.warns(bs.AnalysisWarning) as caught:
        checks.check_chains({"site": draws}, draws > 4)
    for warning, advice in zip(caught, ["target_accept", "warmup", "Raise draws"], strict=True):
        assert advice in str(warning.message)


@moves_on
def test_hospitals_are_labelled_and_a_new_one_is_less_certain():
    rng = np.random.default_rng(0)
    truth, hospital = rng.normal(0, 0.6, 12), rng.integers(12, size=800)
    names = np.array(list("ABCDEFGHIJKL"))
    X = pd.DataFrame({"hospital": names[hospital], "age": rng.normal(size=800)})
    y = uncensored(rng.exponential(np.exp(-truth[hospital] - 0.5 * X["age"])))
    model = bs.LocalStacking(Bayesian(gallery("hospitals"))).fit(X, y)
    assert np.std(posterior_mean(model, "hospital") - truth) < 0.4 * truth.std()
    assert model.curves_.posterior.notes().axes["hospital"] == {"hospital": tuple(names)}
    new = pd.DataFrame({"hospital": [*names, "elsewhere"], "age": 0.0})
    logs = np.log(-np.log(model.sample_survival(new, 1)))[..., 0]
    assert logs[..., -1].std() == pytest.approx(truth.std(), rel=0.5)
    assert logs[..., -1].std() > 2 * logs[..., :-1].std(OVER).max()
    assert abs(logs[..., -1].mean() - truth.mean()) < 0.2
    with pytest.raises(bs.InputError, match="'hospital'"):
        bs.LocalStacking(Bayesian(gallery("hospitals"))).fit(X[["age"]], y)


@SLOW
@moves_on
def test_the_horseshoe_keeps_the_few_real_effects_under_a_scope():
    X, y = bs.datasets.make_lognormal(400, 40, interactions=False)
    model = bs.LocalStacking(Bayesian(handlers.scope(gallery("horseshoe"), "shoe"))).fit(X, y)
    effect = model.to_arviz().posterior["event_hazard.shoe.effect"].mean(OVER)
    assert effect.sel(feature="x1") < -0.35
    assert effect.sel(feature="x2") > 0.15
    assert abs(effect[2:]).mean() < 0.02


@SLOW
@moves_on
def test_the_random_walk_follows_an_effect_that_changes_sign():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 1))
    early, late = rng.exponential(np.exp(-X[:, 0])), 0.6 + rng.exponential(np.exp(X[:, 0]))
    y = uncensored(np.where(early < 0.6, early, late))
    effect = posterior_mean(bs.LocalStacking(Bayesian(gallery("time_varying"))).fit(X, y), "effect")
    assert effect[0, 2] > 0.6
    assert effect[0, 16] < -0.6


@SLOW
@moves_on
@pytest.mark.parametrize("name", ["gaussian_process", "network"])
def test_a_flexible_model_learns_what_no_line_can(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(256, 2))
    risk = np.tanh(X[:, 0] * X[:, 1]) + 0.8 * np.cos(1.5 * X[:, 0])
    model = bs.LocalStacking(Bayesian(gallery(name))).fit(
        X, uncensored(rng.exponential(np.exp(-risk)))
    )
    found = -model.sample_survival(X, 0.5).mean(OVER)[:, 0]
    assert stats.spearmanr(found, risk).statistic > 0.85
