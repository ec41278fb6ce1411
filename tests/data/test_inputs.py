"""Awkward input gives the right result, or an error that names the cause."""

import contextlib
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse

import bayesstack as bs
from bayesstack.data.features import Encoder
from bayesstack.data.leaks import refuse_outcome_in
from bayesstack.learners import Linear
from bayesstack.text import table_csv

X, Y = bs.datasets.make_lognormal(100)
X = X[["x1", "x2"]]
RISK = -X["x1"]
ESTIMATORS = [bs.GlobalStacking, bs.LocalStacking, bs.CoxNet, bs.CoxNetCV, bs.DeepSurv]
FITS = {
    "vim": lambda X, y: bs.vim(X, y),
    "compare_models": lambda X, y: bs.compare_models({"cox": bs.CoxNet()}, X, y),
    **{kind.__name__: lambda X, y, kind=kind: kind().fit(X, y) for kind in ESTIMATORS},
}
USES_OF_Y = {
    **{name: lambda y, fit=fit: fit(X, y) for name, fit in FITS.items()},
    "KaplanMeier": lambda y: bs.KaplanMeier().fit(None, y),
    "vim_from_predictions": lambda y: bs.vim_from_predictions(
        y, RISK, RISK, measure="auc", times=[1], folds=X.index % 2
    ),
    "concordance": lambda y: bs.metrics.concordance(y, RISK),
    "auc": lambda y: bs.metrics.auc(y, RISK, 1),
    "brier_score": lambda y: bs.metrics.brier_score(y, 0 * RISK, 1),
    "logrank": lambda y: bs.metrics.logrank(y, RISK > 0),
    "plot": lambda y: bs.plots.kaplan_meier(y),
    "permutation": lambda y: bs.permutation_importance(bs.KaplanMeier().fit(X, Y), X, y),
}


def spoiled(frame, column, value):
    return frame.assign(**{column: frame[column].astype(object).mask(frame.index == 7, value)})


def finite(table):
    return np.isfinite(table.select_dtypes("number")).all().all()


@pytest.mark.parametrize("use", USES_OF_Y)
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y.assign(event=Y["event"] + 1), r"'1', '2'.*event_value"),
        (Y.assign(event=np.arange(100) % 3), r"'0', '1', '2'.*event_value"),
        (Y.assign(event=np.where(Y["event"], "dead", "alive")), r"'alive', 'dead'.*event_value"),
        (spoiled(Y, "time", -1), r"'time' is negative.*index 7"),
        (spoiled(Y, "time", np.nan), r"'time' is missing.*index 7"),
        (spoiled(Y, "time", np.inf), r"'time' is not a finite.*index 7"),
        (spoiled(Y, "event", None), r"'event' is missing.*index 7"),
        (Y.assign(weight=2), "'weight', which would be ignored"),
        (Y.rename(columns={"event": "status"}), "'status'.*'event'"),
    ],
)
def test_every_entry_point_refuses_a_bad_outcome(use, y, message):
    with pytest.raises(bs.InputError, match=message):
        USES_OF_Y[use](y)


@pytest.mark.parametrize("use", sorted(USES_OF_Y.keys() - {"plot"}))
def test_no_events_is_refused(use):
    with pytest.raises(bs.InputError, match="0 events"):
        USES_OF_Y[use](Y.assign(event=False))


@pytest.mark.parametrize("use", ["concordance", "auc", "brier_score", "permutation"])
def test_entry_is_never_ignored(use):
    with pytest.raises(bs.InputError, match="'entry' column"):
        USES_OF_Y[use](Y.assign(entry=Y["time"] / 2))


def test_weights_are_never_ignored():
    from sklearn.neighbors import KNeighborsClassifier

    with pytest.raises(bs.InputError, match="takes no sample_weight"):
        bs.GlobalStacking(KNeighborsClassifier()).fit(X, Y, 1 + X.index % 2)


