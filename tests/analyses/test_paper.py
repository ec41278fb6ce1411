"""Bands in time, Shapley shares, comparisons of groups, pooling, figures and the report."""

import itertools
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import special, stats

import bayesstack as bs
from bayesstack.importance.predictiveness.shares import ShapleyTerms
from bayesstack.importance.results.influence import Influence
from bayesstack.learners import Linear

LINEAR = {"measure": "r_squared", "oracle": Linear(penalty=1e-3)}


def regression(n=1000, seed=0):
    """y = 2 a + b + noise, where ``copy`` is a."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((n, 3)), columns=["a", "b", "noise"])
    return X.assign(copy=X["a"]), 2 * X["a"] + X["b"] + rng.standard_normal(n)


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_shares_equal_the_mean_over_all_orders(seed, groups):
    rng = np.random.default_rng(seed)
    game, expected = rng.standard_normal((2,) * groups), np.zeros(groups)
    for order in (orders := list(itertools.permutations(range(groups)))):
        inside = np.zeros(groups, int)
        for group in order:
            before, inside[group] = game[*inside], 1
            expected[group] += (game[*inside] - before) / len(orders)
    for shares, members in (
        ShapleyTerms.exact(groups),
        ShapleyTerms.along_orders(groups, 400, rng),
    ):
        values = game[*(1 * members.T)]
        large, small = np.split(shares.matrix(len(values)) @ values, 2)
        noise = np.sqrt(shares.sampling_variance(values[None]))
        assert (abs(large - small - expected) <= 4.5 * noise + 1e-12).all()
        assert (large - small).sum() == pytest.approx(expected.sum())


@pytest.mark.parametrize("sets", [512, 2])
def test_shapley_splits_copies_sums_to_the_whole_and_covers(sets):
    X, y = regression()
    X = X.assign(**{f"z{k}": X["noise"].to_numpy()[np.roll(range(1000), k)] for k in (1, 2)})
    result = bs.shapley(X, y, sets=sets, **LINEAR)
    table = result.table.set_index("group")
    whole = bs.vim(X, y, groups={"all": list(X)}, **LINEAR).table.iloc[0]
    assert result.settings["orders"] == (0 if sets == 512 else 8)
    for name in ("estimate", "achieved"):
        assert table[name].sum() == pytest.approx(whole[name], abs=1e-6)
    # Copies have equal shares only if every order is taken. A sample of orders treats them unlike.
    tolerance = 1e-12 if sets == 512 else 1e-3
    assert table["estimate"]["a"] == pytest.approx(table["estimate"]["copy"], abs=tolerance)
    truth = np.array([2, 1, 0, 2, 0, 0]) / 6
    assert ((table["ci_low"] <= truth) & (truth < table["ci_high"])).all()
    assert (table["se"] < 0.025).all()
    assert ((table["p_value"] < 0.01) == (truth > 0)).all()


@pytest.mark.parametrize("options", [{}, {"inference": "split"}, {"bootstrap": 50}])
def test_a_lone_group_has_its_usual_importance(options, tmp_path):
    X, y = regression()
    asked = LINEAR | {"groups": ["b"], "cluster": np.arange(1000) // 4} | options
    bs.save(bs.shapley(X, y, **asked), tmp_path / "shares.nc")
    found, usual = bs.load(tmp_path / "shares.nc").table, bs.vim(X, y, **asked).table
    names = ["achieved", "se", "large_low", "large_high"]
    np.testing.assert_allclose(found[names], usual[names], rtol=1e-6)


@pytest.mark.parametrize(("correlation", "tests"), [(0, 6), (1, 1)])
def test_a_band_has_sidaks_level_for_independent_times(correlation, tests):
    values = np.linalg.qr(np.random.default_rng(0).standard_normal((50, 6)))[0].T
    values = values[:1].repeat(6, 0) if correlation else values
    cells = np.zeros((1, 1), int), np.ones((1, 1)), pd.RangeIndex(50)
    level = Influence((np.zeros((6, 1)),), (values[:, None],), *cells).band_levels(0, False, 0.05)
    assert level[0] == pytest.approx(1 - 0.95 ** (1 / tests), rel=0.1)


def test_bands_hold_the_intervals_and_cost_less_than_bonferroni(gbsg, gbsg_result):
    table = gbsg_result.table
    assert ((table["band_low"] <= table["ci_low"]) & (table["band_high"] >= table["ci_high"])).all()
    reused = {"nuisance": gbsg_result.nuisance, "oracle": gbsg_result.oracle}
    bonferroni = bs.vim(*gbsg, times=[1000, 2000], alpha=0.025, **reused).table
    wider, most = (high - table["ci_high"] for high in (table["band_high"], bonferroni["ci_high"]))
    assert (wider / most)[table["group"] == "nodes"].between(0.53, 1).all()
    assert ((table["band_low"] > 0) <= (table["p_overall"] < 0.025)).all()


def test_many_times_are_each_fitted_and_drawn_as_curves(gbsg, gbsg_result):
    asked = {"groups": ["nodes", "er"], "measure": "brier", "nuisance": gbsg_result.nuisance}
    result = bs.vim(*gbsg, times=np.linspace(2000, 400, 17), **asked)
    among = result.table.query("time == 1000").set_index("group")
    alone = bs.vim(*gbsg, times=[1000], **asked).table.set_index("group")
    assert (abs(among["estimate"] - alone["estimate"]) < 0.3 * alone["se"]).all()
    assert "3 of the 17 times" in repr(result)
    axes = result.plot(time_unit="days").axes
    assert [(ax.get_xlabel(), ax.get_title()) for ax in axes] == [
        ("Time (days)", group) for group in ("nodes", "er")
    ]


def test_the_limits_of_a_set_are_those_of_its_score():
    rng = np.random.default_rng(0)
    y, (large, small) = rng.standard_normal(400), rng.standard_normal((2, 400))
    result = bs.vim_from_predictions(y, large, small, measure="mse", folds=np.zeros(400))
    for name, errors in (("large", (y - large) ** 2), ("small", (y - small) ** 2)):
        limits = -errors.mean() + special.ndtri([0.025, 0.975]) * errors.std() / 20
        np.testing.assert_allclose(result.table[[f"{name}_low", f"{name}_high"]].iloc[0], limits)
        assert f"{name} set {-errors.mean():.2f} ({limits[0]:.2f}, {limits[1]:.2f})" in repr(result)


def test_two_groups_compare_as_their_small_sets_do():
    X, y = regression()
    for mode in ("paired", "guarded"):
        result = bs.vim(X.drop(columns="copy"), y, inference=mode, **LINEAR)
        smalls = [result.predictions(group)[1] for group in ("b", "a")]
        asked = {"measure": "r_squared", "folds": result.oracle.folds[0], "inference": mode}
        expected, found = (
            bs.vim_from_predictions(y, *smalls, **asked).table,
            result.compare("a", "b"),
        )
        np.testing.assert_allclose(
            found[["estimate", "se"]], expected[["estimate", "se"]], rtol=0.01
        )
    assert found["ci_low"][0] < 3 / 6 < found["ci_high"][0]
    assert result.compare("b", "a")["ci_high"][0] == pytest.approx(-found["ci_low"][0])
    with pytest.raises(bs.InputError, match="The group is 'c'"):
        result.compare("a", "c")


def test_pooling_follows_rubins_rules():
    results = [bs.vim(*regression(seed=k), inference="paired", **LINEAR) for k in range(3)]
    estimates, ses = (np.array([r.table[name] for r in results]) for name in ("estimate", "se"))
    within, between = (ses**2).mean(0), 4 / 3 * estimates.var(0, ddof=1)
    large, n = 2 * (1 + within / between) ** 2, results[0].settings["subjects"]
    small = 1 / (1 / large + (n + 2) / (n * (n - 1)) * (1 + between / within))  # Barnard and Rubin
    tables = [result.table[["group", "estimate", "se", "ci_low", "ci_high"]] for result in results]
    for pooled, freedom in ((bs.pool(results).table, small), (bs.pool(tables), large)):
        half = stats.t.ppf(0.975, freedom) * np.sqrt(within + between)
        np.testing.assert_allclose(pooled["se"], np.sqrt(within + between))
        np.testing.assert_allclose(pooled["ci_low"], estimates.mean(0) - half)
        np.testing.assert_allclose(pooled["ci_high"], estimates.mean(0) + half)
    with pytest.raises(bs.InputError, match="differ in 'alpha'"):
        bs.pool([results[0], replace(results[1], settings=results[1].settings | {"alpha": 0.1})])


def test_pooling_a_result_with_itself_changes_nothing(gbsg_result):
    pooled = bs.pool([gbsg_result] * 3)
    pd.testing.assert_frame_equal(pooled.table, gbsg_result.table, atol=1.1e-3, rtol=0)
    assert "pooled over 3 imputations" in repr(pooled)


def test_a_forest_plot_on_given_axes_has_its_numbers(gbsg_result):
    figure, ax = pyplot.subplots()
    assert gbsg_result.plot(time=1000, time_unit="days", ax=ax) is figure
    row = gbsg_result.table.query("group == 'nodes'").iloc[0]
    texts = [text.get_text() for text in ax.texts]
    assert f"{row['estimate']:.3f} ({row['ci_low']:.3f}, {row['ci_high']:.3f})" in texts
    assert any("Each group against all other features" in text for text in texts)
    assert ax.get_title() == "At 1000 days"
    with pytest.raises(bs.InputError, match="2 panels, and ax has 1"):
        gbsg_result.plot(ax=ax)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_is_whole_and_keeps_text_as_text(tmp_path):
    X, y = regression()
    name, level = "<script>$a$</script>", "<img src=x onerror=1>"
    X = X.rename(columns={"a": name}).assign(noise=np.where(X["noise"] > 0, level, "é"))
    options = {"inference": "split", "alpha": 0.1, "correction": "fdr", "repeats": 2}
    result = bs.vim(X, y, cluster=np.arange(1000) // 4, **options, **LINEAR)
    result.report(tmp_path / "report.html", title=name)
    page = Page(tmp_path / "report.html")
    assert not {"script", "link"} & {tag for tag, _ in page.tags}
    assert [own["src"][:15] for _, own in page.tags if "src" in own] == ["data:image/png;"]
    expected = [
        name,
        f"noise={level}",
        f"{(X['noise'] == level).sum()} (",
        "250 clusters",
        "90% int",
    ]
    expected += ["different halves", "false discovery rate", "over 2 assignments", "Benjamini"]
    assert [words for words in expected if words not in page.text] == []
    assert not any(words in page.text for words in ("Censoring", "Shah", "guard that"))


def test_the_methods_of_the_default_analysis(gbsg_result, tmp_path):
    gbsg_result.report(tmp_path / "report.html", time_unit="days")
    text = Page(tmp_path / "report.html").text
    expected = ["AUC at 1000 and 2000 days", "local stacking", "5 folds", "Shah and Peters"]
    assert [words for words in [*expected, "299 (44%)", "53 (46 to 61)"] if words not in text] == []
