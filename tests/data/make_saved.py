"""Makes the saved files of one format version, and the answers that they must keep giving.

Run it once for a new version. Never remake an earlier version's files.
"""

import json
from pathlib import Path

import numpy as np

import bayesstack as bs
from bayesstack.data.archive import FORMAT_VERSION
from bayesstack.learners import MLP, Bayesian, BoostedTrees, Linear, Ridge, SuperLearner

X, Y = (frame[:686:12] for frame in bs.datasets.load_gbsg())
X = X[["nodes", "grade"]]
TIMES = [600, 1200]


def answer(saved):
    """Numbers that depend on everything that the object holds."""
    if isinstance(saved, bs.ImportanceResult):
        return np.append(saved.table[["estimate", "se"]], saved.predictions("nodes")[0][:3])
    if hasattr(saved, "out_of_fold"):
        return saved.out_of_fold(X, TIMES).event_survival[:3].ravel()
    if isinstance(saved, bs.learners.Learner):
        return saved.predict(X[:3])
    return saved.predict_survival_function(X[:3], TIMES).to_numpy().ravel()


if __name__ == "__main__":
    folder = Path(__file__).parent / f"saved-{FORMAT_VERSION}"
    folder.mkdir()
    small = {"hidden": (4,), "max_steps": 30, "validation_fraction": 0}
    result = bs.vim(X, Y, times=TIMES, folds=2)
    objects = {
        "result": result,
        "nuisance": bs.vim(
            X, Y, times=TIMES, folds=2, nuisance=(bs.CoxNet(), bs.KaplanMeier())
        ).nuisance,
        "global_stacking": bs.GlobalStacking().fit(X, Y),
        "local_stacking": bs.LocalStacking(
            SuperLearner([MLP(**small), SuperLearner([Linear()])])
        ).fit(X, Y),
        "bayesian": bs.GlobalStacking(Bayesian(bs.bayes.SmoothModel(), draws=10, chains=2)).fit(
            X, Y
        ),
        "kaplan_meier": bs.KaplanMeier().fit(X, Y),
        "cox_net_cv": bs.CoxNetCV(penalties=5, folds=3).fit(X, Y),
        "deep_surv": bs.DeepSurv(**small).fit(X, Y),
        "deep_hit": bs.DeepHit(**small).fit(X, Y),
        "learner": SuperLearner([Linear(), MLP(**small)]).fit(X, Y["time"]),
        "ridge": Ridge().fit(X, Y["event"]),
        "boosted_trees": BoostedTrees().fit(X, X["nodes"] > 3),
    }
    for name, value in objects.items():
        bs.save(value, folder / f"{name}.nc")
    answers = {name: answer(value).tolist() for name, value in objects.items()}
    (folder / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
