"""From command-line options to names, times and estimators."""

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


def names_in(given: Iterable[str] | None, known: Iterable[str] = ()) -> list[str]:
    """Names from repeated options with commas between. Known ones may be spelled otherwise."""
    return Spellings(known).each(given)


def times_in(text: str | None, option: str = "--times") -> np.ndarray | None:
    """Times with commas between."""
    if text is not None and re.search(r"\d,0\d\d", text):
        raise InputError(f"{option} is {text!r}. Commas part the times, so write 1000, not 1,000.")
    return None if text is None else read_times(names_in([text]), option)


def load_model(path: Path | None) -> Callable[..., Any] | None:
    """Run the user's file, and take its ``model``."""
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
    from sklearn import ensemble

    return getattr(ensemble, kind + ("Classifier" if classifier else "Regressor"))(**settings)


def learner_from(
    given: list[str] | None, options: SimpleNamespace, model: Any, classifier: bool
) -> Any:
    """One learner, or a Super Learner of several; ``None`` for the default."""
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
        "forest": lambda: _trees("RandomForest", classifier, min_samples_leaf=20),
        "boosting": lambda: _trees(
            "HistGradientBoosting", classifier, max_depth=3, learning_rate=0.05
        ),
    }
    chosen = [choose("A learner", name.lower(), makers)() for name in names_in(given)]
    return learners.SuperLearner(chosen) if len(chosen) > 1 else next(iter(chosen), None)


def stacking_from(options: SimpleNamespace, model: Any, **more: Any) -> Stacking:
    """The curve estimator that the options describe. A model implies a Bayesian learner."""
    names = options.learner or (["bayesian"] if model is not None else None)
    bayesian = "bayesian" in [name.lower() for name in names_in(names)]
    if not bayesian and (model is not None or options.method not in ("auto", "laplace")):
        raise InputError(
            "--model and --method are for --learner bayesian. Add that, or leave them out."
        )
    kind = choose(
        "--stacking", options.stacking, {"global": GlobalStacking, "local": LocalStacking}
    )
    return kind(learner_from(names, options, model, classifier=True), options.bin_size, **more)
