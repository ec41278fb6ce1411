"""Features come back as they were written, and are refused only for a reason."""

import re
import warnings
import zipfile
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_files import CLEAN, CSV, ROLES, is_clean, read, same, spoiled, written  # noqa: F401
from test_outcomes_as_written import FAULTS, saved

import bayesstack as bs
from bayesstack.core.sample import Survival
from bayesstack.data.clusters import copies
from bayesstack.data.features import Encoder

# ruff: noqa: F811
MONTHS = {"time": "months", "event": "died"}
BANDS = [f"{age}-{age + 4}" for age in range(20, 85, 5)]
FACTORS = [
    ["A/A", "A/a", "a/a"],
    ["BB", "Bb", "bb", "ND"],
    ["AABB", "AaBb", "aabb"],
    ["A", "a"],
    ["aB3x", "Ab3X", "xKfq", "XkFq"],
    ["null", "present"],
    ["done", "not done"],
    [*BANDS, "85+"],
    ["1", "2", "3a"],
    ["0", "1", "2", "3+"],
    [f"{code}/3" for code in range(8140, 8154)],
]


def column_of(levels):
    return np.resize(np.array(levels, object), 60)


@pytest.mark.parametrize("levels", FACTORS, ids=lambda levels: levels[-1])
def test_levels_stay_as_they_are(read, levels):
    with warnings.catch_warnings(action="error"):
        X = read(CLEAN.assign(factor=column_of(levels))).X[["factor"]]
        assert X["factor"].tolist() == list(column_of(levels))
        assert set(Encoder.fit(X)[0].levels[0]) == set(levels)


def test_a_merge_is_told_and_an_unseen_genotype_is_refused(read):
    frame = spoiled("sex", ["male"])
    for call in (lambda: read(frame), lambda: Encoder.fit(frame[["sex"]])):
        with pytest.warns(bs.AnalysisWarning, match=r"'male' \(1\) as 'Male'") as told:
            call()
        assert len(told) == 1
    encoder = Encoder.fit(pd.DataFrame({"gene": ["AA", "BB"], "code": pd.Categorical([250.1, 3])}))[
        0
    ]
    for new in ({"gene": ["aa"], "code": [3]}, {"gene": ["AA"], "code": ["250.10"]}):
        with pytest.raises(bs.InputError, match="never saw"):
            encoder.transform(pd.DataFrame(new))


DECLARED = ["Male", "male", "MALE", "Aa", "aa", "250.1", "250.10", "038.9", "38.9", "1", "1.0",
            "true", "2020-01-31", "45%", "etc.", "etc", "-", "[x]", "1e3", "1000"]  # fmt: skip


