"""Pooling tables, and results whose tables were sorted in place."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import stats

import bayesstack as bs

X, Y = bs.datasets.load_gbsg()


def test_a_results_table_is_refused(gbsg_result):
    for table in (gbsg_result.table, gbsg_result.table[["group", "estimate", "se", "p_value"]]):
        with pytest.raises(bs.InputError, match="the results themselves"):
            bs.pool([table, table])


@pytest.mark.parametrize("changed", [{}, {"alpha": 0.2}, {"inference": "paired"}])
def test_copies_of_a_comparison_pool_to_it(gbsg_result, changed):
    result = replace(gbsg_result, settings=gbsg_result.settings | changed)
    table = result.compare("nodes", "age")
    pd.testing.assert_frame_equal(bs.pool([table] * 3), table)
    for pair in (("age", "nodes"), ("nodes", "pgr")):
        with pytest.raises(bs.InputError, match="different groups"):
            bs.pool([table, result.compare(*pair)])


def test_copies_of_other_tables_pool_to_them():
    risk = X["nodes"] / 60
    for table in (
        bs.metrics.auc(Y, risk, [120, 1000]).table[1:],
        bs.metrics.validate(Y, risk, 1000, is_risk=True).table,
        bs.CoxNet(0).fit(X[["nodes", "age"]], Y, cluster=np.arange(686) % 6).summary(),
    ):
        pd.testing.assert_frame_equal(bs.pool([table] * 2), table)


def test_pooled_limits_stay_in_range():
    y = bs.surv(np.arange(1, 41), np.ones(40))
    risks = -np.arange(40), -np.roll(np.arange(40), 4)
    assert bs.pool([bs.metrics.auc(y, risk, 20).table for risk in risks])["ci_high"].item() == 1


def test_small_samples_get_barnard_and_rubins_degrees_of_freedom():
    rng, y = np.random.default_rng(0), Y[:30]
    imputed = [X[:30][["size"]] + rng.normal(0, 8, (30, 1)) for _ in range(5)]
    tables = [bs.CoxNet(0).fit(features, y).summary() for features in imputed]
    coef, se = np.transpose([table.loc["size", ["coef", "se"]] for table in tables])
    between, complete = 1.2 * coef.var(ddof=1), y["event"].sum() - 1
    total = np.mean(se**2) + between
    old, observed = 4 * (total / between) ** 2, (complete + 1) / (complete + 3) * complete
    observed *= 1 - between / total
    freedom = old * observed / (old + observed)
    pooled = bs.pool(tables).loc["size"]
    limits = stats.t.interval(0.95, freedom, coef.mean(), total**0.5)
    np.testing.assert_allclose(pooled[["ci_low", "ci_high"]], np.exp(limits))
    assert pooled["p_value"] == pytest.approx(
        2 * stats.t.sf(abs(coef.mean()) / total**0.5, freedom)
    )


@pytest.mark.filterwarnings("ignore:The inplace keyword")
@pytest.mark.parametrize("ignore_index", [False, True])
def test_sorting_the_table_in_place_changes_nothing(gbsg_result, ignore_index, tmp_path):
    result = replace(gbsg_result, table=gbsg_result.table.copy(), nuisance=None, oracle=None)
    result.table.sort_values("estimate", inplace=True, ignore_index=ignore_index)
    bs.save(result, tmp_path / "sorted.nc")
    expected = gbsg_result.influence
    for found in (result, bs.load(tmp_path / "sorted.nc")):
        pd.testing.assert_frame_equal(*(r.compare("nodes", "pgr") for r in (found, gbsg_result)))
        xarray.testing.assert_equal(found.influence.reindex_like(expected), expected)
        assert sorted(str(found).splitlines()) == sorted(str(gbsg_result).splitlines())
    pooled = (bs.pool([first, gbsg_result]).table for first in (result, gbsg_result))
    pd.testing.assert_frame_equal(*pooled)
    shown = (r.plot(top=3).axes[0].get_yticklabels() for r in (result, gbsg_result))
    assert [label.get_text() for label in next(shown)] == [
        label.get_text() for label in next(shown)
    ]


def test_groups_may_be_renamed_in_the_table(gbsg_result):
    result = replace(gbsg_result, table=gbsg_result.table.sort_values("estimate"))
    result.table["group"] = result.table["group"].str.upper()
    found, expected = result.compare("NODES", "PGR"), gbsg_result.compare("nodes", "pgr")
    np.testing.assert_array_equal(found["se"], expected["se"])
