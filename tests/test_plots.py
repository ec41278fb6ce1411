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
        assert [text.get_text() for text in ax.texts[:2]] == ["Adj. p", "<0.001"]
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