def test_entry_must_fit_the_direction():
    with pytest.raises(bs.InputError, match=r"at or after 'time'.*index 7"):
        bs.CoxNet().fit(X, Y.assign(entry=Y["time"] * (Y.index == 7)))
    with pytest.raises(bs.InputError, match=r"before 'time'.*index 7"):
        bs.LocalStacking(direction="retrospective").fit(
            X, Y.assign(event=1, entry=Y["time"] * (Y.index != 7))
        )


@pytest.mark.parametrize("fit", [*FITS, "DeepHit"])
@pytest.mark.parametrize(
    ("features", "message"),
    [
        (spoiled(X, "x1", "unknown"), r"'x1' is numeric.*'unknown'"),
        (spoiled(X, "x1", np.inf), r"'x1' is infinite.*index 7"),
        (X.assign(id=[f"P{k}" for k in range(100)]), r"'id' has 100 different.*'P0'"),
        (X.assign(size=[f"{k % 20} mm" for k in range(100)]), r"'size' is numeric.*'0 mm'"),
        (X.assign(days=Y["time"]), "'days' is the outcome"),
        (sparse.csr_array(X), "dense 2-D array, not a csr_array"),
        (X[:90], "100 rows, but X has 90"),
        (X.set_axis(X.index + 1), "different indexes"),
        (X[::-1], "different indexes"),
        (X.set_axis(["a", "a"], axis=1), "more than one column named 'a'"),
    ],
)
def test_every_entry_point_refuses_bad_features(fit, features, message):
    with pytest.raises(bs.InputError, match=message):
        FITS.get(fit, bs.DeepHit().fit)(features, Y)


def test_every_coding_of_the_event_gives_the_same_result():
    event = Y["event"]
    words = event.map({True: " dead", False: "alive"})
    outcomes = [
        Y.assign(event=e)
        for e in (
            1 * event,
            1.0 * event,
            event.astype(str),
            (1 * event).astype(str),
            event.astype("boolean"),
        )
    ]
    outcomes += [
        bs.surv(Y["time"], words, event_value="dead"),
        bs.surv(Y["time"], event + 1, event_value=2),
    ]
    outcomes += [
        Y.rename(columns={"time": "duration"}),
        np.rec.fromarrays([event, Y["time"]], names=["a", "b"]),
    ]
    assert {bs.metrics.concordance(y, RISK).estimate for y in outcomes} == {
        bs.metrics.concordance(Y, RISK).estimate
    }
    with pytest.raises(bs.InputError, match="only the values 'alive', 'dead'"):
        bs.surv(Y["time"], words, event_value="died")


def test_times_that_differ_by_rounding_are_tied():
    start = np.arange(40) * 0.7
    exact, event = np.arange(40) % 14 / 10 + 0.1, np.arange(40) % 3 > 0
    found, expected = (
        bs.KaplanMeier().fit(None, bs.surv(t, event)) for t in (start + exact - start, exact)
    )
    assert len(np.unique(start + exact - start)) > len(found.times_) == 14
    np.testing.assert_allclose(found.summary(), expected.summary())
    assert len(set(bs.surv(1e-12 * exact, event)["time"])) == 14
    with pytest.raises(bs.InputError, match="at or after"):
        bs.KaplanMeier().fit(None, bs.surv([0.1 + 0.2, 1], [1, 1], entry=[0.3, 0]))