@pytest.mark.parametrize("how", ["csv", "xlsx", "parquet", "sav", "dta"])
@given(st.lists(st.sampled_from(DECLARED), min_size=2, max_size=6, unique=True))
def test_declared_levels_come_back_as_they_went_in(tmp_path_factory, how, levels):
    path, options = tmp_path_factory.getbasetemp() / f"declared.{how}", {}
    levels += ["unknown", "NA"] * (how == "parquet")
    frame = CLEAN[["time", "status"]].assign(factor=pd.Categorical(column_of(levels), levels))
    if how in ("sav", "dta"):
        labels = {"factor": dict(enumerate(levels))}
        frame["factor"] = frame["factor"].cat.codes.astype(int)
        saved(frame, path.parent, path.name, variable_value_labels=labels)
    else:
        write = {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[how]
        write(path, index=False)
        options = {} if how == "parquet" else {"categorical": "factor"}
    X = bs.read_cohort(path, time="time", event="status", **options).X
    encoder, features = Encoder.fit(X)
    assert len(encoder.levels[0]) == len(levels)
    np.testing.assert_array_equal(encoder.transform(X).values, features.values)
    if set(levels) - {"1", "1.0", "250.1", "38.9", "1000"}:  # plain numbers come back as numbers
        assert X["factor"].tolist() == list(column_of(levels))


def test_cluster_labels_are_never_merged(read):
    labels = column_of(["aB3x", "Ab3X", "abcd", "ABCD"])
    assert read(CLEAN.assign(site=labels), cluster="site").column("cluster").nunique() == 4


def test_missing_finds_single_precision_and_labelled_codes(tmp_path):
    frame = spoiled("marker", [999.9]).astype({"marker": np.float32})
    frame["smokes"] = np.resize([1, 2, 7], 60)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_stata(tmp_path / "a.dta", write_index=False)
    for name in ("a.parquet", "a.dta"):
        X = bs.read_cohort(tmp_path / name, **ROLES, missing="marker=999.9").X
        same(X[["marker"]], spoiled("marker", [np.nan])[["marker"]].astype(float))
    labels = {"smokes": {1: "Yes", 2: "No", 7: "Refused"}}
    path = saved(frame.drop(columns="marker"), tmp_path, "a.sav", variable_value_labels=labels)
    for missing in ("smokes=7", 7, "refused"):
        found = bs.read_cohort(path, **ROLES, missing=missing).X["smokes"]
        assert found.value_counts().to_dict() == {"Yes": 20, "No": 20}
    with pytest.warns(bs.AnalysisWarning, match="'age=777', which no cell holds"):
        bs.read_cohort(path, **ROLES, missing="age=777")


def test_a_family_of_codes_is_refused_until_each_is_named():
    for missing, left in ((None, "990,998,999"), ("size=999", "990,998"), ("size=998,999", "990")):
        with pytest.raises(bs.InputError, match=f"--missing size={left};"):
            bs.read_cohort(FAULTS / "size_codes.csv", **MONTHS, missing=missing)
    X, _ = bs.read_cohort(FAULTS / "size_codes.csv", **MONTHS, missing="size=990,998,999")
    assert (X["size"].max(), X["size"].isna().sum()) == (89, 8)


def test_nine_is_a_code_only_after_a_list_of_codes(read):
    for values in ([6, 7, 9], [0, 1, 3, 9], [1, 3, 9]):
        assert set(read(CLEAN.assign(x=column_of(values))).X["x"]) == set(values)
    with pytest.raises(bs.InputError, match="--missing x=9"):
        read(CLEAN.assign(x=column_of([1, 2, 9])))


def test_rare_variants_and_long_lines():
    X, _ = bs.read_cohort(FAULTS / "rare_variants.csv", **MONTHS)
    assert len(Encoder.fit(X)[0].levels[0]) == 15
    assert bs.read_cohort(FAULTS / "wide_tabs.txt", **MONTHS).X.shape == (50, 100)


@pytest.mark.parametrize("row", [0, 30, 59])
def test_a_patient_may_be_called_total(read, row):
    named = CLEAN.assign(id=CLEAN["id"].mask(CLEAN.index == row, "Total"))
    assert is_clean(read(named))


def test_a_row_of_means_is_no_patient(read):
    means = CLEAN.mean(numeric_only=True).round(1).to_dict() | {"id": "Mean"}
    with pytest.raises(bs.InputError, match="totals or averages"):
        read(pd.concat([CLEAN, pd.DataFrame([means])]))


def rewritten(path, edit):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, edit(content))


@pytest.mark.parametrize("settings", [b"", b'<calcPr calcId="191029"/>'])
def test_calculated_formulas_may_all_be_zero(written, settings):
    book = openpyxl.load_workbook(path := written(CLEAN.assign(flag=0), "a.xlsx"))
    book.active["H2"] = "=B2*0"
    book.save(path)
    rewritten(path, lambda part: re.sub(rb"</f><v ?/>|</f><v></v>", b"</f><v>0</v>", part))
    with pytest.raises(bs.InputError, match="no stored value"):  # as a program leaves them
        bs.read_cohort(path, **ROLES)
    rewritten(path, lambda part: re.sub(rb"<calcPr[^>]*>", settings, part))
    assert set(bs.read_cohort(path, **ROLES).X["flag"]) == {0}


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("<table:covered-table-cell/>", "row 3.*'age' have merged cells"),
        ('<table:table-cell table:formula="of:=1+1"/>', "row 3.*'age' have formulas with no"),
        *[
            (
                f'<table:table-cell table:formula="of:=1/0" office:value-type={value}>'
                "<text:p>#DIV/0!</text:p></table:table-cell>",
                "'age' is numeric.*row 3.*#DIV/0!",
            )
            for value in ('"float" office:value="0"', '"string" office:string-value=""')
        ],
    ],
)
def test_open_document_cells_that_are_not_values(tmp_path, cell, message):
    CLEAN.to_excel(path := tmp_path / "a.ods", index=False, engine="odf")
    assert is_clean(bs.read_cohort(path, **ROLES))
    spoiled("age", [82, 12345]).to_excel(path, index=False, engine="odf")
    marked = rb'(?s)<table:table-cell [^>]*"12345[^>]*(/>|>.*?</table:table-cell>)'
    rewritten(path, lambda part: re.sub(marked, cell.encode(), part))
    with pytest.raises(bs.InputError, match=message):
        bs.read_cohort(path, **ROLES)


def test_sas_labels_come_from_both_catalogues(tmp_path, monkeypatch):
    catalogues = {
        "formats": {"$A": {"m": "Male", "f": "Female"}},
        "a": {"GRADE": {1.0: "Low", 2.0: "High"}},
    }
    for stem in catalogues:
        (tmp_path / f"{stem}.sas7bcat").touch()
    # No free program writes a catalogue, so its reader is replaced.
    monkeypatch.setattr(
        pyreadstat,
        "read_sas7bcat",
        lambda path: (None, SimpleNamespace(value_labels=catalogues[path.stem])),
    )
    frame = pd.DataFrame({"sex": ["m", "f"], "grade": [2, 1]})
    path = saved(frame, tmp_path, "a.xpt", variable_format={"sex": "$A6.", "grade": "GRADE8."})
    assert bs.read_cohort(path).table.to_numpy().tolist() == [["Male", "High"], ["Female", "Low"]]


