"""The accuracy of incidence curves, beside DeepHit and SurvivalBoost: `pip install hazardous`.

On simulated cohorts it is the mean squared distance from the true incidences of new subjects. On
real ones it is the share of Aalen-Johansen's integrated Brier score explained, by cause, in
five-fold cross-validation. --cohorts adds CSV files with time, status (0, 1, 2) and features.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from hazardous import SurvivalBoost
from hazardous.metrics import integrated_brier_score_incidence
from sklearn.model_selection import StratifiedKFold
from studies import STUDIES, Study
from workers import add_options, run_missing

import bayesstack as bs

MODELS = {
    "null": bs.KaplanMeier,
    "global": bs.GlobalStacking,
    "local": bs.LocalStacking,
    "deep_hit": bs.DeepHit,
    "survival_boost": lambda: SurvivalBoost(show_progressbar=False, random_state=0),
    # Its default of 100 iterations overfits cohorts of these sizes.
    "survival_boost_20": lambda: SurvivalBoost(n_iter=20, show_progressbar=False, random_state=0),
}


def stepped(x):
    """Cut-offs and an interaction, which suit trees."""
    both = (x[1] > 0) & (x[2] > 0)
    return [0.3 * np.exp(1.2 * (x[0] > 0.5) + 1.2 * both), 0.5 * np.exp(0.8 * x[1] * x[3])]


SIMULATED = {"smooth": STUDIES["competing"], "stepped": Study(stepped)}


def incidences(model, X, y, new, times):
    """Cause x subject x time. y has the columns duration and event, the cause."""
    fitted = MODELS[model]()
    if model.startswith("survival_boost"):
        curves = fitted.fit(X, y).predict_cumulative_incidence(new, times=times)
        return curves[:, 1:].swapaxes(0, 1)
    fitted.set_params(tail="flat")
    fitted.fit(X, bs.surv(y["duration"], y["event"], event_value=1, competing=2, censored=0))
    return np.array([fitted.predict_cumulative_incidence(new, times, k) for k in (1, 2)])


def coded(y, first, second):
    cause = y["ended_by"].map({first: 1, second: 2}).fillna(0).astype(int)
    return pd.DataFrame({"duration": y["time"], "event": cause})


def simulated(name, model, seed):
    study, times = SIMULATED[name], np.linspace(0.1, 2, 20)
    (X, y, _), new = study.sample(seed), study.sample(seed + 1000)[0]
    x = new.to_numpy().T
    true = [study.incidence(x, times[:, None]).T]
    true += [-np.expm1(-sum(study.rates(x))[:, None] * study.elapsed(times)) - true[0]]
    return 1000 * ((incidences(model, X, coded(y, 1, 2), new, times) - true) ** 2).mean((1, 2))


def real(name, model, seed):
    if name == "mgus2":
        X, y = bs.datasets.load_mgus2()
        y = coded(y, "progression", "death")
    else:
        X = pd.read_csv(name)
        y = pd.DataFrame({"duration": X.pop("time"), "event": X.pop("status")})
    X = pd.get_dummies(X, drop_first=True, dtype=float)
    times = np.quantile(y["duration"][y["event"] > 0], np.linspace(0.1, 0.9, 17))
    held_out = np.empty((2, len(X), len(times)))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(X, y["event"]):
        held_out[:, test] = incidences(model, X.iloc[train], y.iloc[train], X.iloc[test], times)
    return [integrated_brier_score_incidence(y, y, held_out[k - 1], times, k) for k in (1, 2)]


def losses(name, model, seed):
    warnings.simplefilter("ignore")
    found = (simulated if name in SIMULATED else real)(name, model, seed)
    return pd.DataFrame({"cohort": Path(name).stem, "model": model, "cause": [1, 2], "loss": found})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", nargs="*", default=[])
    parser.add_argument("--simulations", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=2, help="cross-validations")
    add_options(parser)
    args = parser.parse_args()
    names = {
        f"{Path(name).stem}-{model}-{seed}": (name, model, seed)
        for name in [*SIMULATED, "mgus2", *args.cohorts]
        for model in MODELS
        for seed in range(args.simulations if name in SIMULATED else args.repeats)
    }
    run_missing(losses, lambda *key: key, names, args)
    rows = pd.concat(pd.read_csv(args.out / f"{name}.csv", keep_default_na=False) for name in names)
    table = rows.pivot_table("loss", ["cohort", "cause"], "model", sort=False)
    print(f"Squared error x 1,000\n{table.loc[list(SIMULATED)].round(2).to_string()}")
    shares = 1 - table.drop(list(SIMULATED), level=0).pipe(lambda t: t.div(t.pop("null"), axis=0))
    print(f"Share explained\n{shares.round(3).to_string()}")
