"""Turning the text of command-line options into names, times and estimators.

``jobs`` calls these functions to build the arguments of a fit.
"""

import importlib.util
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from bayesstack import learners
from bayesstack.data.levels import Spellings
from bayesstack.data.values import read_times
from bayesstack.errors import InputError, choose
from bayesstack.survival.stacking import GlobalStacking, LocalStacking, Stacking

# These set up scikit-learn's "forest" and "boosting". Larger leaves, shallower trees and a lower
# learning rate each give a smoother fit.
_FOREST_LEAF_SIZE = 20
_BOOSTING_DEPTH = 3
_BOOSTING_RATE = 0.05


def names_in(given: Iterable[str] | None, known: Iterable[str] = ()) -> list[str]:
    """Split the values of a repeatable option at commas, into one list of names.

    A name that is another spelling of one in ``known`` is returned as ``known`` spells it.
    """
    return Spellings(known).each(given)


def times_in(text: str | None, option: str = "--times") -> np.ndarray | None:
    """Read times with commas between. A comma that looks like a thousands separator is refused."""
    if text is not None and re.search(r"\d,0\d\d", text):
        raise InputError(f"{option} is {text!r}. Commas part the times, so write 1000, not 1,000.")
    return None if text is None else read_times(names_in([text]), option)


def load_model(path: Path | None) -> Callable[..., Any] | None:
    """Run the Python file that ``--model`` names, and return the NumPyro ``model`` it defines."""
    if path is None:
        return None
    spec = importlib.util.spec_from_file_location("bayesstack_user_model", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"--model is {str(path)!r}, which is not a Python file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path.name} raised {type(error).__name__}: {error}") from error
    if not callable(getattr(module, "model", None)):
        raise InputError(f"{path.name} must define a function model(design). See models/.")
    return module.model


def _trees(kind: str, classifier: bool, **settings: Any) -> Any:
    """Build one of scikit-learn's tree ensembles, as a classifier or a regressor."""
    from sklearn import ensemble

    return getattr(ensemble, kind + ("Classifier" if classifier else "Regressor"))(**settings)


def learner_from(
    given: list[str] | None, options: SimpleNamespace, model: Any, classifier: bool
) -> Any:
    """Build the named learner, or a Super Learner of several. With no names, return ``None``.

    ``model`` is the NumPyro model for a Bayesian learner. ``classifier`` says whether
    scikit-learn's learners are to classify, as for curves, or to regress, as for oracles.
    """
    makers: dict[str, Callable[[], Any]] = {
        "super": learners.SuperLearner,
        "mean": learners.Mean,
        "linear": learners.Linear,
        "glm": lambda: learners.Linear(penalty=0),
        "additive": learners.Additive,
        "interactions": learners.Interactions,
        "ridge": learners.Ridge,
        "trees": learners.BoostedTrees,
        "mlp": learners.MLP,
        "bayesian": lambda: learners.Bayesian(model, options.method),
        "forest": lambda: _trees("RandomForest", classifier, min_samples_leaf=_FOREST_LEAF_SIZE),
        "boosting": lambda: _trees(
            "HistGradientBoosting",
            classifier,
            max_depth=_BOOSTING_DEPTH,
            learning_rate=_BOOSTING_RATE,
        ),
    }
    chosen = [choose("A learner", name.lower(), makers)() for name in names_in(given)]
    return learners.SuperLearner(chosen) if len(chosen) > 1 else next(iter(chosen), None)


def stacking_from(options: SimpleNamespace, model: Any, **more: Any) -> Stacking:
    """Build the curve estimator that the options describe.

    A NumPyro model implies a Bayesian learner, and is refused if ``--learner`` names only others.
    """
    names = options.learner or (["bayesian"] if model is not None else None)
    is_bayesian = "bayesian" in [name.lower() for name in names_in(names)]
    if not is_bayesian and (model is not None or options.method not in ("auto", "laplace")):
        raise InputError(
            "--model and --method are for --learner bayesian. Add that, or leave them out."
        )
    estimator_class = choose(
        "--stacking", options.stacking, {"global": GlobalStacking, "local": LocalStacking}
    )
    return estimator_class(
        learner_from(names, options, model, classifier=True), options.bin_size, **more
    )