@pytest.mark.parametrize(("encoding", "word"), [("cp1251", "Мужской"), ("gbk", "男性")])
def test_an_encoding_other_than_utf_8_is_named(written, encoding, word):
    path = written(spoiled("sex", [word]).to_csv(index=False).encode(encoding))
    with pytest.warns(bs.AnalysisWarning, match="read as windows-1252.*--encoding"):
        assert "windows-1252" in repr(bs.read_cohort(path, **ROLES))
    with warnings.catch_warnings(action="error"):
        assert bs.read_cohort(path, **ROLES, encoding=encoding).X["sex"].iloc[0] == word
        assert "utf-16" in repr(bs.read_cohort(written(CSV.encode("utf-16"))))
    with pytest.raises(bs.InputError, match="not text in ascii"):
        bs.read_cohort(written(CSV), encoding="ascii")


def test_one_warning_tells_of_every_change_that_was_not_asked_for(read):
    frame = spoiled("age", ["unknown", "NA"], spoiled("sex", ["MALE"])).assign(share="45%")
    with pytest.warns(bs.AnalysisWarning, match="'unknown'.*'MALE'.*'share'") as told:
        read(frame)
    assert len(told) == 1
    with warnings.catch_warnings(action="error"):
        read(spoiled("age", ["unknown", "NA"]), missing="unknown")


@given(st.integers(0, 10**6), st.sampled_from([1, 3, 20]))
def test_whole_years_of_birth_and_entry_make_no_copies(seed, years):
    rng, n = np.random.default_rng(seed), 3000
    entry, enrolled = 1.0 * rng.integers(40, 80, n), rng.integers(years, size=n)
    lived, followed = np.ceil(rng.exponential(np.exp((95 - entry) / 12))), years + 3 - enrolled
    outcome = Survival(entry + np.minimum(lived, followed), lived <= followed, entry)
    values = np.column_stack([enrolled - entry, rng.integers(2, size=n)])
    assert copies(values, outcome) is None
    rows, measured = np.tile(np.arange(n), 2), np.column_stack([values, rng.normal(size=n)])
    assert copies(measured[rows], outcome[rows]).max() == n - 1


@given(st.integers(0, 10**6), st.sampled_from([0, 0.02]))
def test_features_that_nearly_fix_an_outcome_make_no_copies(seed, errors):
    rng = np.random.default_rng(seed)
    values = 1.0 * rng.integers([2, 3, 3, 3, 5], size=(3000, 5))
    flipped, age = rng.uniform(size=3000) < errors, 1.0 * rng.integers(20, 90, (3000, 1))
    assert copies(values, 1.0 * ((values.sum(1) > 5) ^ flipped)) is None
    assert copies(values, values @ [1, 2, 3, 4, 5] + flipped) is None
    assert copies(age, 1.0 * ((age[:, 0] > 60) ^ flipped)) is None


@pytest.mark.parametrize(
    ("name", "time", "message"),
    [
        ("cause_as_feature.csv", "months", "'cause' is the outcome"),
        ("two_dates.csv", "days", "'first_seen', 'last_seen' is the outcome"),
    ],
)
def test_features_that_give_the_outcome_away(name, time, message):
    X, y = bs.read_cohort(FAULTS / name, time=time, event="died")
    variants = [(X, y), (X.fillna("none"), y), (X, y.assign(time=(y["time"] / 7).round() + 1))]
    for fit in (bs.vim, bs.CoxNet().fit, lambda X, y: bs.compare_models({"a": bs.CoxNet()}, X, y)):
        for features, outcome in variants[:: 1 if name == "cause_as_feature.csv" else 2]:
            with pytest.raises(bs.InputError, match=message):
                fit(features, outcome)
    bs.CoxNet().fit(X.iloc[:, :1], y)


def test_a_strong_risk_factor_and_a_date_of_enrolment_give_nothing_away():
    rng, n = np.random.default_rng(0), 4000
    spread, born = rng.uniform(size=n) < 0.04, rng.uniform(1930, 1970, n)
    enrolled, lived = rng.uniform(2000, 2010, n), rng.exponential(np.where(spread, 4, 4000))
    X = pd.DataFrame({"spread": spread, "born": born, "enrolled": enrolled})
    time, age = np.minimum(lived, 2012 - enrolled), enrolled - born
    for y in (bs.surv(time, lived == time), bs.surv(age + time, lived == time, age)):
        assert bs.CoxNet().fit(X, y).coef_["spread"] > 3
