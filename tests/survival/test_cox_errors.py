"""Cox's errors with few clusters, rows in no risk set, separation and weights."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesstack as bs

X, Y = bs.datasets.load_gbsg()
SITES = pd.read_csv(Path(__file__).parents[1] / "data/faults/three_sites.csv")


def trial(rng, cluster):
    """Half of the clusters are treated, to no effect. A cluster shares a frailty."""
    time = rng.exponential(np.exp(0.5 * rng.normal(size=cluster.max() + 1))[cluster])
    return pd.DataFrame({"treated": cluster % 2}), bs.surv(time.clip(max=2), time < 2)


def test_sites_cannot_be_tested_against_their_own_variation():
    y, site = SITES[["time", "event"]], SITES["site"]
    with pytest.raises(bs.InputError, match=r"'site=north', 'site=west'.*without cluster"):
        bs.CoxNet(0).fit(SITES[["site"]], y, cluster=site).summary()
    with pytest.raises(bs.InputError, match="one cluster each"):
        bs.metrics.logrank(y, site, cluster=site)
    assert (bs.CoxNet(0).fit(SITES[["site"]], y).summary()["p_value"] > 0.05).all()


def test_a_feature_that_varies_within_sites_keeps_its_test():
    features = SITES[["site"]].assign(x=np.random.default_rng(0).normal(size=150))
    model = bs.CoxNet(0).fit(features, SITES[["time", "event"]], cluster=SITES["site"])
    with pytest.warns(bs.AnalysisWarning, match="'site=north', 'site=west' rest on"):
        table = model.summary()
    assert table["p_value"].isna().tolist() == [True, True, False]
    assert 1.5 < table.loc["x", "df"] <= 2


def test_four_clusters_give_a_valid_test():
    rng, cluster = np.random.default_rng(0), np.arange(120) % 4
    models = [bs.CoxNet(0).fit(*trial(rng, cluster), cluster=cluster) for _ in range(200)]
    ours, plain = (
        np.mean([m.summary(small_sample=asked)["p_value"].item() < 0.05 for m in models])
        for asked in (True, False)
    )
    assert ours <= 0.08 < 0.2 < plain


def test_the_corrected_error_is_near_the_jackknifes():
    cluster = np.arange(400) % 8
    features, y = trial(np.random.default_rng(0), cluster)
    row = bs.CoxNet(0).fit(features, y, cluster=cluster).summary().iloc[0]
    refits = [bs.CoxNet(0).fit(features[cluster != k], y[cluster != k]).coef_ for k in range(8)]
    assert row["se"] == pytest.approx(np.linalg.norm(np.ravel(refits) - row["coef"]), rel=0.1)
    assert 6 < row["df"] <= 7
    limits = np.exp(stats.t.interval(0.95, row["df"], row["coef"], row["se"]))
    np.testing.assert_allclose(row[["ci_low", "ci_high"]], limits)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("value", [9999, 1e9])
def test_a_row_in_no_risk_set_changes_nothing(value, late):
    # Row 459 leaves before the first event. With late entry, it comes and goes between two.
    y = Y.astype({"time": float}).assign(entry=0.0) if late else Y
    if late:
        y.loc[459, ["entry", "time"]] = 1000.2, 1000.4
    wild = X.assign(nodes=X["nodes"].mask(X.index == 459, value))
    found, expected = (bs.CoxNet(0).fit(features, y) for features in (wild, X))
    np.testing.assert_allclose(found.summary(), expected.summary(), rtol=1e-6)
    curves = (m.predict_survival_function(X[:3], [500, 1500]) for m in (found, expected))
    np.testing.assert_allclose(*curves, rtol=1e-6)
    lasso = (bs.CoxNet(0.02).fit(features, y).coef_ for features in (wild, X))
    np.testing.assert_allclose(*lasso, rtol=2e-3)


def test_a_competing_cause_that_diverges_is_named():
    features, y = bs.datasets.load_mgus2()
    never = (np.arange(len(y)) % 10 == 0) & ~y["event"].to_numpy()  # these never progress
    features = features[["age"]].assign(flag=1.0 * never)
    status = np.where(y["event"], "progression", y["ended_by"].astype(object).fillna("none"))
    y = bs.surv(y["time"], status, event_value="death", competing="progression", censored="none")
    with pytest.warns(bs.AnalysisWarning, match="competing cause 'progression'.*'flag'") as caught:
        model = bs.CoxNet(0).fit(features, y)
    assert len(caught) == 1
    alone = bs.CoxNet(0).fit(features, bs.surv(y["time"], y["event"]))
    np.testing.assert_allclose(model.summary(), alone.summary())
    assert model.competing_["progression"].summary()["se"].isna().tolist() == [False, True]
    for advised in (bs.CoxNet(0.01, l1_ratio=0).fit(features, y), model.fit(features[["age"]], y)):
        assert not advised.competing_["progression"].unsettled_


def test_an_infinite_coefficient_has_no_p_value():
    features = X[["nodes"]].assign(spared=1.0 * (~Y["event"] & (X.index % 5 == 0)))
    with pytest.warns(bs.AnalysisWarning, match="see 'spared'"):
        table = bs.CoxNet(0).fit(features, Y).summary(robust=True)
    assert table.loc["spared", "se":].isna().tolist() == [True, False, True, True, True]
    rest = features["spared"] == 0  # in the limit, the others are in no risk set
    expected = bs.CoxNet(0).fit(features.loc[rest, ["nodes"]], Y[rest]).summary(robust=True)
    np.testing.assert_allclose(table[:1], expected, rtol=1e-4)


def test_whole_number_weights_are_sampling_weights_unless_they_are_said_to_be_counts():
    features, weight = X[["nodes", "hormon"]], 1 + np.arange(686) % 3
    model = bs.CoxNet(0).fit(features, Y, weight)
    scaled = bs.CoxNet(0).fit(features, Y, weight / 7)
    np.testing.assert_allclose(model.summary(), scaled.summary(), rtol=1e-6)
    rows = np.repeat(np.arange(686), weight)
    repeated = bs.CoxNet(0).fit(features.iloc[rows], Y.iloc[rows], cluster=False)
    np.testing.assert_allclose(model.summary(robust=False), repeated.summary(), rtol=1e-6)
