"""Makes the saved files of one format version, and the answers that they must keep giving.

Run it with that version's code. It adds the files that are missing, and never remakes one.
"""

import json
import tempfile
from functools import partialmethod
from pathlib import Path
from unittest import mock

import numpy as np
import xarray

import bayesstack as bs
from bayesstack import learners
from bayesstack.importance.curves.nuisance import CurvePair
from bayesstack.learners import MLP, Bayesian, Linear, SuperLearner

X, Y = (frame[:686:12] for frame in bs.datasets.load_gbsg())
X = X[["nodes", "grade"]]
TIMES = [600, 1200]
SMALL = {"hidden": (4,), "max_steps": 30, "validation_fraction": 0}
LATE = bs.surv(Y["time"], Y["event"], np.minimum(np.arange(58) % 7 * 40, Y["time"] - 1))
BENT = np.maximum(X["nodes"] - 4, 0) ** 2 * (X["grade"] == 2) + np.cos(np.arange(58))


def answer(saved):
    """Numbers that depend on everything that the object holds."""
    if isinstance(saved, bs.ImportanceResult):
        has_two = saved.oracle is not None and "orders" not in saved.settings
        rest = saved.predictions("nodes")[0][:3] if has_two else []
        return np.append(saved.table[["estimate", "se"]], rest)
    if isinstance(saved, bs.Nuisance):
        return np.ravel(saved.event_survival[:3])
    if hasattr(saved, "out_of_fold"):
        # The answers on record took each of TIMES for one step, as vim reads its default grid.
        with mock.patch.object(CurvePair, "on", partialmethod(CurvePair.on, fine=True)):
            return saved.out_of_fold(X, TIMES).event_survival[:3].ravel()
    if isinstance(saved, bs.learners.Learner):
        return saved.predict(X[:3])
    if len(saved.causes_) > 1:
        return saved.predict_cumulative_incidence(X[:3], TIMES).to_numpy().ravel()
    return saved.predict_survival_function(X[:3], TIMES).to_numpy().ravel()


def each_learner():
    """Every learner that can be saved: on a real outcome, and in stacking."""
    settings = {"MLP": SMALL, "Bayesian": {"draws": 4, "chains": 1}}
    names = ["Mean", "Linear", "Additive", "Interactions", "MLP", "SuperLearner", "Bayesian"]
    for name in names + [new for new in ("Ridge", "BoostedTrees") if hasattr(learners, new)]:
        make = getattr(learners, name)
        yield f"real_{name}", make(**settings.get(name, {})).fit(X, BENT)
        yield f"stacked_{name}", bs.GlobalStacking(make(**settings.get(name, {}))).fit(X, Y)


def each_design():
    """Competing causes with late entry and clusters; and Shapley shares."""
    status = np.where(Y["event"], "relapse", np.where(np.arange(58) % 3, "alive", "death"))
    y = bs.surv(Y["time"], status, LATE["entry"], "relapse", "death", "alive")
    pairs = np.arange(58) // 2
    for model in (bs.KaplanMeier(), bs.CoxNet(0), bs.GlobalStacking(Linear())):
        yield f"causes_{type(model).__name__}", model.fit(X, y, cluster=pairs)
    quick = {"times": TIMES, "folds": 2, "oracle": Linear(), "nuisance": bs.LocalStacking(Linear())}
    yield "design_result", (result := bs.vim(X, y, cluster=pairs, start=0, **quick))
    yield "design_nuisance", result.nuisance
    yield "shapley_result", bs.shapley(X, Y, **quick)


def objects():
    quick = {"times": TIMES, "folds": 2, "oracle": Linear()}
    yield from each_learner()
    yield "binary_learner", SuperLearner([Linear(), MLP(**SMALL)]).fit(X, Y["event"])
    yield "result", bs.vim(X, Y, times=TIMES, folds=2)
    pair = bs.vim(X, Y, nuisance=(bs.CoxNet(), bs.KaplanMeier()), **quick).nuisance
    yield "nuisance", pair
    yield "nuisance_of_arrays", (arrays := pair.out_of_fold(X, TIMES))
    yield "given_curves", bs.vim(X, Y, nuisance=arrays, **quick).nuisance
    yield "uncensored_result", bs.vim(X, BENT, measure="anova", repeats=2, oracle=Linear())
    drawn = bs.LocalStacking(Bayesian(draws=4, chains=1))
    yield "bayesian_result", bs.vim(X, Y, nuisance=drawn, **quick)
    yield "cox_net", (cox := bs.CoxNet(0.01).fit(X, Y))
    yield "permutation_result", bs.permutation_importance(cox, X, Y, repeats=2)
    mixed = SuperLearner([MLP(**SMALL), SuperLearner([Linear()])])
    yield "local_stacking", bs.LocalStacking(mixed).fit(X, Y)
    yield "late_entry", bs.GlobalStacking(Linear(), time_basis="dummy", form="exp").fit(X, LATE)
    seen = bs.surv(Y["time"], np.ones(58), Y["time"] + np.arange(58) % 7 * 200)
    backwards = bs.LocalStacking(Linear(), bin_size=None, direction="retrospective")
    yield "retrospective", backwards.fit(X, seen)
    yield "kaplan_meier", bs.KaplanMeier().fit(X, Y)
    yield "cox_net_cv", bs.CoxNetCV(penalties=5, folds=3).fit(X, Y)
    yield "deep_surv", bs.DeepSurv(**SMALL).fit(X, Y)
    yield "deep_hit", bs.DeepHit(**SMALL).fit(X, Y)
    yield from each_design()


def format_version():
    with tempfile.TemporaryDirectory() as folder:
        bs.save(bs.KaplanMeier(), path := Path(folder) / "any.nc")
        return xarray.load_dataset(path).attrs["format_version"]


if __name__ == "__main__":
    folder = Path(__file__).parent / f"saved-{format_version()}"
    folder.mkdir(exist_ok=True)
    record = folder / "answers.json"
    answers = json.loads(record.read_text()) if record.exists() else {}
    for name, value in objects():
        if name not in answers:
            bs.save(value, folder / f"{name}.nc")
            answers[name] = answer(value).tolist()
    record.write_text(json.dumps(answers, indent=1) + "\n")
