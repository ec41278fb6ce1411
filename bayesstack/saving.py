"""Saving and loading results, nuisances and fitted models; and checkpoints made of such files."""

import dataclasses
import os
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bayesstack import learners
from bayesstack.bayes.design import Program
from bayesstack.core.least_squares import LinearModel
from bayesstack.core.network import Network
from bayesstack.core.pooled import Knots, Spans, Terms
from bayesstack.core.trees import Trees
from bayesstack.data import archive
from bayesstack.data.features import Encoder, Features
from bayesstack.data.risk_table import RiskTable
from bayesstack.errors import InputError
from bayesstack.estimator import Estimator
from bayesstack.importance.comparisons import Comparisons
from bayesstack.importance.diagnostics import Diagnostics
from bayesstack.importance.nuisance import (
    CurvePair,
    FittedNuisance,
    FoldModels,
    GivenCurves,
    Nuisance,
)
from bayesstack.importance.oracles import FittedOracles, OracleFit
from bayesstack.importance.result import ImportanceResult
from bayesstack.learners.basis import Basis
from bayesstack.learners.boosting import TreesFit
from bayesstack.learners.dense import DenseFit, Scaling
from bayesstack.learners.mixture import NestedFit
from bayesstack.learners.mlp import PooledNetworkFit, RealNetworkFit
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.learners.solver import Ensemble
from bayesstack.learners.terms import PooledTermsFit, RealTermsFit
from bayesstack.learners.training import NetworkInputs
from bayesstack.migrations import migrated
from bayesstack.runtime import all_agree
from bayesstack.survival.cox import CoxNet, CoxNetCV
from bayesstack.survival.kaplan_meier import KaplanMeier
from bayesstack.survival.neural import DeepHit, DeepSurv
from bayesstack.survival.stacked_curves import StackedCurves
from bayesstack.survival.stacking import GlobalStacking, LocalStacking

