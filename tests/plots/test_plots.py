import numpy as np
import pytest

import bayesstack as bs
from bayesstack import plots


def test_the_forest_plot_draws_the_table(gbsg_result):
    figure = gbsg_result.plot(top=5)
    assert [ax.get_title() for ax in figure.axes] == ["Time 1000", "Time 2000"]
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert (labels[0], len(labels)) == ("nodes", 5)
    for ax, (_, rows) in zip(figure.axes, gbsg_result.table.groupby("time"), strict=True):
        rows = rows.set_index("group").loc[labels]
        np.testing.assert_allclose(ax.collections[1].get_offsets()[:, 0], rows["estimate"])
        np.testing.assert_allclose(
            np.array(ax.collections[0].get_segments())[..., 0], rows[["ci_low", "ci_high"]]
        )
        filled = ax.collections[1].get_facecolors()[:, 0] < 1
        assert filled.tolist() == (rows["p_adjusted"] < 0.05).tolist()
        assert [text.get_text() for text in ax.texts[6:8]] == ["Adj. p", "<0.001"]
        assert ax.get_xlim()[0] < rows["ci_low"].min() < rows["ci_high"].max() < ax.get_xlim()[1]


def test_kaplan_meier_shows_the_numbers_at_risk_and_the_test(gbsg):
    X, y = gbsg
    curves, counts = plots.kaplan_meier(y, X["hormon"]).axes
    shown = {text.get_position(): text.get_text() for text in counts.texts}
    assert shown[1000, 1] == str(((y["time"] >= 1000) & (X["hormon"] == 1)).sum())
    assert curves.get_title() == "log-rank p = 0.0034"
    assert len({line.get_linestyle() for line in curves.lines}) == 2


def test_every_other_figure_has_labelled_axes():
    cohort = bs.datasets.make_lognormal(200)
    X, y = cohort
    cox = bs.CoxNetCV(penalties=10, folds=3).fit(X, y)
    bayes = bs.LocalStacking(bs.learners.Bayesian(draws=20)).fit(X, y)
    fitted, true = cox.predict_survival_function(X, [0.5, 1]), cohort.true_survival(X, [0.5, 1])
    figures = [
        plots.curves(fitted[:3], true[:3]),
        plots.fitted_against_true(fitted, true),
        plots.calibration(y, fitted, 1),
        plots.cox_path(cox),
        plots.cox_cross_validation(cox),
        plots.null_concordance(bs.metrics.concordance_null(y, X["x1"], permutations=20)),
        plots.comparison(bs.compare_models({"a": bs.KaplanMeier()}, X, y, scores="harrell")),
        plots.credible_bands(bayes.sample_survival(X[:2])),
        plots.predictive_check(bayes, X, y, replicates=3),
    ]
    for figure in figures:
        figure.canvas.draw()
        assert all(ax.get_xlabel() and ax.get_ylabel() and ax.has_data() for ax in figure.axes)
    with pytest.raises(bs.InputError, match="same subjects and times"):
        plots.curves(fitted, true[:3])


def test_incidence_is_drawn_for_each_cause_from_the_start():
    X, y = bs.datasets.load_mgus2()
    by_age = y.assign(entry=X["age"], time=X["age"] + y["time"] / 12)
    names = X["sex"].cat.rename_categories(["$5 to $6", "_other"])
    figure = plots.cumulative_incidence(by_age, names, start=60)
    figure.canvas.draw()
    men = bs.KaplanMeier().fit(None, by_age[X["sex"] == "M"])
    for ax, cause in zip(figure.axes, ["progression", "death"], strict=False):
        times, values = ax.lines[1].get_data()
        assert (times[0], values[0]) == (60, 0)
        expected = men.predict_cumulative_incidence(None, times, cause, start=60)
        np.testing.assert_allclose(values, expected.iloc[0], atol=1e-12)
        assert ax.get_title().startswith(f"cause-specific log-rank ({cause}) p = ")
    shown = {text.get_position(): text.get_text() for text in figure.axes[2].texts}
    at_risk = (X["age"] < 80) & (by_age["time"] >= 80) & (X["sex"] == "M")
    assert shown[80, 1] == str(at_risk.sum())
    legend = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert legend == [r"\$5 to \$6", "_other"]

    old = plots.kaplan_meier(by_age[X["age"] >= 50]).axes[0]
    assert old.lines[0].get_xdata()[0] == 50 < old.get_xlim()[0] + 5
    assert "any cause" in old.get_ylabel()
