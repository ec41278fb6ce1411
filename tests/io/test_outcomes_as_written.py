"""An outcome is read rightly or refused, however its status, dates and rows are written."""

import bz2
import lzma
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesstack as bs

FAULTS = Path(__file__).parents[1] / "data/faults"
ROLES = {"time": "time", "event": "status"}
DIED = np.arange(30) % 3 > 0
BASE = pd.DataFrame({"time": np.arange(30.0) + 1, "age": 40.0 + np.arange(30) * 7 % 23})
WORDS = [
    ("Dead", "Still alive"), ("Deceased", "Not deceased"), ("Décédé", "Vivant"), ("Died", "Living"),
    ("Event", "Censored"), ("Not censored", "Censored"), ("Not alive", "Alive"), ("Tot", "Lebt"),
    ("Relapse", "Relapse-free"), ("Recurred/Progressed", "DiseaseFree"), ("Failure", "Success"),
    ("Death", "Death not observed"), ("No longer living", "OK"), ("Event", "No event"),
]  # fmt: skip


def saved(frame, folder, name="a.csv", **options):
    if name.endswith(".csv"):
        frame.to_csv(folder / name, index=False)
    else:
        kind = {"xpt": "xport"}.get(name[-3:], name[-3:])
        getattr(pyreadstat, f"write_{kind}")(frame, folder / name, **options)
    return folder / name


@settings(max_examples=250)
@given(
    st.sampled_from(WORDS),
    st.sampled_from([(1, 0), (0, 1), (1, 2), (2, 1)]),
    st.sampled_from(["text", "words", "both labels", "the event's label", "the other label"]),
    st.sampled_from(["a.sav", "a.dta"]),
    st.sampled_from([{}, {8: "Other", 9: "Other"}]),
)
def test_a_status_is_never_swapped(tmp_path_factory, words, codes, form, name, unused):
    status, folder = np.where(DIED, *codes), tmp_path_factory.getbasetemp()
    labels = dict(zip(codes, words, strict=True))
    if form in ("text", "words"):
        cells = [f"{code}:" * (form == "text") + labels[code] for code in status]
        path = saved(BASE.assign(status=cells), folder)
    else:
        kept = {"both labels": codes, "the event's label": codes[:1], "the other label": codes[1:]}
        labels = {"status": {code: labels[code] for code in kept[form]} | unused}
        path = saved(BASE.assign(status=status), folder, name, variable_value_labels=labels)
    try:
        np.testing.assert_array_equal(bs.read_cohort(path, **ROLES).y["event"], DIED)
    except bs.InputError as refusal:
        assert "--event-value" in str(refusal)
        is_plain = words[0] in ("Dead", "Deceased", "Died", "Relapse", "Recurred/Progressed")
        assert not (is_plain and codes == (1, 0) and form != "words")
    named = bs.read_cohort(path, **ROLES, event_value=words[0] if form == "words" else codes[0])
    np.testing.assert_array_equal(named.y["event"], DIED)


@pytest.mark.parametrize(
    "name",
    ["CNSR", "PFSCNSR", "censored", "os_censor", "cens", "isAlive", "survived", "event_free"],
)
def test_a_column_named_for_the_censored_needs_its_event_value(tmp_path, name):
    frame = BASE.assign(**{name: 1 - DIED})
    for column in (frame[name], frame[name] == 1, frame[name].map({0: "0:No", 1: "1:Yes"})):
        with pytest.raises(bs.InputError, match=r"event[_-]value"):
            bs.surv(frame["time"], column)
        with pytest.raises(bs.InputError, match="event-value"):
            bs.read_cohort(saved(BASE.join(column), tmp_path), time="time", event=name)
    assert bs.surv(frame["time"], frame[name], event_value=0)["event"].tolist() == list(DIED)


@pytest.mark.parametrize("name", ["died", "survival_status", "disease_free_status", "center", "OS"])
def test_other_names_need_nothing(name):
    assert list(bs.surv(BASE["time"], pd.Series(1 * DIED, name=name))["event"]) == list(DIED)