# These names and their records' fields are the file format. A class may move or be renamed, but a
# change to its fields, or to what they mean, needs a new format version and a migration.
_RECORDS: dict[str, type] = {
    "additive": learners.Additive,
    "basis": Basis,
    "bayesian": learners.Bayesian,
    "boosted_trees": learners.BoostedTrees,
    "comparisons": Comparisons,
    "cox_net": CoxNet,
    "cox_net_cv": CoxNetCV,
    "curve_pair": CurvePair,
    "deep_hit": DeepHit,
    "deep_surv": DeepSurv,
    "dense_fit": DenseFit,
    "diagnostics": Diagnostics,
    "encoder": Encoder,
    "ensemble": Ensemble,
    "features": Features,
    "fitted_nuisance": FittedNuisance,
    "fitted_oracles": FittedOracles,
    "fold_models": FoldModels,
    "given_curves": GivenCurves,
    "global_stacking": GlobalStacking,
    "importance_result": ImportanceResult,
    "interactions": learners.Interactions,
    "kaplan_meier": KaplanMeier,
    "knots": Knots,
    "linear": learners.Linear,
    "linear_model": LinearModel,
    "local_stacking": LocalStacking,
    "mean": learners.Mean,
    "mlp": learners.MLP,
    "nested_fit": NestedFit,
    "network": Network,
    "network_inputs": NetworkInputs,
    "nuisance": Nuisance,
    "oracle_fit": OracleFit,
    "pooled_network_fit": PooledNetworkFit,
    "pooled_terms_fit": PooledTermsFit,
    "posterior_fit": PosteriorFit,
    "program": Program,
    "real_network_fit": RealNetworkFit,
    "real_terms_fit": RealTermsFit,
    "ridge": learners.Ridge,
    "risk_table": RiskTable,
    "scaling": Scaling,
    "spans": Spans,
    "stacked_curves": StackedCurves,
    "super_learner": learners.SuperLearner,
    "terms": Terms,
    "trees": Trees,
    "trees_fit": TreesFit,
}
_NAMES = {cls: name for name, cls in _RECORDS.items()}
_PRIORS = {
    "Cauchy", "Exponential", "Gamma", "HalfCauchy", "HalfNormal", "InverseGamma", "Laplace",
    "Logistic", "LogNormal", "Normal", "StudentT", "Uniform",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class _UsersModel:
    """Stands for a model function, which is code and so is not in the file."""

    name: str

    def __call__(self, design: Any) -> Any:
        raise InputError(
            f"These draws are from your own model {self.name!r}, and a file holds no code. Load it "
            f"with bs.load(path, model={self.name})."
        )


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    fields = dict(value if isinstance(value, dict) else vars(value))
    if isinstance(value, Program | learners.Bayesian) and (model := value.model) is not None:
        from bayesstack.bayes.default import SmoothModel

        if type(model) is not SmoothModel:
            name = (
                model.name
                if isinstance(model, _UsersModel)
                else getattr(model, "__name__", "model")
            )
            fields["model"] = _UsersModel(name)
    return fields


def _describe(value: Any) -> tuple[str, dict[str, Any]] | None:
    kind = type(value)
    if kind in _NAMES:
        return _NAMES[kind], _fields(value)
    if kind is _UsersModel:
        return "users_model", {"name": value.name}
    if kind.__module__ == "bayesstack.bayes.default":
        return "smooth_model", vars(value)
    if kind.__module__.startswith("numpyro.") and kind.__name__ in _PRIORS:
        return "prior", {"family": kind.__name__} | {
            k: np.asarray(getattr(value, k)) for k in value.arg_constraints
        }
    return None


def _rebuild(name: str, fields: dict[str, Any], model: Callable[..., Any] | None) -> Any:
    if name == "users_model":
        return _UsersModel(fields["name"]) if model is None else model
    if name == "smooth_model":
        from bayesstack.bayes.default import SmoothModel

        return SmoothModel(**fields)
    if name == "prior" and fields["family"] in _PRIORS:
        from numpyro import distributions

        return getattr(distributions, fields.pop("family"))(**fields)
    cls = _RECORDS[name]
    if not issubclass(cls, Estimator):
        return cls(**fields)
    estimator = cls(**{key: value for key, value in fields.items() if not key.endswith("_")})
    for key in fields.keys() - estimator.get_params(deep=False).keys():
        setattr(estimator, key, fields[key])
    return estimator


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Save a result, a nuisance or one of our models as netCDF, with no pickle.

    The write is atomic: if it fails, an earlier file at the path is left whole. The file holds
    data about subjects, such as their follow-up times and predictions, so keep it as you would
    the cohort.
    """
    if type(obj) not in _NAMES:
        raise archive.Unsavable(
            f"A {type(obj).__name__} cannot be saved. save takes a result, a nuisance or one of "
            "bayesstack's own models; for others use pickle, knowing that loading it runs code."
        )
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"{str(target)!r} is a folder, or is in one that does not exist.")
    archive.write(obj, target, _describe)


def load(path: str | os.PathLike[str], *, model: Callable[..., Any] | None = None) -> Any:
    """Load what ``save`` saved. No code from the file is run.

    Args:
        path: The file.
        model: Your own NumPyro model, if the saved object was fitted with one. Without it the
            object loads, but cannot predict.
    """

    def rebuild(name: str, fields: dict[str, Any], version: int) -> Any:
        return _rebuild(name, migrated(name, fields, version), model)

    return archive.read(Path(path), rebuild)


class Checkpoint(MutableMapping[str, Any]):
    """A folder of an analysis's finished stages, for ``vim(checkpoint=...)``.

    A stage's name holds a checksum of its data and settings, so other work is never mixed in. A
    stage with an outside learner cannot be saved, and is fitted again.

    Args:
        folder: Made if it does not exist.
        model: As in ``load``.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, model: Callable[..., Any] | None = None
    ) -> None:
        self.folder, self.model = Path(folder), model

    def _path(self, key: object) -> Path:
        return self.folder / f"{key}.nc"

    def __contains__(self, key: object) -> bool:
        return all_agree(self._path(key).is_file())

    def __getitem__(self, key: str) -> Any:
        if not self._path(key).is_file():
            raise KeyError(key)
        return load(self._path(key), model=self.model)

    def __setitem__(self, key: str, value: Any) -> None:
        if jax.process_index() == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            with suppress(archive.Unsavable):
                save(value, self._path(key))

    def __delitem__(self, key: str) -> None:
        self._path(key).unlink()

    def __iter__(self) -> Iterator[str]:
        return (path.stem for path in sorted(self.folder.glob("[!.]*.nc")))

    def __len__(self) -> int:
        return len(list(iter(self)))
