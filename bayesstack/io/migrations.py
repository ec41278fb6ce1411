"""Bringing the records of earlier format versions up to date.

``load`` passes each record's fields through ``migrated`` before it builds the object. The numbers
here are those that each version's code had, so they must never change.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesstack.compute.arrays import pad, stack
from bayesstack.core.risk_table import RiskTable
from bayesstack.survival.replicates import TrainingData
from bayesstack.survival.stacked.stacked_curves import Blend

type Fields = dict[str, Any]


def _padded_times(times: np.ndarray, length: int) -> np.ndarray:
    return pad(times, length, constant_values=np.inf)


def _stacked_folds(fields: Fields) -> Fields:
    """Pad version 2's risk tables and knots to common lengths, and stack them.

    In that version each fold had a table of its own length, and each regression its own knots.
    """
    tables, knots = fields["tables"], fields["knots"]
    hazards, share = fields.pop("hazards"), fields.pop("share")
    length = max(len(table.times) for table in tables)
    padded = [
        RiskTable(
            _padded_times(t.times, length), pad(t.exits, length, 1), pad(t.present, length, 1)
        )
        for t in tables
    ]
    most_knots = max(1, *map(len, knots))
    return fields | {
        "tables": stack(padded),
        "knots": np.reshape(
            [_padded_times(its_knots, most_knots) for its_knots in knots],
            (len(tables), -1, most_knots),
        ),
        "blend": None if hazards is None else Blend(hazards, share, (0.1, 0.5)),
    }


def _scaled_trends(fields: Fields) -> Fields:
    """Scale a network's shapes in time, which version 2 did each time that it predicted."""
    knots = fields["knots"]
    return fields | {"knots": knots._replace(trend=knots.trend * [1.0, 0.3, 0.1])}


def _first_priors(fields: Fields) -> Fields:
    """Spell out the default model and priors of version 3, which are not today's."""
    from numpyro.distributions import HalfNormal, Normal

    from bayesstack.bayes.default import SmoothModel
    from bayesstack.io.first_model import FirstModel

    model, baseline = fields["model"], fields["baseline_prior"]
    if model is None:
        model = FirstModel(Normal(0.0, 0.7), HalfNormal(0.1), HalfNormal(0.1))
    elif type(model) is SmoothModel:
        model = FirstModel(model.linear, model.curve_scale, model.varying_scale)
    return {"model": model, "baseline_prior": Normal(0.0, 1.5) if baseline is None else baseline}


def _every_level(fields: Fields) -> Fields:
    """Fill in the fields that a posterior fit lacked in version 3.

    Its design had a column for every level and no products. Of the sampler's statistics, it kept
    only the divergences.
    """
    count, width = fields["masks"].shape
    statistics = {"diverging": fields.pop("diverging")}
    return fields | {
        "used": np.ones(width, bool),
        "leading": np.zeros((count, 0), int),
        "statistics": statistics,
        "methods": ("unknown",) * count,
        "detail": None,
    }


def _training_rows(fields: Fields) -> Fields:
    """Convert a Bayesian fit of version 3, which kept its regressions' rows but no outcome."""
    if fields.get("training_") is None:
        return fields
    features, spans, labels = fields["training_"]
    return fields | {"training_": TrainingData(features, spans, spans.weight.max(0), labels, None)}


def _level_tail(fields: Fields) -> Fields:
    """Set a flat tail, since up to version 4 a curve kept its last value past follow-up."""
    return fields | {"tail": "flat"}


_CURVE_ESTIMATORS = (
    "cox_net", "cox_net_cv", "deep_hit", "deep_surv", "global_stacking", "kaplan_meier",
    "local_stacking",
)  # fmt: skip

# For each version and record name, this has the function that updates the fields by one version.
_STEPS: dict[int, dict[str, Callable[[Fields], Fields]]] = {
    1: {
        # An indicator of missingness went with its feature's values.
        "comparisons": lambda fields: fields | {"flags": fields["sets"]},
        # No predictions for training subjects were kept, so these oracles get no allowance.
        "oracle_fit": lambda fields: fields | {"seen": fields["predictions"], "trained": 1.0},
        # Global stacking was not blended.
        "stacked_curves": lambda fields: fields | {"hazards": None, "share": None},
    },
    2: {
        "importance_result": lambda fields: fields | {"cells": None},
        "pooled_network_fit": _scaled_trends,
        "posterior_fit": lambda fields: fields | {"averaged": 200},
        "real_terms_fit": lambda fields: fields | {"hinges": np.array([-1.0, 0.0, 1.0, 2.0])},
        "stacked_curves": _stacked_folds,
    },
    3: {
        "global_stacking": _training_rows,
        "local_stacking": _training_rows,
        "posterior_fit": _every_level,
        "program": _first_priors,
    },
    4: {
        # Every learner was checked for memorising, and every subject had in-sample predictions.
        "oracle_fit": lambda fields: fields | {"may_memorise": True, "rows": None},
        "shares": lambda fields: fields | {"alone": None},
        **dict.fromkeys(_CURVE_ESTIMATORS, _level_tail),
    },
}


def migrated(name: str, fields: Fields, version: int) -> Fields:
    """Return the fields of a record from format ``version`` as the current format has them."""
    for older, records in _STEPS.items():
        if older >= version and name in records:
            fields = records[name](fields)
    return fields