def test_an_adam_table():
    roles = {"time": "AVAL", "event": "CNSR", "id": "USUBJID"}
    with pytest.raises(bs.InputError, match="1 may mean censored"):
        bs.read_cohort(FAULTS / "cnsr.csv", **roles)
    assert bs.read_cohort(FAULTS / "cnsr.csv", **roles, event_value=0).y["event"].sum() == 7


def test_a_blank_cause_can_mean_censoring(tmp_path):
    path, roles = FAULTS / "blank_cause.csv", {"event_value": 1, "competing": 2}
    table, columns = pd.read_csv(path), {"time": "months", "event": "cause"}
    with pytest.raises(bs.InputError, match="--censored ''"):
        bs.read_cohort(path, **columns, **roles)
    with pytest.raises(bs.InputError, match="censored=''"):
        bs.surv(table["months"], table["cause"], **roles)
    outcomes = [
        bs.read_cohort(path, **columns, **roles, censored="").y,
        bs.read_cohort(path, **columns, **roles, censored=[""], drop_missing_outcome=True).y,
        bs.surv(table["months"], table["cause"], **roles, censored=""),
    ]
    for y in outcomes:
        risk = bs.KaplanMeier().fit(None, y).predict_cumulative_incidence(None, 8, 1)
        assert (len(y), risk.iloc[0, 0]) == (10, pytest.approx(0.2))
    unclear = saved(table.assign(cause=[1, 2, 1, "unknown", *[None] * 6]), tmp_path)
    with pytest.raises(bs.InputError, match="'unknown' without a role"):
        bs.read_cohort(unclear, **columns, **roles, censored="")


def interval_fit(name):
    table = pd.read_csv(FAULTS / name)
    y = bs.surv(table["stop"], table["died"], table["start"])
    return bs.CoxNet(0).fit(table[["marker"]], y, cluster=table["id"])


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("intervals_event_repeated.csv", "go on after an event"),
        ("intervals_overlapping.csv", "overlap"),
    ],
)
def test_faulty_intervals_are_refused(name, fault):
    with pytest.raises(bs.InputError, match=rf"id\(s\) 0, 1, .* {fault}"):
        interval_fit(name)
    with pytest.raises(bs.InputError, match=rf"id\(s\) 0, 1, .* {fault}"):
        bs.read_cohort(FAULTS / name, time="stop", event="died", entry="start", id="id")


def test_sound_intervals_and_families_with_late_entry_are_fitted():
    assert np.exp(interval_fit("intervals.csv").coef_.item()) == pytest.approx(1.19, abs=0.005)
    X, y = bs.datasets.make_lognormal(600)
    late = y.assign(entry=y["time"] * np.random.default_rng(0).uniform(size=600))
    family = np.arange(600) // 2
    np.testing.assert_allclose(
        *(bs.CoxNet(0).fit(X, late, cluster=c).coef_ for c in (family, None))
    )


@pytest.mark.parametrize(
    ("name", "form", "epoch", "unit"),
    [
        ("a.dta", "%td", "1960", "D"),
        ("a.dta", "%tdnn/dd/CCYY", "1960", "D"),
        ("a.dta", "%-tdMon_dd,_CCYY", "1960", "D"),
        ("a.dta", "%tcnn/dd/ccYY_hh:MM", "1960", "ms"),
        ("a.dta", "%tm", "1960", "M"),
        ("a.sav", "MOYR8", "1582-10-14", "s"),
        ("a.sav", "ADATE10", "1582-10-14", "s"),
        ("a.sav", "DATETIME23.2", "1582-10-14", "s"),
        ("a.xpt", "MONYY7.", "1960", "D"),
        ("a.xpt", "E8601DA10.", "1960", "D"),
        ("a.xpt", "DATETIME20.", "1960", "s"),
    ],
)
def test_a_packages_dates_go_by_their_formats_family(tmp_path, name, form, epoch, unit):
    dates = np.array([["2015-03-01", "2016-01-01"], ["2017-04-01", "2016-02-01"]], f"M8[{unit}]")
    start, end = (dates - np.datetime64(epoch)).astype(float)
    frame = pd.DataFrame({"start": start, "time": end, "status": [1, 0]})
    path = saved(frame, tmp_path, name, variable_format={"start": form, "time": form})
    assert bs.read_cohort(path, **ROLES, origin="start").y["time"].tolist() == [762, 31]


