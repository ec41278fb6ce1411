"""The test bed's truths, and the defaults on designs that resemble real cohorts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.neighbors import KNeighborsRegressor

import bayesstack as bs
from bayesstack.datasets import DESIGNS
from bayesstack.learners import Linear, Mean


@pytest.mark.parametrize("name", DESIGNS)
def test_cohorts_follow_their_true_curves_and_what_is_left_of_a_group_is_independent(name):
    design = DESIGNS[name]
    X, y = design.sample(4000)
    risk = 1 - design.true_survival(X, design.time).to_numpy()[:, 0]
    riskier = risk > np.median(risk)
    if design.censoring is None:
        observed = y.to_numpy(float)
    else:  # the events seen by then, against the true cumulative hazard that was lived through
        end = np.minimum(y["time"].to_numpy(), design.time)
        observed = (y["event"] & (y["time"] <= design.time)).to_numpy(float)
        risk = -np.log(design.survival({k: X[k].to_numpy() for k in X}, end))
    for half in (riskier, slice(None)):
        assert abs((observed - risk)[half].sum()) < 4 * np.sqrt(risk[half].sum() + 1)
    for columns in design.groups.values():
        explained = design.explained(X, columns) if design.explained else {}
        ranks = X.assign(**{k: X[k] - mean for k, mean in explained.items()}).rank().fillna(0)
        correlation = np.corrcoef(ranks[columns].T, ranks.drop(columns=columns).T)
        assert np.abs(correlation[: len(columns), len(columns) :]).max() < 0.08


def test_true_importances_match_closed_forms():
    def variance_of_risk(explained):  # of Phi(m / root(1 + hidden)), with m normal
        return np.arcsin(explained / (1 + 0.66)) / (2 * np.pi)

    def concordance(explained):  # of two normal log times, when nearly everybody has the event
        return 0.5 + np.arcsin(np.sqrt(explained / (1 + 0.66))) / np.pi

    size, design = {"subjects": 20_000, "donors": 30}, DESIGNS["genes"]
    brier = variance_of_risk(0.66) - variance_of_risk(0.34)
    assert design.true_importance("brier", **size)["genes"] == pytest.approx(brier, rel=0.04)
    whole = bs.datasets.Design(**vars(design) | {"time": 12, "groups": {"x1": ["x1"]}})
    gain = concordance(0.66) - concordance(0.41)
    assert whole.true_importance("c_index", **size)["x1"] == pytest.approx(gain, rel=0.08)


def test_the_truths_of_correlated_groups_match_quadrature():
    table = pd.read_csv(Path(__file__).parents[1] / "data/lognormal_truth.csv")
    table = table.query("design == 'correlated' and time == 0.9 and measure == 'brier'")
    found = DESIGNS["lognormal"].true_importance("brier", subjects=40_000, donors=50)
    np.testing.assert_allclose(
        found, table.set_index("group")["importance"][found.index], 0.04, 1e-6
    )


def with_true_curves(name, n, groups=None, **options):
    design = DESIGNS[name]
    X, y = design.sample(n)
    grid = np.linspace(0.02, design.time, 30)
    censoring = design.censoring({k: X[k].to_numpy() for k in X}, grid[:, None]).T
    curves = bs.Nuisance(grid, design.true_survival(X, grid), censoring)
    asked = {"measure": ["auc", "brier"], "times": [design.time], "nuisance": curves}
    return bs.vim(X, y, groups=groups or design.assessed, **asked, **options)


@pytest.mark.parametrize("name", ["derived_flag", "derived_bmi", "missing"])
def test_useless_columns_have_no_importance_and_others_are_covered(name, guarded_se):
    result, design = with_true_curves(name, 4000), DESIGNS[name]
    for measure, rows in (
        result.table.assign(se=guarded_se(result)).set_index("group").groupby("measure")
    ):
        truth = design.true_importance(measure, subjects=20_000, donors=50)
        assert truth.between(rows["ci_low"], rows["ci_high"]).all()
        assert (rows["achieved"] < 0.7 * rows["se"])[list(design.useless)].all()
    assert ("Missingness itself" in repr(result)) == (name == "missing")


def test_a_baseline_knows_what_is_missing_and_can_compute_a_derived_column():
    added = with_true_curves("missing", 4000, ["x6"], baseline=["x1"]).table
    assert (added["p_value"] > 0.05).all()
    added = with_true_curves("derived_bmi", 4000, ["bmi", "x3"], baseline=["x1", "x2"]).table
    assert (added["p_value"] < 0.2).tolist() == [False, True] * 2


def test_chance_missingness_is_not_reported():
    X, y = bs.datasets.make_regression(500)
    gaps = np.random.default_rng(0).uniform(size=X.shape) < 0.1
    result = bs.vim(X.mask(gaps), y, measure="mse", oracle=Linear())
    assert "filled in" in repr(result)
    assert "Missingness itself" not in repr(result)


def test_many_weak_effects_are_covered_only_with_the_allowance():
    row = with_true_curves("genes", 1000).table.iloc[2]
    assert row["achieved"] + 1.96 * row["se"] < row["ci_high"]
    assert row["achieved"] < row["estimate"] - row["se"]
    assert abs(row["estimate"] - 0.0324) < 2.5 * row["se"]
    assert row["estimate"] == pytest.approx(row["large"] - row["small"])


def test_a_wide_small_cohort_cannot_bound_the_importance():
    table = with_true_curves("wide", 150).table
    assert (table["ci_high"] > [0.11, 0.042]).all()


def noise(n, columns):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(n, columns))), rng.normal(size=n)


@pytest.mark.parametrize("training_rows", [None, 2000])
def test_the_allowance_of_least_squares_is_its_known_excess_risk(training_rows):
    X, y = noise(4000, 100)
    asked = {"measure": "mse", "groups": {"all": list(X)}, "oracle": Linear(penalty=0)}
    row = bs.vim(X, y, training_rows=training_rows, **asked).table.iloc[0]
    excess = 100 / (0.8 * (training_rows or 4000))
    assert row["estimate"] - row["achieved"] == pytest.approx(excess, rel=0.3)
    assert row["p_value"] > 0.05


@pytest.mark.parametrize("inference", ["split", "paired"])
def test_the_published_estimators_get_no_allowance(inference):
    table = bs.vim(*noise(500, 3), measure="mse", oracle=Linear(), inference=inference).table
    assert table["estimate"].equals(table["achieved"])
    np.testing.assert_allclose(table["ci_high"] + table["ci_low"], 2 * table["estimate"])


def test_a_learner_that_memorises_gets_no_allowance():
    table = bs.vim(*noise(500, 3), measure="r_squared", oracle=KNeighborsRegressor(1)).table
    assert (table["estimate"] < 0.01).all()
    assert (table["large"] < -0.2).all()
    assert (table["ci_high"] >= 0).all()


@pytest.mark.parametrize("columns", [1, 40])
def test_finding_nothing_leaves_room_for_what_could_not_be_found(columns):
    X, y = noise(2000, 40)
    asked = {"groups": {"group": list(range(columns))}, "oracle": Mean()}
    row = bs.vim(X, y > 0, measure="auc", **asked).table.iloc[0]
    share = (12 + 2 * np.sqrt(2 * (columns - 1))) / 2000
    # A normal marker that explains this share of a balanced outcome's variance has this AUC.
    gain = special.ndtr(np.sqrt(2 * share / (1 - share))) - 0.5
    assert (row["estimate"], row["ci_low"]) == pytest.approx((0, 0))
    assert row["ci_high"] == pytest.approx(gain * (1 + 1.96 * 2**0.5 / 24) ** 2, rel=0.1)


@pytest.fixture(scope="module")
def staggered():
    return DESIGNS["staggered"].sample(2000)


@pytest.mark.parametrize("learner", [None, Linear()])
def test_late_enrollees_survive_beyond_their_follow_up(staggered, learner):
    X, y = staggered
    late = X[X["enrolment"] > 0.8]
    fitted = bs.GlobalStacking(learner).fit(X, y).predict_survival_function(late, [0.3, 0.6])
    truth = DESIGNS["staggered"].true_survival(late, [0.3, 0.6])
    np.testing.assert_allclose(fitted.mean(), truth.mean(), atol=0.05)


def test_an_enrolment_date_has_no_importance_and_extrapolation_is_counted(staggered):
    X, y = staggered
    with pytest.warns(bs.AnalysisWarning, match="extrapolates"):
        result = bs.vim(X, y, groups=["enrolment"])
    assert (result.table["p_value"] > 0.05).all()
    landmarks = result.diagnostics["landmarks"]
    beyond = [(1.02 - X["enrolment"] < time).sum() for time in landmarks["time"]]
    np.testing.assert_allclose(landmarks["extrapolated"], beyond, atol=25)


def test_right_truncation_does_not_stall_global_stacking():
    cohort = bs.datasets.make_beta(5000, skew="left", truncation="right")
    new, times = bs.datasets.make_beta(300, skew="left", random_state=1).X, np.arange(1, 100)
    model = bs.GlobalStacking(direction="retrospective").fit(*cohort)
    error = model.predict_survival_function(new, times) - cohort.true_survival(new, times)
    assert 1000 * (error**2).to_numpy().mean() < 5