def test_labelled_rows_are_aligned():
    labels = [f"p{k}" for k in range(100)]
    aligned = bs.CoxNet().fit(X.set_axis(labels), Y.set_axis(labels)[::-1])
    pd.testing.assert_series_equal(aligned.coef_, bs.CoxNet().fit(X, Y).coef_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [1e-4]}, r"0\.0001 is before.*Usable times run from"),
        ({"times": [Y["time"].max()]}, "nobody followed beyond"),
        ({"folds": 90}, r"only \d+ events for 90 folds. Lower folds"),
        ({"groups": {"none": []}}, "'none' is empty"),
        ({"groups": ["x9"]}, "'x9', not among"),
        ({"groups": ["x1"], "baseline": ["x1"]}, "'x1' is inside baseline"),
        ({"groups": ["x1"], "adjust": "x1"}, "'x1', which is in adjust"),
        ({"measure": "anova"}, "censored outcome, measure is 'anova'"),
        ({"inference": "wald"}, "'guarded', 'split', 'paired'"),
        ({"alpha": 95}, "alpha is 95"),
        ({"sample_weight": -np.ones(100)}, "sample_weight is negative"),
        ({"folds": np.arange(100) % 2, "repeats": 2}, "folds are fixed"),
        ({"oracle": bs.learners.Linear}, "Give an instance"),
        ({"oracle": bs.CoxNet(0)}, "oracle is CoxNet.*survival curves.*nuisance"),
        ({"times": np.linspace(0.5, 1, 10**6)}, "would need about.*fewer"),
        ({"nuisance": bs.learners.Linear()}, "no survival curves"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(bs.InputError, match=message):
        bs.vim(X, Y, **options)


def test_columns_of_every_type():
    frame = pd.DataFrame(
        {
            "text": ["b", " a", None, "c"],
            "flag": pd.array([True, None, False, True], "boolean"),
            "count": pd.array([1, 5, 2, None], "Int64"),
            "level": pd.Categorical([2, 1, 2, 1], [2, 1, 9]),
            "date": pd.to_datetime(["1970-01-02", "1970-01-03", "1970-01-05", "1970-01-06"]),
        }
    )
    encoder, features = Encoder.fit(frame)
    assert features.owner.tolist() == [0, 0, 0, 0, 1, 1, 2, 2, 3, 4]
    assert features.values.T.tolist() == [
        [0, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0],
        [1, 1, 0, 1], [0, 1, 0, 0], [1, 5, 2, 2], [0, 0, 0, 1], [0, 1, 0, 1], [1, 2, 4, 5],
    ]  # fmt: skip
    as_text = frame.assign(level=frame["level"].astype(float), date=frame["date"].astype(str))
    np.testing.assert_array_equal(
        encoder.transform(as_text[frame.columns[::-1]]).values, features.values
    )
    for other, message in [
        (frame.assign(text="z"), r"'text' has a level that fitting never saw.*'z'"),
        (frame.drop(columns="flag"), "lacks the column.*'flag'"),
        (frame.assign(more=1), "'more', unseen"),
    ]:
        with pytest.raises(bs.InputError, match=message):
            encoder.transform(other)


def test_one_message_lists_every_bad_feature():
    features = spoiled(X, "x1", "high").assign(id=[f"P{k}" for k in range(100)], seen="01-Mar-2020")
    with pytest.raises(bs.InputError, match=r"(?s)3 columns.*'id'.*'x1'.*'seen' is not a date"):
        Encoder.fit(features)


def test_what_text_is_taken_for():
    frame = pd.DataFrame(
        {
            "mutation": ["0"] * 9 + ["A10T"],
            "grade": ["1", "2", "3a", "3b", "3a"] * 2,
            "sex": ["Male", "Male", "MALE", "Female", "female "] * 2,
            "genotype": ["AA", "Aa", "aa", "Aa", "AA"] * 2,
        }
    )
    encoder, features = Encoder.fit(frame)
    assert list(map(len, encoder.levels)) == [2, 4, 2, 3]
    shouted = encoder.transform(frame.assign(sex=frame["sex"].str.upper()))
    np.testing.assert_array_equal(shouted.values, features.values)
    with pytest.raises(bs.InputError, match=r"numeric.*'<0.1'"):
        Encoder.fit(pd.DataFrame({"level": ["<0.1"] * 8 + ["0.3", "1.2"]}))


@pytest.mark.parametrize(
    "recoded",
    [
        1 - Y["event"],
        np.where(Y["event"], "dead", "living"),
        np.where(Y["event"], np.array(["cancer", "heart"])[X.index % 2], "alive"),
        np.array(["alive", "lost", "died", "dead"])[2 * Y["event"] + X.index % 2],
        Y["event"] * (1 + X.index % 2),
        X["x2"].where(Y["event"]),
        (1.0 - Y["event"]).mask(X.index % 9 == 0),
        Y["time"] / 30.44,
        (12 * Y["time"]).round(),
        np.log(Y["time"]).mask(X.index % 9 == 0),
        pd.Timestamp("2020") + pd.to_timedelta(100 * Y["time"], "D"),
    ],
)
def test_the_outcome_recoded_is_refused(recoded):
    with pytest.raises(bs.InputError, match="'leak' is the outcome"):
        bs.CoxNet().fit(X.assign(leak=recoded), Y)


@example(1333, 30)  # two sparse columns never rise with a time that has many ties
@given(st.integers(0, 10**6), st.sampled_from([5, 12, 30, 200]))
def test_chance_is_not_taken_for_the_outcome(seed, n):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(4, (n, 3000)) * (rng.uniform(size=(n, 3000)) < rng.uniform(size=3000))
    time, event = rng.exponential(size=n), np.arange(n) % 2
    features = Encoder.fit(np.column_stack([counts, time + rng.normal(size=n)]))[1]
    refuse_outcome_in(features, time, np.ceil(3 * time) + 0.5, event)


def test_predictions_warn_of_values_unlike_any_in_fitting(gbsg, tmp_path):
    bs.save(bs.CoxNet().fit(*gbsg), tmp_path / "model.nc")
    model, row = bs.load(tmp_path / "model.nc"), gbsg[0][:1]
    with pytest.warns(bs.AnalysisWarning, match="anywhere near.*'age' is 490 at index 0"):
        model.predict(row.assign(age=490))
    with pytest.warns(bs.AnalysisWarning, match="No value was missing.*'nodes'"):
        model.predict(row.assign(nodes=np.nan))
    with warnings.catch_warnings(action="error"):
        model.predict(row.assign(age=85))
        curve = model.predict_survival_function(gbsg[0].iloc[3], [1000])
    pd.testing.assert_frame_equal(curve, model.predict_survival_function(gbsg[0][3:4], [1000]))


def test_a_declared_level_that_a_fold_lacks_is_scored():
    from sklearn.model_selection import cross_val_score

    features = X.assign(site=pd.Categorical(["rare", *"aab" * 33]))
    with pytest.warns(bs.AnalysisWarning, match="declared level.*'site' is 'rare'"):
        assert (cross_val_score(bs.CoxNet(), features, Y, cv=2, error_score="raise") > 0.5).all()
    model = bs.CoxNet().fit(features[50:], Y[50:])
    with pytest.warns(bs.AnalysisWarning):
        assert model.predict(features[:1]) == model.predict(features[:1].assign(site="a"))


def test_missingness_stays_in_both_sets_and_is_reported():
    X, y = bs.datasets.make_lognormal(500)
    features = pd.DataFrame({"marker": X["x6"].mask(X["x1"] < 0), "other": X["x5"]})
    result = bs.vim(features, y, times=[0.9], nuisance=bs.KaplanMeier(), oracle=Linear())
    assert abs(result.table["estimate"][0]) < 0.02  # though being missing reveals x1
    assert result.table["small"][0] > 0.6
    assert re.search(r"Missingness itself .* for 'marker'.* two_phase", repr(result))
    assert result.diagnostics["features"]["filled_in"].tolist() == [(X["x1"] < 0).sum(), 0]
    assert "filled in" in repr(result)


def test_a_censoring_curve_near_zero_is_floored_and_reported():
    grid = np.linspace(0.1, 1, 10)
    curves = bs.Nuisance(grid, np.tile(1 - grid / 2, (100, 1)), np.outer(X.index % 2, np.ones(10)))
    with pytest.warns(bs.AnalysisWarning, match="50% of subjects"):
        result = bs.vim(X, Y, times=[1], measure="brier", nuisance=curves, oracle=Linear())
    assert finite(result.table)
    assert re.search(r"intervals, each for[^\n]* in doubt at time 1:", repr(result))
    assert result.diagnostics["landmarks"]["floored_share"].item() == pytest.approx(0.5)


@pytest.mark.parametrize("kind", [*ESTIMATORS, bs.DeepHit, bs.KaplanMeier])
def test_one_of_everything_with_events_at_zero_and_no_censoring(kind):
    y = pd.DataFrame({"time": np.floor(3 * Y["time"]), "event": 1})
    model = kind().fit(X[["x1"]], y)
    one = model.predict_survival_function(X[["x1"]][5:6], 0.5)
    assert (one.shape, one.index[0], one.columns[0]) == ((1, 1), 5, 0.5)
    at_zero = model.predict_survival_function(X[["x1"]], [0, 0.99])
    np.testing.assert_array_equal(at_zero[0], at_zero[0.99])
    assert at_zero[0].mean() == pytest.approx((y["time"] > 0).mean(), abs=0.05)
    if hasattr(model, "predict_censoring_function"):
        assert (model.predict_censoring_function(X[["x1"]]) == 1).all().all()


def test_constant_duplicate_separating_and_too_many_columns():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 120))).add_prefix("g")
    wide = wide.assign(constant=3.0, copy=wide["g0"], separating=Y["time"] <= 1)
    table = bs.vim(wide, Y, times=[1], groups=["constant", "copy", "separating"]).table
    assert finite(table)
    assert table["estimate"][0] == 0
    assert table["estimate"][2] > 0.25
    for model in (bs.LocalStacking(Linear()), bs.CoxNet()):
        assert finite(model.fit(wide, Y).predict_survival_function(wide))