@pytest.mark.parametrize(
    ("name", "form", "hour"),
    [("a.sav", "TIME8", 3600), ("a.sav", "DTIME11", 3600), ("a.xpt", "TIME8.", 3600),
     ("a.dta", "%tcHH:MM:SS", 3_600_000)],
)  # fmt: skip
def test_a_duration_is_not_a_time_of_day(tmp_path, name, form, hour):
    frame = pd.DataFrame({"time": [30.0 * hour, 6.0 * hour], "status": [1, 0]})
    path = saved(frame, tmp_path, name, variable_format={"time": form})
    assert bs.read_cohort(path, **ROLES).y["time"].tolist() == [1.25, 0.25]


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ([201512, 201503], [201601, 201711], "seems to hold dates"),
        ([311215, 10315], [250116, 301117], "seems to hold dates"),
        ([12312015, 3012015], [1252016, 11302017], "seems to hold dates"),
        (["15/03/01", "15/04/02"], ["17/01/25", "16/02/20"], "--date-order ymd"),
        (["2015-03-01"] * 3, ["2016-01-01", "2017-01-01", "9999-12-31"], "9999-12-31"),
        (["2015-03-01"] * 3, ["2016-01-01", "2017-01-01", "2099-12-31"], "2099-12-31"),
        (["1899-12-30", *["2015-03-01"] * 2], ["2016-01-01"] * 3, "like no other"),
    ],
)
def test_dates_that_would_give_a_false_follow_up(tmp_path, start, end, message):
    path = saved(pd.DataFrame({"start": start, "time": end, "status": 1}), tmp_path)
    with pytest.raises(bs.InputError, match=message):
        bs.read_cohort(path, **ROLES, origin="start")


def test_a_year_first_and_serial_numbers(tmp_path):
    path = saved(pd.DataFrame({"start": ["15/03/01"], "time": ["17/01/25"], "status": 1}), tmp_path)
    with pytest.warns(bs.AnalysisWarning, match="Two-digit years in 'time' were read as 2017"):
        assert bs.read_cohort(path, **ROLES, origin="start", date_order="ymd").y["time"][2] == 696
    path = saved(pd.DataFrame({"start": [42064], "time": [42760], "status": 1}), tmp_path)
    assert bs.read_cohort(path, **ROLES, origin="start").y["time"][2] == 696


@settings(max_examples=150)
@given(
    st.integers(0, 10**6),
    st.sampled_from([0, 1, "p"]),
    st.integers(1, 2),
    st.sampled_from(["named index", "index", "column", "each visit", "default index"]),
)
def test_landmark_pairs_by_id_or_refuses(seed, first, each, form):
    rng, n = np.random.default_rng(seed), 5
    ids = [f"p{k}" for k in range(n)] if first == "p" else list(range(first, first + n))
    exits = dict(zip(ids, 10.0 + rng.permutation(n), strict=True))
    visits = pd.DataFrame([(k, t) for t in range(each) for k in ids], columns=["id", "time"])
    visits = visits.assign(x=1.0).sample(frac=1, random_state=seed, ignore_index=seed % 2)
    y = pd.DataFrame({"time": exits, "event": True})
    y = {
        "named index": y.rename_axis("id"),
        "index": y,
        "column": y.rename_axis("id").reset_index(),
        "each visit": y.loc[visits["id"]].set_axis(visits.index),
        "default index": y.loc[visits["id"].unique()].reset_index(drop=True),
    }[form]
    if form != "default index" and seed % 3:
        y = y.sample(frac=1, random_state=seed + 1)
    try:
        later = bs.landmark(visits, y, at=3)[1]
    except bs.InputError:
        assert form not in ("named index", "column") and (form, first) != ("index", "p")
        return
    assert (later["time"] + 3).to_dict() == exits


@given(st.integers(0, 10**6))
def test_shuffling_labelled_rows_changes_no_pairing(seed):
    X, y = (part.set_axis(np.arange(60) + 100) for part in bs.datasets.make_lognormal(60))
    weight = pd.Series(1 + np.arange(60) % 3, X.index)
    mixed = [part.sample(frac=1, random_state=seed + k) for k, part in enumerate((X, y, weight))]
    np.testing.assert_allclose(*(bs.CoxNet(0).fit(*p).coef_ for p in (mixed, (X, y, weight))), 1e-6)
    made = bs.surv(mixed[1]["time"], y["event"].sample(frac=1, random_state=seed + 3))
    pd.testing.assert_frame_equal(made.sort_index(), y, check_dtype=False)


