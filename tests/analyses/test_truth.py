"""Estimates against the known answers of simulated designs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesstack as bs
from bayesstack.learners import Interactions, Linear

TRUTH = pd.read_csv(Path(__file__).parents[1] / "data/lognormal_truth.csv")
GROUPS = {"x1": ["x1"], "x2": ["x2"], "x6": ["x6"], "x1+x6": ["x1", "x6"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "wrong"),
    [
        ("correlated", None),
        ("independent", None),
        ("correlated", "event"),
        ("correlated", "censoring"),
    ],
)
def test_every_measure_is_near_the_truth_if_either_curve_is_right(design, wrong):
    cohort = bs.datasets.make_lognormal(20_000, correlated=design == "correlated")
    X, y = cohort
    nuisance = bs.GlobalStacking(Interactions())  # the whole library is slow at this size
    if wrong:
        grid = np.linspace(0.01, 0.9, 90)
        curves = {
            "event": cohort.true_survival(X, grid),
            "censoring": cohort.true_censoring(X, grid),
        }
        curves[wrong] = getattr(cohort, "true_survival" if wrong == "event" else "true_censoring")(
            -X, 1.5 * grid
        )
        nuisance = bs.Nuisance(grid, curves["event"], curves["censoring"])
    truth = TRUTH[TRUTH["design"] == design]
    table = bs.vim(
        X,
        y,
        measure=list(truth["measure"].unique()),
        times=[0.5, 0.9],
        groups=GROUPS,
        nuisance=nuisance,
        oracle=None if (design, wrong) == ("correlated", None) else Interactions(),
    ).table
    rows = truth.merge(table, on=["group", "measure", "time"])
    assert len(rows) == len(truth)
    assert ((rows["estimate"] - rows["importance"]).abs() < 3.5 * rows["se"]).all()


def test_uncensored_designs():
    linear = bs.vim(*bs.datasets.make_regression(5000), measure=["r_squared", "mse", "anova"]).table
    np.testing.assert_allclose(linear["estimate"][[0, 1, 4, 5]], [9 / 11, 1 / 11] * 2, atol=0.03)
    np.testing.assert_allclose(linear["estimate"][[2, 3]], [9, 1], rtol=0.1)
    np.testing.assert_allclose(linear["uncorrected"][[4, 5]], [9 / 11, 1 / 11], atol=0.03)
    quartic = bs.datasets.make_regression(5000, "quartic")
    np.testing.assert_allclose(
        bs.vim(*quartic, measure="r_squared").table["estimate"], 0.688, atol=0.06
    )
    blind = bs.vim(*quartic, measure="r_squared", oracle=Linear()).table
    assert (blind["achieved"] < 0.05).all()
    assert blind["lower_bound"].between(0.2, 0.688).all()


def test_a_binary_outcome():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 2))
    y = rng.uniform(size=5000) < expit(2 * X[:, 0])
    table = bs.vim(X, y, measure=["auc", "accuracy", "deviance"], groups=[0]).table
    risk = np.sort(expit(2 * rng.normal(size=10**6)))
    entropy = -np.mean(risk * np.log(risk) + (1 - risk) * np.log1p(-risk))
    auc = risk @ np.cumsum(1 - risk) / (risk.sum() * (1 - risk).sum())
    truth = [auc - 0.5, np.maximum(risk, 1 - risk).mean() - 0.5, 1 - entropy / np.log(2)]
    assert (np.abs(table["estimate"] - truth) < 3 * table["se"]).all()


@pytest.mark.parametrize("known", [True, False])
def test_two_phase_sampling_is_corrected_where_complete_cases_are_not(known):
    X, y = bs.datasets.make_regression(5000)
    chance = np.where(y.abs() > 3, 0.8, 0.15)
    sampled = np.random.default_rng(1).uniform(size=5000) < chance
    options = {"measure": "r_squared", "groups": ["x2"], "oracle": Linear()}
    design = bs.TwoPhase(sampled, chance if known else None)
    row = bs.vim(X.assign(x2=X["x2"].where(sampled)), y, two_phase=design, **options).table.iloc[0]
    assert abs(row["estimate"] - 1 / 11) < 3 * row["se"]
    assert row["large"] == pytest.approx(10 / 11, abs=0.015)
    if known:
        naive = bs.vim(X[sampled], y[sampled], **options).table.iloc[0]
        assert abs(naive["estimate"] - 1 / 11) > 5 * naive["se"]


def test_an_outcome_missing_at_random():
    X, y = bs.datasets.make_regression(5000)
    chance = np.where(X["x1"].abs() > 1, 0.8, 0.15)
    sampled = np.random.default_rng(1).uniform(size=5000) < chance
    table = bs.vim(
        X,
        y.where(sampled),
        measure="r_squared",
        two_phase=bs.TwoPhase(sampled, chance),
        inference="split",
        oracle=Linear(),
    ).table
    assert (np.abs(table["estimate"] - [9 / 11, 1 / 11]) < 3 * table["se"]).all()