def test_users_text_stays_text(tmp_path):
    names = ["=1+1", "<b>$\\bad{$[red]\x1b"]
    result = bs.vim(X.set_axis(names, axis=1), Y, nuisance=bs.KaplanMeier(), oracle=Linear())
    assert "\n'=1+1," in table_csv(result.table)
    assert "&lt;b&gt;$" in result._repr_html_()
    assert "<b>" not in result._repr_html_() + result.diagnostics._repr_html_()
    assert "[red]\\x1b" in repr(result)
    result.plot().savefig(tmp_path / "drawn.png")  # unescaped, this label is bad mathematics


def test_sizes_past_the_limits_are_refused(monkeypatch):
    for shape, message in [((10_000_001, 1), "10,000,000"), ((2, 100_001), "100,000")]:
        with pytest.raises(bs.InputError, match=f"limit of {message}"):
            bs.vim(np.broadcast_to(0.0, shape), Y)
    with pytest.raises(bs.InputError, match="501 different values"):
        Encoder.fit(pd.DataFrame({"site": pd.Categorical(np.arange(5000) % 501)}))
    monkeypatch.setattr("bayesstack.limits.memory", lambda: 100_000)
    with pytest.raises(bs.InputError, match=r"would need about.*fewer groups"):
        bs.vim(X, Y)


