import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

import bayesstack as bs
from bayesstack.importance.intervals import IntervalInputs
from bayesstack.importance.predictiveness.comparison import Comparison
from bayesstack.importance.results.columns import InferenceSettings

R = json.loads((Path(__file__).parents[1] / "data/survml_estimators.json").read_text())
Y = bs.surv(R["time"], R["event"])
CURVES = {name: R[name] for name in ("grid", "event_survival", "censoring_survival")}


def from_reference(measure, **options):
    large, small, times = np.array(R["risk_large"]), np.array(R["risk_small"]), R["landmarks"]
    if measure == "survival_time_mse":
        large, small, times = R["mean_large"], R["mean_small"], [R["horizon"]]
    elif measure == "c_index":
        large, small, times = large[:, 1], small[:, 1], [R["horizon"]]
    return bs.vim_from_predictions(
        Y, large, small, measure=measure, folds=R["fold"], times=times, **CURVES, **options
    ).table


@pytest.mark.parametrize(
    "expected", R["expected"], ids=lambda e: f"{e['measure']}-{e['time']}-{e['sample_split']}"
)
def test_estimates_equal_survml(expected):
    table = from_reference(
        expected["measure"], inference="split" if expected["sample_split"] else "paired"
    )
    row = table.set_index("time").loc[expected["time"]]
    assert row["estimate"] == pytest.approx(expected["estimate"], abs=1e-8)
    if expected["se"] is not None:
        assert row["se"] == pytest.approx(expected["se"], rel=0.1)


def test_the_three_modes_in_closed_form():
    rng = np.random.default_rng(0)
    large, folds = rng.normal(size=200), np.arange(200) % 2
    y, small = large + rng.normal(size=200), 0.5 * large
    a, b = (-((y - f) ** 2).reshape(100, 2) for f in (large, small))
    variance = {
        name: ((v - v.mean(0)) ** 2).sum(0) for name, v in {"a": a, "b": b, "d": a - b}.items()
    }
    expected = {
        "paired": ((a - b).mean(), variance["d"].sum() / 200**2),
        "split": (a[:, 0].mean() - b[:, 1].mean(), (variance["a"][0] + variance["b"][1]) / 100**2),
        "guarded": (
            (a - b).mean(),
            (variance["d"] + 0.18 * (variance["a"] + variance["b"])).sum() / 200**2,
        ),
    }
    for mode, (estimate, var) in expected.items():
        row = bs.vim_from_predictions(
            y, large, small, measure="mse", folds=folds, inference=mode, alpha=0.1
        ).table.iloc[0]
        limits = estimate + np.sqrt(var) * norm.ppf([0.05, 0.95, 0.1])
        np.testing.assert_allclose(row[["ci_low", "ci_high", "lower_bound"]].astype(float), limits)
        np.testing.assert_allclose(
            row["p_value"], np.nan if mode == "paired" else norm.sf(estimate / np.sqrt(var))
        )


@pytest.mark.parametrize("mode", ["guarded", "paired", "split"])
def test_bootstrap_intervals_agree_with_wald(mode):
    wald, resampled = (
        from_reference("auc", inference=mode),
        from_reference("auc", inference=mode, bootstrap=1000),
    )
    for limit in ("ci_low", "ci_high"):
        assert (
            ((gap := (wald[limit] - resampled[limit]).abs()) > 0) & (gap < 0.4 * wald["se"])
        ).all()


def test_weights_are_sampling_weights():
    weight = 1 + np.arange(len(Y)) % 3
    weighted, scaled = (from_reference("auc", sample_weight=w) for w in (weight, 100 * weight))
    rows = np.repeat(np.arange(len(Y)), weight)
    arrays = {
        k: np.array(R[k])[rows]
        for k in ("risk_large", "risk_small", "fold", "event_survival", "censoring_survival")
    }
    repeated = bs.vim_from_predictions(
        Y[rows], arrays.pop("risk_large"), arrays.pop("risk_small"), folds=arrays.pop("fold"),
        measure="auc", times=R["landmarks"], grid=R["grid"], **arrays,
    ).table  # fmt: skip
    np.testing.assert_allclose(weighted["estimate"], repeated["estimate"])
    np.testing.assert_allclose(weighted["se"], scaled["se"])
    assert (weighted["se"] > 1.2 * repeated["se"]).all()