def test_an_outlier_ties_no_other_times(gbsg):
    years, event = gbsg[1]["time"] / 365.25, gbsg[1]["event"]
    y = bs.surv(years.mask(years == years.max(), 999999999), event)
    assert y["time"].nunique() == years.nunique()
    survival = bs.KaplanMeier().fit(None, y).predict_survival_function(None, 1)
    assert survival.iloc[0, 0] == pytest.approx(0.916, abs=5e-4)


def test_a_visit_or_an_exit_within_rounding_of_a_landmark_is_at_it():
    visits = pd.DataFrame({"id": ["a", "a", "b"], "time": [0, 0.1 + 0.2, 0], "x": [1, 2, 3]})
    y = bs.surv(pd.Series({"a": 5, "b": 0.1 + 0.2}), [1, 1])
    assert bs.landmark(visits, y, at=0.3)[0]["x"].to_dict() == {"a": 2}


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_cut_short(tmp_path, version):
    frame = pd.concat([BASE.assign(status=1.0 * DIED)] * 7)
    path = saved(frame, tmp_path, "a.xpt", file_format_version=version)
    content = path.read_bytes()
    assert len(bs.read_cohort(path, **ROLES).X) == 210
    for lost in (1, 24, 80, 1999, 2000):
        path.write_bytes(content[:-lost])
        with pytest.raises(bs.InputError, match="damaged"):
            bs.read_cohort(path, **ROLES)


@pytest.mark.parametrize(("ending", "pack"), [("bz2", bz2.compress), ("xz", lzma.compress)])
def test_a_second_stream_is_read_or_refused(tmp_path, ending, pack):
    table, path = BASE.assign(status=1 * DIED), tmp_path / f"a.csv.{ending}"
    first, second = (pack(table.to_csv(index=False, header=h).encode()) for h in (True, False))
    path.write_bytes(first + second)
    assert len(bs.read_cohort(path, **ROLES).X) == 60
    for damaged in (second[:-9], b"x" + second[1:], second[:40] + b"xx" + second[42:]):
        path.write_bytes(first + damaged)
        with pytest.raises(bs.InputError, match="damaged"):
            bs.read_cohort(path, **ROLES)


@pytest.mark.parametrize("drops", [False, True])
def test_a_subject_on_several_rows_gets_advice_that_works(tmp_path, drops):
    roles = {"time": "last_seen", "origin": "enrolled", "event": "died", "id": "record_id"}
    roles |= {"drop": "redcap_event_name", "drop_missing_outcome": drops}
    with pytest.raises(bs.InputError, match=r"merge each id's rows.*groupby"):
        bs.read_cohort(FAULTS / "visit_rows.csv", **roles)
    table = pd.read_csv(FAULTS / "visit_rows.csv")
    with warnings.catch_warnings(action="error"):
        merged = saved(table.groupby("record_id").first().reset_index(), tmp_path)
        assert bs.read_cohort(merged, **roles).y["time"].tolist()[:2] == [370, 400]
    table["enrolled"] = table["enrolled"].ffill()  # dropping the other rows would lose every age
    with pytest.raises(bs.InputError, match="merge each id's rows"):
        bs.read_cohort(saved(table, tmp_path), **roles)


def test_a_status_written_wholly_in_brackets_loses_no_row(tmp_path):
    path = saved(BASE.assign(status=np.where(DIED, "[Dead]", "[Alive]")), tmp_path)
    y = bs.read_cohort(path, **ROLES, event_value="[Dead]", drop_missing_outcome=True).y
    assert y["event"].tolist() == list(DIED)


def test_a_date_with_dots_and_a_whole_year_has_its_day_first(tmp_path):
    frame = pd.DataFrame({"start": ["01.02.2020"], "time": ["03.05.2020"], "status": 1})
    assert bs.read_cohort(saved(frame, tmp_path), **ROLES, origin="start").y["time"][2] == 92
