"""Coverage of credible bands, and the sampler's speed against plain NumPyro on stacked rows."""

import argparse
import time
import warnings

import arviz_stats.base
import jax
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.infer import MCMC, NUTS

import bayesstack as bs
from bayesstack.core.arrays import take
from bayesstack.core.pooled import stacked_counts
from bayesstack.learners import Bayesian

KINDS = {"global": bs.GlobalStacking, "local": bs.LocalStacking}
DESIGNS = {
    "linear log-normal": (
        lambda n, seed: bs.datasets.make_lognormal(n, interactions=False, random_state=seed),
        [0.25, 0.5, 1, 1.5, 2.5],
    ),
    "Beta, not in the model": (
        lambda n, seed: bs.datasets.make_beta(n, random_state=seed),
        [10, 25, 40, 55, 70],
    ),
}


def bands(model, design, cohorts):
    """The coverage and mean width of 90% bands, for 32 new subjects at five times a cohort."""
    make, times = DESIGNS[design]
    rows = []
    for seed in range(cohorts):
        cohort, new = make(800, seed), make(32, 10_000 + seed).X
        draws = model.fit(*cohort).sample_survival(new, times).to_numpy()
        low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
        truth = cohort.true_survival(new, times).to_numpy()
        rows.append((((low <= truth) & (truth <= high)).mean(), (high - low).mean()))
    return np.array(rows)


def report(title, rows):
    coverage, width = rows.mean(0)
    error = rows[:, 0].std(ddof=1) / np.sqrt(len(rows))
    print(f"{title}, {len(rows)} cohorts: coverage {coverage:.3f} (se {error:.3f}), ", end="")
    print(f"width {width:.4f}", flush=True)


def laplace():
    linear, other = DESIGNS
    for name, kind in KINDS.items():
        learner = Bayesian(draws=100)
        rows = bands(kind(learner), linear, 100)
        report(f"{name}, laplace, {linear}", rows)
        halved = bands(kind(learner, bin_size=0.025), linear, 10)
        print(f"  halving bin_size: width x {halved[:, 1].mean() / rows[:10, 1].mean():.3f}")
        report(f"{name}, laplace, {other}", bands(kind(learner), other, 20))


def nuts():
    design = next(iter(DESIGNS))
    for name, kind in KINDS.items():
        learner = Bayesian(method="nuts", chains=2, draws=200, warmup=100)
        report(f"{name}, nuts, {design}", bands(kind(learner), design, 20))


def plain_model(features, curves, trend, baseline, offset, successes, failures):
    """The default model of local stacking, a row for each subject and interval at risk."""
    normal, columns = distributions.Normal, features.shape[1]
    time = numpyro.sample("baseline", normal(0, 1.5).expand([baseline.shape[1]]))
    linear = numpyro.sample("linear", normal(0, 0.7).expand([columns]))
    curve = numpyro.sample("curve", normal().expand([curves.shape[1]]))
    curve *= numpyro.sample("curve_scale", distributions.HalfNormal(0.1))
    varying = numpyro.sample("varying", normal().expand([columns, 2]))
    varying *= numpyro.sample("varying_scale", distributions.HalfNormal(0.1))
    fading = numpyro.sample("fading", normal(0, 0.3))
    varying = varying * np.array([1, 0.5]) + linear[:, None] * fading * np.array([1, 0])
    logit = offset + baseline @ time + features @ linear + curves @ curve
    logit += (features @ varying * trend[:, 1:]).sum(1)
    numpyro.factor("rows", successes @ logit - (successes + failures) @ jax.nn.softplus(logit))


def least_ess(draws):
    values = np.concatenate([np.reshape(v, (*v.shape[:2], -1)) for v in draws.values()], axis=2)
    return arviz_stats.base.array_stats.ess(np.moveaxis(values, 2, 0), method="bulk").min()


def speed():
    """Both of local stacking's regressions on gbsg, with the same chains and compiling counted."""
    learner, (X, y) = Bayesian(method="nuts", chains=2, draws=500), bs.datasets.load_gbsg()
    start = time.perf_counter()
    model = bs.LocalStacking(learner).fit(X, y)
    seconds = time.perf_counter() - start
    posterior, (features, spans, _) = model.curves_.posterior, model.training_
    ours = min(least_ess(take(posterior.draws, k)) for k in range(2)) / seconds
    print(f"bayesstack: {seconds:.0f} s, {ours:.1f} effective draws a second", flush=True)

    design, sizes, seconds = posterior.design(features), [], 0.0
    for k in range(2):
        knots = take(posterior.knots, k)
        successes, failures = stacked_counts(take(spans, k), knots.exposure)
        knot, subject = np.nonzero(successes + failures)
        by_knot = knots.trend[knot], knots.baseline[knot], knots.offset[knot]
        counts = successes[knot, subject], failures[knot, subject]
        with jax.enable_x64(True):
            start = time.perf_counter()
            sampler = MCMC(
                NUTS(plain_model), num_warmup=learner.warmup, num_samples=posterior.shape[1],
                num_chains=learner.chains, chain_method="sequential", progress_bar=False,
            )  # fmt: skip
            sampler.run(
                jax.random.key(0),
                design.features[subject],
                design.curves[subject],
                *by_knot,
                *counts,
            )
            draws = jax.tree.map(np.asarray, sampler.get_samples(group_by_chain=True))
            seconds += time.perf_counter() - start
        sizes.append(least_ess(draws))
        gap = np.abs(draws["linear"].mean((0, 1)) - posterior.draws["linear"][k].mean((0, 1))).max()
        print(f"  regression {k}: the linear effects' posterior means differ by at most {gap:.3f}")
    plain = min(sizes) / seconds
    print(f"plain NumPyro: {seconds:.0f} s, {plain:.1f} a second; ratio {ours / plain:.1f}")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (laplace, nuts, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(jobs))
    warnings.simplefilter("ignore", bs.AnalysisWarning)
    for name in parser.parse_args().jobs or jobs:
        jobs[name]()
