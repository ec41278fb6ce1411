"""polars frames, Arrow tables and masked arrays give what the same pandas frame gives."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pyarrow.parquet
import pytest

import bayesstack as bs
from bayesstack.data.features import Encoder

X, Y = bs.datasets.make_lognormal(120)
STEP = np.arange(120)
X = X[["x1"]].assign(
    grade=pd.Categorical((STEP % 3).astype(str), ["2", "0", "1"]),
    site=pd.Series(np.where(STEP % 5 < 2, "north", "south")).mask(STEP == 3),
    waited=pd.to_timedelta(STEP % 17, "D"),
    seen=pd.Timestamp("2020") + pd.to_timedelta(STEP * 7 % 31, "D"),
    count=pd.Series(STEP % 4, dtype="Int64").mask(STEP == 5),
    flag=pd.Series(STEP % 7 < 3, dtype="boolean").mask(STEP == 9),
)


def arrow(frame):
    return pyarrow.Table.from_pandas(frame).replace_schema_metadata()


def polars_frame(frame):
    """A polars Categorical has no order of its own, and an Enum has."""
    enum = {"grade": polars.Enum(["2", "0", "1"])} if "grade" in frame else {}
    return polars.from_pandas(frame).cast(enum)


@pytest.fixture(params=[arrow, polars_frame])
def convert(request):
    return request.param


def test_columns_keep_their_types(convert):
    encoder, expected = Encoder.fit(X)
    for other in (convert(X), arrow(X).to_pandas(types_mapper=pd.ArrowDtype)):
        found = Encoder.fit(other)[1]
        assert found.labels == expected.labels
        np.testing.assert_array_equal(found.values, expected.values)
    np.testing.assert_array_equal(
        encoder.transform(convert(X.iloc[:, ::-1])).values, expected.values
    )


def test_every_entry_point_takes_them(convert):
    more = pd.DataFrame({"weight": 1 + STEP % 2, "id": 2**60 + STEP // 2, "in": STEP % 4 > 0})
    quick = {"times": [0.9], "nuisance": bs.KaplanMeier(), "oracle": bs.learners.Linear()}

    def answers(X, y, more):
        weights = {"sample_weight": more["weight"], "cluster": more["id"]}
        model = bs.CoxNet().fit(X, y, **weights)
        return [
            model.predict_survival_function(X, [0.9]),
            model.score(X, y),
            bs.metrics.auc(y, X["x1"], 0.9, **weights).se,
            bs.metrics.logrank(y, more["in"]).p_value,
            bs.surv(y["time"], y["event"])["time"],
            bs.vim(X, y, **weights, **quick).table["estimate"],
            bs.vim(X, y["time"], measure="mse", oracle=quick["oracle"]).table["estimate"],
            bs.vim(X, y, two_phase=bs.TwoPhase(more["in"], np.full(120, 0.75)), **quick).table[
                "se"
            ],
            bs.permutation_importance(model, X, y, repeats=2).table["estimate"],
            bs.compare_models({"cox": bs.CoxNet()}, X, y, folds=2)["estimate"],
        ]

    for found, expected in zip(
        answers(*map(convert, (X, Y, more))), answers(X, Y, more), strict=True
    ):
        np.testing.assert_allclose(found, expected)


def test_a_table_with_no_labels_is_paired_by_position(convert):
    expected, labelled = bs.CoxNet().fit(X, Y).coef_, STEP[::-1] + 7
    for pair in ((X.set_axis(labelled), convert(Y)), (convert(X), Y.set_axis(labelled))):
        pd.testing.assert_series_equal(bs.CoxNet().fit(*pair).coef_, expected)


def test_visits(convert):
    visits = pd.DataFrame({"id": [2, 0, 1], "time": 0, "x": [1.0, 2, 3]})
    y = pd.DataFrame({"id": [0, 1, 2], "time": [5.0, 6, 7], "event": True})
    assert bs.landmark(convert(visits), convert(y), at=1)[1]["time"].tolist() == [4, 5, 6]


def test_a_masked_value_is_missing():
    values = np.ma.masked_equal([[1, 2], [-99, 3], [4, 7]], -99)
    np.testing.assert_array_equal(Encoder.fit(values)[1].values[:, :2], [[1, 0], [2.5, 1], [4, 0]])
    with pytest.raises(bs.InputError, match="'time' is missing"):
        bs.surv(values[:, 0], [1, 1, 0])


def test_long_identifiers_with_a_gap_stay_apart(tmp_path):
    ids = [None, *(2**60 + k for k in range(39))]
    pyarrow.parquet.write_table(pyarrow.table({"id": ids, "x": range(40)}), tmp_path / "a.parquet")
    found = bs.read_cohort(tmp_path / "a.parquet", id="id").column("id")
    assert found.dropna().tolist() == list(map(str, ids[1:]))