def test_a_users_measure_gets_the_same_inference():
    def squared(weights, risk, happened):
        return -(weights * (happened * (1 - risk) ** 2 + (1 - happened) * risk**2)).sum()

    own, known = from_reference(bs.Measure("squared", squared)), from_reference("brier")
    np.testing.assert_allclose(own.iloc[:, 2:], known.iloc[:, 2:])


def test_given_predictions_say_that_they_have_the_plain_guard():
    result = bs.vim_from_predictions(
        Y, R["risk_small"], R["risk_large"], measure="auc", folds=R["fold"], times=R["landmarks"],
        **CURVES,
    )  # fmt: skip
    assert "this is the plain guard" in repr(result)
    assert result.diagnostics["tests"]["test"].tolist() == ["guard"]
    assert (result.table["estimate"] < 0).all()


def repeats_of(estimates, se):
    return IntervalInputs(
        [Comparison.plain(*(np.array([[v]]) for v in (e, 0.0, se**2, 0.0, 0.0))) for e in estimates]
    )


def test_repeats_average_the_variances_and_add_the_spread():
    columns = InferenceSettings("guarded", 0.05, False, 0).columns(
        repeats_of([0.1, 0.2, 0.3], 0.05)
    )
    np.testing.assert_allclose(
        [columns[k].item() for k in ("estimate", "spread", "se")],
        [0.2, 0.1, np.sqrt(0.0025 + 0.01 / 3)],
    )


def test_split_repeats_test_zero_and_invert_that_test():
    estimates, how = np.array([0.10, 0.16, 0.13]), InferenceSettings("split", 0.05, False, 0)

    def combined(z):
        return 2 * min(3 * norm.sf(z).min(), np.e * norm.sf(z).prod() ** (1 / 3))

    columns = {k: v.item() for k, v in how.columns(repeats_of(estimates, 0.05)).items()}
    assert columns["p_value"] == pytest.approx(combined(estimates / 0.05))
    assert combined((estimates - columns["lower_bound"]) / 0.05) == pytest.approx(0.05)
    assert combined((estimates - columns["ci_low"]) / 0.05) == pytest.approx(0.025)
    assert combined((columns["ci_high"] - estimates) / 0.05) == pytest.approx(0.025)


def test_clip_changes_what_is_shown_but_not_the_test():
    columns = InferenceSettings("guarded", 0.05, True, 0).columns(repeats_of([-0.05], 0.05))
    assert columns["estimate"] == columns["ci_low"] == columns["lower_bound"] == 0
    assert columns["p_value"] == pytest.approx(norm.cdf(1))


def uncensored(n, seed=0):
    X, y = bs.datasets.make_lognormal(n, random_state=seed)
    return 1 / (1 + np.exp(X["x1"].to_numpy())), y["time"].to_numpy()


def test_accuracy_is_the_share_classified_correctly():
    risk, time = uncensored(400)
    y = bs.surv(time, np.ones(400))
    row = bs.vim_from_predictions(
        y, risk, 0 * risk, measure="accuracy", times=[0.7], folds=np.arange(400) % 2
    ).table.iloc[0]
    assert row["large"] == pytest.approx(((risk > 0.5) == (time <= 0.7)).mean())
    assert row["small"] == pytest.approx((time > 0.7).mean())


def test_the_drop_to_the_first_grid_point_is_debiased():
    from sklearn.metrics import roc_auc_score

    risk, time = uncensored(400)
    curves = {
        "grid": [0.5, 0.9],
        "event_survival": np.outer(1 - risk, [1, 0.5]),
        "censoring_survival": np.ones((400, 2)),
    }
    table = bs.vim_from_predictions(
        bs.surv(time, np.ones(400)),
        risk,
        0 * risk,
        measure="auc",
        times=[0.9],
        folds=np.zeros(400),
        **curves,
    ).table
    assert table["large"].item() == pytest.approx(roc_auc_score(time <= 0.9, risk))


def test_the_standard_error_of_r_squared_matches_its_sampling_spread():
    rng, rows = np.random.default_rng(0), []
    for _ in range(200):
        risk = rng.uniform(0, 0.4, 400)
        y = bs.surv(np.where(rng.uniform(size=400) < risk, 1, 3), np.ones(400))
        result = bs.vim_from_predictions(
            y,
            risk,
            0 * risk + 0.5,
            measure="r_squared",
            times=[2],
            folds=np.arange(400) % 2,
            inference="paired",
        )
        rows.append(result.table[["estimate", "se"]].to_numpy()[0])
    estimates, ses = np.transpose(rows)
    assert ses.mean() == pytest.approx(estimates.std(), rel=0.15)
