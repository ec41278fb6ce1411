"""The default method of inference: how near it is to a long run of NUTS, and how long it takes."""

import argparse
import runpy
import time
import warnings
from pathlib import Path

import numpy as np
import numpyro
from numpyro import distributions

import bayesstack as bs
from bayesstack.learners import Bayesian

OVER = "chain", "draw"


def with_prior(prior):
    def model(design):
        return design.features @ numpyro.sample("slope", prior().expand([len(design.labels)]))

    return model


def centred():
    """A funnel, written the way that samplers like least."""
    return distributions.Normal(0, numpyro.sample("scale", distributions.HalfCauchy(0.2)))


MODELS = {
    "bounded": with_prior(lambda: distributions.Uniform(-0.3, 3)),
    "heavy-tailed": with_prior(lambda: distributions.Cauchy(0, 0.1)),
    "hierarchical": with_prior(centred),
    **{
        path.stem: runpy.run_path(str(path))["model"]
        for path in sorted((Path(__file__).parents[1] / "models").glob("*.py"))
    },
    "default": None,
}


def agreement(names):
    """On half of gbsg, dealt among eight hospitals: 32 patients' curves at three times."""
    X, y = (frame[::2] for frame in bs.datasets.load_gbsg())
    X = X[["age", "nodes", "pgr", "hormon"]]
    hospital = np.random.default_rng(0).choice(list("ABCDEFGH"), len(X))
    for name in names or MODELS:
        own, found = X.assign(hospital=hospital) if name == "hospitals" else X, []
        for settings in ({}, {"method": "nuts", "chains": 2, "draws": 1500}):
            with warnings.catch_warnings(record=True, action="always") as caught:
                model = bs.LocalStacking(Bayesian(MODELS[name], **settings)).fit(own, y)
            draws = model.sample_survival(own[:32], [500, 1000, 2000])
            low, high = draws.quantile([0.05, 0.95], OVER).to_numpy()
            found.append((draws.mean(OVER).to_numpy(), high - low))
            for warning in caught:
                print(f"  {settings.get('method', 'default')}: {warning.message}")
        gap, ratio = abs(found[0][0] - found[1][0]).max(), found[0][1] / found[1][1]
        print(
            f"{name}: means differ by at most {gap:.4f}; widths are {ratio.mean():.3f} times "
            f"NUTS's ({ratio.min():.2f} to {ratio.max():.2f})",
            flush=True,
        )


def speed(names):
    """CPU seconds on gbsg, at first and again. Give one kind a process, and no compile cache."""
    X, y = bs.datasets.load_gbsg()
    many = X.sample(1000, replace=True, random_state=0)
    arms = many.assign(hormon=1), many.assign(hormon=0)
    model = {"global": bs.GlobalStacking, "local": bs.LocalStacking}[(names or ["local"])[0]]
    model = model(Bayesian())
    jobs = {"fit": lambda: model.fit(X, y), "contrast": lambda: model.sample_contrast(*arms, 1000)}
    for name, job in jobs.items():
        seconds = []
        for _ in range(2):
            start = time.process_time()
            job()
            seconds.append(time.process_time() - start)
        print(f"{name}: {seconds[0]:.1f} s, then {seconds[1]:.2f} s", flush=True)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (agreement, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("names", nargs="*", help=f"global or local; or any of {', '.join(MODELS)}")
    options = parser.parse_args()
    jobs[options.job](options.names)
