"""The objects that a saved file may hold, each as a record with a fixed name and its fields.

``save`` gives ``describe`` to ``archive``, to take objects apart, and ``load`` uses ``rebuild`` to
put them together again. Only the classes that this module lists can be built from a file.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesstack import learners
from bayesstack.bayes.design import Program
from bayesstack.bayes.detail import Detail
from bayesstack.core.least_squares import LinearModel
from bayesstack.core.network import NetworkWeights
from bayesstack.core.pooled import Knots, Terms
from bayesstack.core.risk_table import RiskTable
from bayesstack.core.sample import Features, Survival
from bayesstack.core.trees import Trees
from bayesstack.data.features import Encoder
from bayesstack.data.values import seed_number
from bayesstack.errors import InputError
from bayesstack.estimator import Estimator
from bayesstack.importance.curves.late_entry import Entries
from bayesstack.importance.curves.nuisance import (
    CurvePair,
    FittedNuisance,
    FoldModels,
    GivenCurves,
    Nuisance,
)
from bayesstack.importance.inputs.comparisons import Comparisons
from bayesstack.importance.oracles.fitted import FittedOracles, OracleFit
from bayesstack.importance.predictiveness.shares import ShapleyTerms
from bayesstack.importance.results.diagnostics import Diagnostics
from bayesstack.importance.results.influence import Influence
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.io.first_rows import SavedRows
from bayesstack.learners.batches.solver import Ensemble, NestedFit
from bayesstack.learners.mlp import PooledNetworkFit, RealNetworkFit
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.learners.ridge.solver import RidgeFit, Scaling
from bayesstack.learners.smooth.basis import Basis
from bayesstack.learners.smooth.solver import PooledTermsFit, RealTermsFit
from bayesstack.learners.training import NetworkInputs
from bayesstack.learners.trees.boosting import TreesFit
from bayesstack.learners.trees.in_time import TreesInTime
from bayesstack.survival.cox import CoxNet, CoxNetCV
from bayesstack.survival.kaplan_meier import KaplanMeier
from bayesstack.survival.neural import DeepHit, DeepSurv
from bayesstack.survival.replicates import TrainingData
from bayesstack.survival.stacked.hazards import Hazards
from bayesstack.survival.stacked.stacked_curves import Blend, StackedCurves
from bayesstack.survival.stacking import GlobalStacking, LocalStacking

# These names and their records' fields are the file format, which tests/data/format.json pins. A
# class may move or be renamed, and _STORED_AS lets a field be renamed. Any other change to the
# fields, or to what they mean, needs a new format version and a migration.
RECORDS: dict[str, type] = {
    "additive": learners.Additive,
    "basis": Basis,
    "bayesian": learners.Bayesian,
    "blend": Blend,
    "boosted_trees": learners.BoostedTrees,
    "comparisons": Comparisons,
    "cox_net": CoxNet,
    "cox_net_cv": CoxNetCV,
    "curve_pair": CurvePair,
    "deep_hit": DeepHit,
    "deep_surv": DeepSurv,
    "dense_fit": RidgeFit,
    "detail": Detail,
    "diagnostics": Diagnostics,
    "encoder": Encoder,
    "ensemble": Ensemble,
    "entries": Entries,
    "features": Features,
    "fitted_nuisance": FittedNuisance,
    "fitted_oracles": FittedOracles,
    "fold_models": FoldModels,
    "given_curves": GivenCurves,
    "global_stacking": GlobalStacking,
    "hazards": Hazards,
    "importance_result": ImportanceResult,
    "influence": Influence,
    "interactions": learners.Interactions,
    "kaplan_meier": KaplanMeier,
    "knots": Knots,
    "linear": learners.Linear,
    "linear_model": LinearModel,
    "local_stacking": LocalStacking,
    "mean": learners.Mean,
    "mlp": learners.MLP,
    "nested_fit": NestedFit,
    "network": NetworkWeights,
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
    "shares": ShapleyTerms,
    "spans": SavedRows,
    "stacked_curves": StackedCurves,
    "super_learner": learners.SuperLearner,
    "survival": Survival,
    "terms": Terms,
    "training": TrainingData,
    "trees": Trees,
    "trees_fit": TreesFit,
    "trees_in_time": TreesInTime,
}
_NAMES = {cls: name for name, cls in RECORDS.items()}
# For each record, this maps a field's name in the class to its name in a file, where they differ.
_STORED_AS = {"basis": {"transformed_columns": "carriers"}}
# These NumPyro distributions can be saved as priors.
_PRIORS = {
    "Cauchy", "Exponential", "Gamma", "HalfCauchy", "HalfNormal", "InverseGamma", "Laplace",
    "Logistic", "LogNormal", "Normal", "StudentT", "Uniform",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class _UsersModel:
    """A placeholder for the user's model function, which is code and so is not in the file."""

    name: str

    def __call__(self, design: Any) -> Any:
        raise InputError(
            f"These draws are from your own model {self.name!r}, and a file holds no code. Load it "
            f"with bs.load(path, model={self.name})."
        )


