import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesstack as bs


def study(seed):
    """Visits in no order, with gaps; and each subject's outcome, indexed by name."""
    rng, names = np.random.default_rng(seed), [f"p{k}" for k in range(12)]
    visits = pd.DataFrame({"id": rng.choice(names, 80), "time": rng.integers(8, size=80)})
    visits = visits.drop_duplicates()
    values = rng.standard_normal((2, len(visits)))
    visits["marker"] = np.where(values[0] > 0.7, np.nan, values[0])
    visits["grade"] = pd.Categorical(np.where(values[1] > 0, "high", "low"))
    time = pd.Series(rng.permutation(12) + 1.0, names)
    return visits, bs.surv(time, np.arange(12) % 3, event_value=1, competing=2, censored=0)


@given(st.integers(0, 10**6))
def test_each_row_has_the_latest_values_and_nothing_later(seed):
    visits, outcome = study(seed)
    X, y, cluster = bs.landmark(visits, outcome, at=[2, 5])
    expected = {}
    for at in (2, 5):
        for name, own in visits[visits["time"] <= at].sort_values("time").groupby("id"):
            if (end := outcome.loc[name, "time"]) > at:
                marker = [np.nan, *own["marker"].dropna()][-1]
                expected[name, at] = marker, own["grade"].iloc[-1], at, end - at
    expected = pd.DataFrame(expected.values(), pd.MultiIndex.from_tuples(expected))
    assert sorted(X.index) == sorted(expected.index)
    np.testing.assert_equal(
        X.assign(y=y["time"]).to_numpy().tolist(), expected.loc[X.index].to_numpy().tolist()
    )
    assert y["ended_by"].tolist() == outcome.loc[cluster, "ended_by"].tolist()
    assert X["grade"].dtype == "category"


def test_the_outcome_may_come_with_each_visit_or_with_an_id_column():
    visits, outcome = study(0)
    expected = bs.landmark(visits, outcome, at=3)
    repeated = outcome.loc[visits["id"]].set_axis(visits.index)
    for y in (repeated, outcome.rename_axis("id").reset_index()):
        X, later, _ = bs.landmark(visits, y, at=3)
        pd.testing.assert_frame_equal(X.sort_index(), expected[0].sort_index())
        pd.testing.assert_frame_equal(later.sort_index(), expected[1].sort_index())


def test_entry_is_counted_from_the_landmark():
    visits = pd.DataFrame({"id": [0, 1], "time": 0, "x": [1, 2]})
    y = bs.landmark(visits, bs.surv([9, 9], [1, 0], [1, 5]), at=2)[1]
    assert y[["entry", "time"]].to_numpy().tolist() == [[0, 7], [3, 7]]


def test_unclear_visits_are_refused():
    visits, y = study(0)
    refused = {
        "two values of 'marker' at one time": (pd.concat([visits, visits.assign(marker=9)]), y),
        "no outcome for 'p0'": (visits, y[1:]),
        "'days' of visits is the outcome": (visits.assign(days=visits["id"].map(y["time"])), y),
        "different outcomes": (visits, bs.surv(visits["time"], visits["time"] > 3)),
        "columns 'id' and 'time'": (visits.rename(columns={"time": "day"}), y),
    }
    for message, arguments in refused.items():
        with pytest.raises(bs.InputError, match=message):
            bs.landmark(*arguments, at=3)
