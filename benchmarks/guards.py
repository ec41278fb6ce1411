"""How often the guards against bad input stop a sound cohort.

Every cohort of the SurvSet package (Drysdale 2022) is saved as CSV and read, and its features are
searched for the outcome and its rows for copies: `pip install --no-deps SurvSet`. Then simulated
registries of independent subjects, in whole years, are searched for copies.
"""

import itertools
import tempfile
import warnings
from pathlib import Path

import numpy as np
from SurvSet.data import SurvLoader

import bayesstack as bs
from bayesstack.core.sample import Survival
from bayesstack.data.clusters import copies
from bayesstack.data.features import Encoder
from bayesstack.data.leaks import refuse_leaks
from bayesstack.data.outcome import read_survival

COHORTS = 200


def verdict(table, path):
    """Why a cohort is refused or has clusters, or ``None``."""
    roles = {"time": "time", "event": "event", "id": "pid"}
    if "time2" in table:
        roles |= {"entry": "time", "time": "time2"}
    table.assign(event=table["event"] > 0).to_csv(path, index=False)
    try:
        X, y = bs.read_cohort(path, **roles)
        features, outcome = Encoder.fit(X)[1], read_survival(y)
        refuse_leaks(features, outcome)
    except bs.InputError as refusal:
        return str(refusal)
    clusters = copies(features.values, outcome)
    return None if clusters is None else f"{len(X)} rows are {clusters.max() + 1} clusters."


def registry(seed, n, enrolment, follow_up):
    """Age is the time scale, and the features are the year of birth, sex and stage."""
    rng = np.random.default_rng(seed)
    entry, enrolled = 1.0 * rng.integers(40, 85, n), rng.integers(enrolment, size=n)
    sex, stage = rng.integers([2, 4], size=(n, 2)).T
    lived = np.ceil(rng.exponential(np.exp((95 - entry) / 12 - 0.3 * sex - 0.5 * stage)))
    followed = enrolment + follow_up - enrolled
    outcome = Survival(entry + np.minimum(lived, followed), lived <= followed, entry)
    return np.column_stack([2000 + enrolled - entry, sex, stage]), outcome


if __name__ == "__main__":
    warnings.simplefilter("ignore", bs.AnalysisWarning)
    loader = SurvLoader()
    with tempfile.TemporaryDirectory() as folder:
        names = list(loader.df_ds["ds"])
        for name in names:
            if found := verdict(loader.load_dataset(name)["df"], Path(folder) / "cohort.csv"):
                print(f"{name}: {found}", flush=True)
    print(f"Any others of the {len(names)} cohorts pass.\n")
    for settings in itertools.product([300, 2000, 20_000], [1, 5, 20], [1, 10]):
        count = sum(copies(*registry(seed, *settings)) is not None for seed in range(COHORTS))
        print("n = {}, {} years of enrolment and {} more:".format(*settings), end=" ")
        print(f"{count} of {COHORTS} are taken for copies", flush=True)