def _our_models() -> dict[str, type]:
    """Return our Bayesian models by record name. They import NumPyro, so are not in RECORDS."""
    from bayesstack.bayes.default import SmoothModel
    from bayesstack.io.first_model import FirstModel

    return {"first_model": FirstModel, "smooth_model": SmoothModel}


def _fields(value: Any) -> dict[str, Any]:
    """Return an object's fields, with a JAX key as a number and a user's model by its name."""
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    fields = dict(value if isinstance(value, dict) else vars(value))
    if isinstance(value, Features):
        del fields["evaluated"]
    if isinstance(fields.get("random_state"), jax.Array):
        fields["random_state"] = seed_number(fields["random_state"])
    model = value.model if isinstance(value, Program | learners.Bayesian) else None
    if model is not None and type(model) not in (_UsersModel, *_our_models().values()):
        fields["model"] = _UsersModel(getattr(model, "__name__", "model"))
    return fields


def describe(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Return a value's record name and fields, or ``None`` if it is not a record."""
    kind = type(value)
    if kind in _NAMES:
        stored_as = _STORED_AS.get(_NAMES[kind], {})
        return _NAMES[kind], {stored_as.get(k, k): field for k, field in _fields(value).items()}
    if kind is _UsersModel:
        return "users_model", {"name": value.name}
    if kind.__module__.startswith(("bayesstack.bayes.", "bayesstack.io.first_model")):
        return next(((k, vars(value)) for k, cls in _our_models().items() if cls is kind), None)
    if kind.__module__.startswith("numpyro.") and kind.__name__ in _PRIORS:
        return "prior", {"family": kind.__name__} | {
            k: np.asarray(getattr(value, k)) for k in value.arg_constraints
        }
    return None


def rebuild(name: str, fields: dict[str, Any], model: Callable[..., Any] | None) -> Any:
    """Build the object for a record. ``model`` is the user's NumPyro model, if they gave it."""
    if name == "users_model":
        return _UsersModel(fields["name"]) if model is None else model
    if name in ("first_model", "smooth_model"):
        return _our_models()[name](**fields)
    if name == "prior" and fields["family"] in _PRIORS:
        from numpyro import distributions

        return getattr(distributions, fields.pop("family"))(**fields)
    cls = RECORDS[name]
    field_names = {stored: k for k, stored in _STORED_AS.get(name, {}).items()}
    fields = {field_names.get(stored, stored): field for stored, field in fields.items()}
    if not issubclass(cls, Estimator):
        return cls(**fields)
    # Fitted attributes end in an underscore, as in scikit-learn, and are set after construction.
    estimator = cls(**{key: value for key, value in fields.items() if not key.endswith("_")})
    for key in fields.keys() - estimator.get_params(deep=False).keys():
        setattr(estimator, key, fields[key])
    return estimator