@pytest.mark.slow
@settings(max_examples=20)
@given(st.integers(0, 10**6))
def test_small_awkward_cohorts_give_finite_results_or_our_errors(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([1, 2, 5, 12, 20, 30, 30, 30])
    time = rng.choice(
        [np.zeros(n), rng.integers(0, 3, n), rng.exponential(size=n) ** 9, rng.exponential(size=n)],
        p=[0.05, 0.35, 0.3, 0.3],
    )
    y = bs.surv(time, rng.uniform(size=n) < rng.choice([0.1, 0.6, 0.6, 1]))
    columns = [
        np.ones(n),
        np.full(n, np.nan),
        -time,
        np.arange(n) == 0,
        1e100 * rng.standard_cauchy(n),
        rng.normal(size=n),
    ]
    features = np.column_stack([columns[rng.integers(6)], rng.normal(size=n)])
    calls = [
        lambda: (
            bs.vim(
                features,
                y,
                measure=["auc", "r_squared", "accuracy"],
                times=[np.median(time)],
                folds=2,
            ).table
        ),
        lambda: bs.GlobalStacking().fit(features, y).predict_survival_function(features),
        lambda: bs.LocalStacking().fit(features, y).predict_survival_function(features),
        lambda: pd.DataFrame([bs.metrics.concordance(y, features[:, 1]).interval()]),
    ]
    for call in calls:
        with warnings.catch_warnings(), contextlib.suppress(bs.InputError):
            warnings.simplefilter("ignore", bs.AnalysisWarning)
            assert finite(call())
