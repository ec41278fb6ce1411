"""Everything that ArviZ reads from a Bayesian fit, gathered into one ``DataTree``.

``PosteriorCurves.to_arviz`` imports this module only when it is called, since it needs xarray.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray

from bayesstack.bayes.export import RegressionSites, by_draw, joined, sample_stats
from bayesstack.compute.arrays import take
from bayesstack.core.sample import Survival
from bayesstack.errors import InputError, listing
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.limits import check_memory
from bayesstack.progress import stage
from bayesstack.survival.drawn import fit_of, regressions_of, with_fits
from bayesstack.survival.replicates import TrainingData, log_likelihood, new_times
from bayesstack.survival.stacked.stacked_curves import StackedCurves
from bayesstack.version import __version__


def _sites(
    curves: StackedCurves, values_of: Callable[[PosteriorFit], dict[str, np.ndarray]]
) -> xarray.Dataset:
    """Gather the values of every regression's NumPyro sites into one labelled data set."""
    values = {id(fit): values_of(fit) for fit in map(fit_of, curves.parts)}
    variables: dict[str, Any] = {}
    for name, (fit, number) in regressions_of(curves).items():
        regression = RegressionSites(name, fit.notes(number).axes, fit.design().labels)
        variables |= regression.variables(take(values[id(fit)], number))
    return joined(variables)


def datatree(
    curves: StackedCurves,
    training: TrainingData,
    censoring: bool,
    reflected: bool,
    rng: np.random.Generator,
) -> xarray.DataTree:
    """Build the groups that ``PosteriorCurves.to_arviz`` returns.

    ``reflected`` says that the fit reversed time, so the exported times are reversed back.
    """
    fit, regressions = fit_of(curves), regressions_of(curves)
    if not regressions:
        raise InputError(f"No regression of {listing(curves.names)} had any data.")
    size = 5 * fit.count * len(training.labels)
    check_memory(size, "Each subject's values under each draw", "Fit with fewer draws.")
    subjects = {"subject": training.labels.to_numpy()}
    sign = -1 if reflected else 1

    def of_each(values: np.ndarray, coords: dict, unit: str = "subject") -> xarray.Dataset:
        return by_draw(values.reshape(*fit.shape, -1), [unit], coords).to_dataset(name="time")

    groups = {
        "posterior": _sites(curves, lambda fit: fit.draws),
        "sample_stats": sample_stats([take(f.statistics, k) for f, k in regressions.values()]),
        "log_prior": _sites(curves, PosteriorFit.log_prior),
    }
    groups["sample_stats"].attrs = {name: f.methods[k] for name, (f, k) in regressions.items()}
    with stage("Scoring each subject"):
        pointwise = log_likelihood(curves, training, censoring)
    units = (subjects, "subject") if training.cluster is None else ({}, "cluster")
    groups["log_likelihood"] = of_each(pointwise, *units)
    sources = {"posterior": curves}
    if not fit.why_no_prior():
        sources["prior"] = with_fits(curves, PosteriorFit.prior)
        groups["prior"] = _sites(sources["prior"], lambda fit: fit.draws)
    if isinstance(outcome := training.outcome, Survival):
        # ArviZ looks for the status in constant_data, under the name of the times.
        observed = {
            "observed_data": sign * outcome.time,
            "constant_data": outcome.event ^ censoring,
        }
        for group, values in observed.items():
            groups[group] = xarray.Dataset({"time": ("subject", 1 * values)}, subjects)
        for name, source in sources.items():
            with stage(f"Drawing times from the {name}"):
                times = sign * new_times(source, training, censoring, rng)
            groups[f"{name}_predictive"] = of_each(times, subjects)
    for dataset in groups.values():
        dataset.attrs |= {
            "inference_library": "bayesstack",
            "inference_library_version": __version__,
        }
    return xarray.DataTree.from_dict(groups)
