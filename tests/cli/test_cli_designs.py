import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from test_cli import run  # noqa: F401

import bayesstack as bs

ROLES = ["--event-value", "relapse", "--competing", "death", "--censored", "alive,moved"]
OUTCOME = ["--time", "days", "--event", "status"]
STATUS = {"event_value": "relapse", "competing": "death", "censored": ["alive", "moved"]}


def visits():
    """Three for each of 150 patients, each repeating the outcome."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"pid": np.arange(150), "days": rng.integers(5, 400, 150)})
    table["status"] = rng.choice(["relapse", "death", "alive", "moved"], 150)
    table = table.merge(pd.DataFrame({"day": [0, 40, 80]}), how="cross")
    table["marker"] = rng.integers(1000, size=450)
    table.to_csv("visits.csv", index=False)
    return table


def test_landmarks_of_repeated_patients_equal_the_library(run):  # noqa: F811
    table = visits()
    options = [*OUTCOME, "--id", "pid", "--visit-time", "day", "--landmark", "10,50"]
    options += ["--times", "150", "--start", "20", "--learner", "linear", "--oracle", "linear"]
    assert "--competing" in run("vim", "visits.csv", *options, *ROLES[:2])
    printed = run("vim", "visits.csv", *options, *ROLES)
    y = bs.surv(table.pop("days"), table.pop("status"), **STATUS)
    X, y, cluster = bs.landmark(table, y, at=[10, 50], id="pid", time="day")
    linear = {"nuisance": bs.GlobalStacking(bs.learners.Linear()), "oracle": bs.learners.Linear()}
    assert repr(bs.vim(X, y, times=150, start=20, cluster=cluster, **linear)) in printed
    assert "clusters. The risk is the incidence of 'relapse'" in printed


def test_curves_write_each_cause_from_a_start(run):  # noqa: F811
    table = visits().query("day == 0").drop(columns="day")
    table.to_csv("first.csv", index=False)
    options = ["--id", "pid", "--times", "200", "--start", "50", "--learner", "mean"]
    assert "incidence.png" in run("curves", "first.csv", *OUTCOME, *ROLES, *options)
    model = bs.KaplanMeier().fit(None, bs.surv(table["days"], table["status"], **STATUS))
    found = pd.read_csv(Path("results/incidence.csv")).groupby("cause")["200"]
    for cause, values in found:
        expected = model.predict_cumulative_incidence(None, 200, cause, start=50).iloc[0, 0]
        np.testing.assert_allclose(values, [expected] * 150, atol=1e-6)
    assert list(found.groups) == ["death", "relapse"]


def test_statuses_and_intervals_as_registries_write_them(run):  # noqa: F811
    faults, quick = Path(__file__).parents[1] / "data/faults", ["--learner", "mean", "--overwrite"]
    adam = [faults / "cnsr.csv", "--time", "AVAL", "--event", "CNSR", "--id", "USUBJID", *quick]
    assert "--event-value" in run("curves", *adam)
    run("curves", *adam, "--event-value", "0", "--times", "21")
    np.testing.assert_allclose(pd.read_csv("results/curves.csv")["21"], 0.3)
    blank = [faults / "blank_cause.csv", "--time", "months", "--event", "cause", "--times", "8"]
    run("curves", *blank, "--event-value", "1", "--competing", "2", "--censored", "", *quick)
    np.testing.assert_allclose(pd.read_csv("results/incidence.csv")["8"], [0.2] * 20)
    rows = ["--time", "stop", "--entry", "start", "--event", "died", "--id", "id", "--overwrite"]
    rows += ["--stacking", "local", "--learner", "glm"]
    assert "id(s) 0, 1" in run("curves", faults / "intervals_overlapping.csv", *rows)
    with warnings.catch_warnings(action="error", category=bs.AnalysisWarning):
        printed = run("curves", faults / "intervals.csv", *rows)
    assert "Wrote" in printed and "separate" not in printed
