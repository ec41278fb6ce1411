"""Cohorts as spreadsheets, registries and statistical packages save them, and as people type."""

import bz2
import gzip
import lzma
import unicodedata
import zipfile
from decimal import Decimal
from importlib.resources import files
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesstack as bs

CASES = Path(__file__).parents[1] / "data/cases"
CLEAN = pd.read_csv(CASES / "clean.csv")
ROLES = {"time": "time", "event": "status", "drop": "id"}
GBSG = pd.read_csv(files("bayesstack.datasets") / "gbsg.csv")
GBSG = GBSG.assign(size=GBSG["size"] / 10).rename(columns={"size": "größe"})
CSV = GBSG.to_csv(index=False)
GERMAN = GBSG.to_csv(index=False, sep=";", decimal=",")
HEADER, BODY = CSV.split("\n", 1)
FORMS = {
    "plain": CSV.encode(),
    "byte-order mark": GBSG.to_csv(index=False, quoting=1).encode("utf-8-sig"),
    "CRLF": CSV.replace("\n", "\r\n").encode(),
    "CR": CSV.replace("\n", "\r").encode(),
    "semicolons and decimal commas": GERMAN.encode(),
    "Windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "Unicode text": GBSG.to_csv(index=False, sep="\t").encode("utf-16"),
    "title": f"Cohort, with rfstime and status\n\n{CSV}".encode(),
    "padded title": f"Studie;;;;;;;;;;\n;;;;;;;;;;\n{GERMAN}".encode(),
    "comment that names the columns": f"#{HEADER.upper()}\n{CSV}".encode(),
    "units": f"{HEADER}\n,years,,cm,,,fmol/l,fmol/l,,days,\n{BODY}".encode(),
    "empty rows": f"{HEADER}\n\n,,,,,,,,,,\n{BODY}\n \n,,,,,,,,,,\n".encode(),
    "padding": CSV.replace(",", " , ").encode(),
    "empty column": CSV.replace("\n", ",\n").encode(),
    "separator after each row": f"{HEADER}\n{BODY.replace('\n', ',\n')}".encode(),
    "separator after the header": f"{HEADER},\n{BODY}".encode(),
    "aligned with spaces": GBSG.to_string(index=False).encode(),
    "quoted": GBSG.to_csv(index=False, quoting=1, decimal=",").encode(),
    "thousands": GBSG.assign(rfstime=GBSG["rfstime"].map("{:,}".format))
    .to_csv(index=False)
    .encode(),
}


def same(found, expected):
    found, expected = (frame.reset_index(drop=True) for frame in (found, expected))
    pd.testing.assert_frame_equal(
        found, expected, check_dtype=False, check_exact=True, check_categorical=False
    )


def is_clean(cohort):
    X, y = cohort
    same(X.set_axis(CLEAN.columns[3:], axis=1), CLEAN.iloc[:, 3:])
    assert (y["time"].tolist(), y["event"].tolist()) == (
        CLEAN["time"].tolist(),
        (CLEAN["status"] == 1).tolist(),
    )
    return True


@pytest.fixture
def written(tmp_path):
    def write(content, name="cohort.csv"):
        if isinstance(content, pd.DataFrame) and name.endswith(".xlsx"):
            content.to_excel(tmp_path / name, index=False)
            return tmp_path / name
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture(params=["cohort.csv", "cohort.xlsx"])
def read(written, request):
    return lambda frame, **options: bs.read_cohort(written(frame, request.param), **ROLES | options)


def spoiled(column, cells, frame=CLEAN):
    values = frame[column].astype(object)
    values.iloc[: len(cells)] = cells
    return frame.assign(**{column: values})


@pytest.mark.filterwarnings("ignore:The first column has no name")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("clean.csv", {}),
        ("r_table.txt", {}),
        ("registry.txt", {"drop_missing_outcome": True}),
        (
            "typed_by_hand.csv",
            {
                "time": "last seen",
                "origin": "diagnosed",
                "event_value": ["dead", "died"],
                "censored": "alive",
            },
        ),
    ],
)
def test_each_case_gives_the_clean_cohort(name, options):
    assert is_clean(bs.read_cohort(CASES / name, **ROLES | options))


def test_the_other_cases(written):
    X, _ = bs.read_cohort(CASES / "mutations.csv", **ROLES)
    assert set(X["gene1_mut"]) == {"0", "A10T", "G25D"}
    for options in ({}, {"event_value": 1, "censored": [0, 40], "drop_missing_outcome": True}):
        with pytest.raises(bs.InputError, match=r"Line 62 \('Total, 33682, 40'\) is a row of tot"):
            bs.read_cohort(CASES / "totals_row.csv", **ROLES, **options)
    with pytest.raises(bs.InputError, match=r"line 64.*--drop-missing-outcome"):
        bs.read_cohort(CASES / "registry.txt", **ROLES)
    with pytest.warns(bs.AnalysisWarning, match="row labels"):
        tabs = (CASES / "r_table.txt").read_text().replace(" ", "\t")
        assert is_clean(bs.read_cohort(written(tabs), **ROLES))


def test_the_summary_counts_what_an_analyst_checks():
    registry = bs.read_cohort(CASES / "registry.txt", **ROLES, drop_missing_outcome=True)
    lines = [" ".join(line.split()) for line in repr(registry).splitlines()]
    assert {
        "60 rows",
        "marker 8 feature, number " + "{:g} to {:g}".format(*CLEAN["marker"].agg(["min", "max"])),
        "sex 0 feature, factor Female, Male",
        "0:LIVING 20 censored",
        "1:DECEASED 40 event",
        "Dropped 1 row(s) with no outcome: line 64.",
    } <= set(lines)
    assert "'male' (6) as 'Male'" in repr(bs.read_cohort(CASES / "typed_by_hand.csv"))
    with pytest.raises(bs.InputError, match=r"'Died' without a role.*'Dead' 27, 'Died' 13"):
        roles = {"time": "Last seen", "origin": "Diagnosed", "event_value": "Dead"}
        bs.read_cohort(CASES / "typed_by_hand.csv", **ROLES | roles)


def test_one_message_lists_every_column_that_needs_attention(read):
    frame = spoiled("time", [-1], spoiled("age", [999], spoiled("marker", ["high"])))
    with pytest.raises(bs.InputError, match="5 columns need attention") as refusal:
        read(frame.assign(status=frame["status"] + 1), drop=None)
    for name in ("id", "time", "status", "age", "marker"):
        assert f"\n- Column {name!r}" in str(refusal.value)


@pytest.mark.parametrize("form", FORMS)
def test_text_files(written, form):
    same(bs.read_cohort(written(FORMS[form]), time="rfstime", event="status").table, GBSG)


@pytest.mark.parametrize("encoding", [None, "utf-8-sig", "UTF8"])
def test_a_short_file_in_utf_8(written, encoding):
    frame = CLEAN[:30].assign(age=np.where(CLEAN["age"][:30] < 65, "<65", "≥65"))
    same(bs.read_cohort(written(frame), encoding=encoding).table, frame)


def test_a_gene_table(written):
    genes = pd.DataFrame(np.random.default_rng(0).poisson(3, (60, 1500)) ** 2).add_prefix("g")
    frame = pd.concat([CLEAN, genes.replace(100, 99)], axis=1)
    cohort = bs.read_cohort(written(frame), **ROLES)
    same(cohort.table, frame)
    assert "1,444 more features" in repr(cohort)


def test_names_in_any_case_and_with_commas(written):
    roles = {"time": "LAST_SEEN", "origin": "diagnosed", "event": "status", "censored": "alive"}
    cohort = bs.read_cohort(
        CASES / "typed_by_hand.csv", **roles, event_value="dead,died", drop="id,age, years,marker"
    )
    assert list(cohort.X) == ["Sex", "Pack years"]
    with pytest.raises(bs.InputError, match="'AGE' could be any of 'age', 'Age'"):
        bs.read_cohort(written(CLEAN.assign(Age=1)), drop="AGE")


def test_missing_words(read):
    words = ["missing", "Unknown", "not done", "[Discrepancy]", "[Not Applicable]", "-", "N/A", "?"]
    X, _ = read(spoiled("age", words, spoiled("sex", words)))
    assert (X["age"].isna().sum(), X["age"].dtype) == (8, float)
    assert set(X["sex"].dropna()) == {"Male", "Female", "-"}
    assert "Unknown" in set(read(spoiled("sex", words), not_missing="sex=unknown").X["sex"])
    mostly = spoiled("marker", ["pending"] * 45)
    with pytest.raises(bs.InputError, match=r"'marker' is numeric.*'pending'.*--missing"):
        read(mostly)
    same(read(mostly, missing="Pending").X[["marker"]][45:], CLEAN[["marker"]][45:])
    with pytest.raises(bs.InputError, match=r"'marker' is numeric.*'<0.1'"):
        read(spoiled("marker", ["<0.1"] * 45))


@pytest.mark.parametrize(("column", "cells"), [("age", [999]), ("pack_years", [-9] * 3)])
def test_a_code_for_a_missing_number(read, column, cells):
    frame, code = spoiled("time", [999], spoiled(column, cells)), cells[0]
    with pytest.raises(bs.InputError, match=f"^Column '{column}'.*--missing {column}={code}"):
        read(frame)
    for missing in (code, f"{column}={code}", {column: [code]}):
        X, y = read(frame, missing=missing)
        assert (np.isnan(X[column].iloc[0]), y["time"].iloc[0]) == (True, 999)
    with pytest.raises(bs.InputError, match="--missing names 'weight'"):
        read(frame, missing="weight=999")
    assert read(frame, not_missing=code).X[column].iloc[0] == code


def test_percentages_are_the_fractions_that_a_spreadsheet_holds(read):
    shown = CLEAN["marker"].map("{:.0%}".format, na_action="ignore")
    assert is_clean(read(CLEAN.assign(marker=shown)))


def test_a_first_subject_with_no_number_is_not_taken_for_units(written):
    frame = spoiled("marker", ["<0.1"])[["sex", "marker"]]
    assert len(bs.read_cohort(written(frame)).table) == 60


def test_spellings_of_a_level(read):
    spelled = ["MÂLE", " mâle ", unicodedata.normalize("NFD", "Mâle"), "Mâle.", "\uff2dâle"]
    frame = CLEAN.assign(sex=CLEAN["sex"].replace("Male", "Mâle"), gene=["AA", "Aa", "aa"] * 20)
    X, _ = read(spoiled("sex", spelled, frame))
    assert set(X["sex"][:5]) == {"Mâle"}
    assert X["gene"].tolist() == frame["gene"].tolist()


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%Y/%m/%d", "%d-%b-%Y", "%B %d, %Y", "%d%b%Y",
     "%Y%m%d", "%m/%d/%Y %I:%M %p", None],
)  # fmt: skip
def test_follow_up_from_two_dates(read, form):
    start = pd.Series(pd.date_range("2011-01-01", periods=60, freq="17D"))
    dates = {"start": start, "time": start + pd.to_timedelta(CLEAN["time"], "D")}
    frame = CLEAN.assign(**{k: v.dt.strftime(form) if form else v for k, v in dates.items()})
    assert is_clean(read(frame, origin="start"))


def test_dates_that_are_in_doubt(read):
    frame = CLEAN.assign(start="01/02/2020", time="03/05/2020")
    with pytest.raises(bs.InputError, match="--date-order dmy or --date-order mdy"):
        read(frame, origin="start")
    for order, days in (("dmy", 92), ("mdy", 63)):
        assert set(read(frame, origin="start", date_order=order).y["time"]) == {days}
    assert read(spoiled("time", ["13/04/2020"], frame), origin="start").y["time"].iloc[0] == 72
    swapped = [pd.Timestamp("2020-05-01"), "25/05/2020"] * 30
    for cells, message in [
        (["13/04/2020", "04/13/2020"], "not a date like its others"),
        (["31/02/2020", "13/04/2020"], "'31/02/2020' at (line|row) 2"),
        (["13/01/2020"], "'time' is before 'start'"),
        (swapped, "swapped the day and the month"),
    ]:
        with pytest.raises(bs.InputError, match=message):
            read(spoiled("time", cells, frame), origin="start")
    with pytest.raises(bs.InputError, match=r"has dates.*--origin"):
        read(frame, date_order="dmy")


@pytest.mark.parametrize("label", ["Mean", None])
def test_a_row_of_totals_is_no_subject_but_a_level_may_be_called_total(read, label):
    total = pd.DataFrame([{"id": label, "time": CLEAN["time"].sum(), "status": 1}])
    with pytest.raises(bs.InputError, match=r"(Line|Row) 62 .* totals"):
        read(pd.concat([CLEAN, total]))
    surgery = pd.DataFrame({"gastrectomy": ["Subtotal", "Total"] * 30})
    assert len(read(pd.concat([surgery, CLEAN], axis=1)).X) == 60


def test_typed_numbers_are_never_parsed_again(tmp_path):
    frame = pd.DataFrame({"dose": [1.125, 2.375], "sites": ["1,5", "2,5"]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.assign(dose=frame["dose"].map(Decimal), more=[[1], [2]]).to_parquet(tmp_path / "b.pq")
    for name in ("a.xlsx", "a.parquet", "b.pq"):
        for decimal in (None, ","):
            found = bs.read_cohort(tmp_path / name, decimal=decimal).table
            assert found["dose"].tolist() == [1.125, 2.375]
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(bs.InputError, match=r"'dose' has '1.125'.*--decimal"):
        bs.read_cohort(tmp_path / "a.csv")
    same(bs.read_cohort(tmp_path / "a.csv", categorical="sites").table[["dose"]], frame[["dose"]])


@pytest.mark.parametrize("mark", ".,")
def test_an_ambiguous_mark_is_settled_by_a_flag(written, mark):
    path = written(f"time;status\n1{mark}838;0\n403;1\n")
    with pytest.raises(bs.InputError, match=r"838' at line 2.*--decimal"):
        bs.read_cohort(path)
    assert bs.read_cohort(path, decimal=mark).table["time"][2] == 1.838
    assert bs.read_cohort(path, decimal=".,".strip(mark)).table["time"][2] == 1838


def test_which_sheet(tmp_path):
    path = tmp_path / "a.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        CLEAN.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        CLEAN[:5].to_excel(book, sheet_name="copy", index=False)
    with pytest.raises(bs.InputError, match=r"'data', 'copy'.*--sheet"):
        bs.read_cohort(path, **ROLES)
    book = openpyxl.load_workbook(path)
    book["copy"].sheet_state = "hidden"
    book.save(path)
    assert is_clean(cohort := bs.read_cohort(path, **ROLES))
    assert "not the hidden 'copy'" in repr(cohort)
    del book["data"]
    book.save(path)
    with pytest.raises(bs.InputError, match=r"hidden sheet 'copy'.*--sheet"):
        bs.read_cohort(path, **ROLES)
    assert len(bs.read_cohort(path, **ROLES, sheet="copy").X) == 5


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda sheet: sheet.merge_cells("D3:D5"), "row 3.*'age' have merged cells"),
        (lambda sheet: sheet.cell(4, 4, "=B4/10"), "row 4.*'age' have formulas with no stored"),
        (lambda sheet: sheet.cell(4, 4, "#DIV/0!"), "'age' is numeric.*row 4.*#DIV/0!"),
    ],
)
def test_cells_of_a_workbook_that_are_not_missing_values(written, edit, message):
    book = openpyxl.load_workbook(path := written(CLEAN, "a.xlsx"))
    edit(book.active)
    book.save(path)
    with pytest.raises(bs.InputError, match=message):
        bs.read_cohort(path, **ROLES)
    assert len(bs.read_cohort(path, **ROLES | {"drop": ["id", "age"]}).X) == 60


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels(tmp_path, suffix):
    write, path = getattr(pyreadstat, f"write_{suffix}"), tmp_path / f"a.{suffix}"
    coded = CLEAN.assign(sex=1 + (CLEAN["sex"] == "Male"), marker=CLEAN["marker"].fillna(99))
    labels = {"sex": {1: "Female", 2: "Male"}, "marker": {99: "Not done"}}
    write(coded, path, variable_value_labels=labels | {"status": {0: "Alive", 1: "Dead"}})
    for value in (None, 1, "dead"):
        cohort = bs.read_cohort(path, **ROLES, event_value=value)
        assert is_clean((cohort.X.astype({"sex": CLEAN["sex"].dtype}), cohort.y))
    write(coded, path, variable_value_labels=labels | {"status": {0: "Dead", 1: "Alive"}})
    with pytest.raises(bs.InputError, match="--event-value"):
        bs.read_cohort(path, **ROLES)


def test_new_subjects_keep_a_models_own_levels(written):
    X = CLEAN[["age", "sex"]].assign(sex=pd.Categorical(["unknown", "male", "Male"] * 20))
    model = bs.CoxNet().fit(X, bs.surv(CLEAN["time"], CLEAN["status"]))
    new = bs.read_cohort(written(X.rename(columns=str.upper).assign(more="?")), model=model).X
    np.testing.assert_array_equal(model.encode(new), model.encode(X))


def _zipped(frame, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("export/a.csv", frame.to_csv(index=False))


def _text(pack=bytes, encoding="utf-8", **form):
    return lambda frame, path: path.write_bytes(
        pack(frame.to_csv(index=False, **form).encode(encoding))
    )


WRITERS = {
    "a.csv": _text(),
    "a.txt": _text(sep=";", decimal=",", encoding="utf-16"),
    "a.tsv.gz": _text(gzip.compress, sep="\t", na_rep="NA"),
    "a.csv.bz2": _text(bz2.compress, quoting=1),
    "a.CSV.xz": _text(lzma.compress, sep="|"),
    "a.zip": _zipped,
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "a.parquet": lambda frame, path: frame.set_index("time").to_parquet(path),
    "a.dta": pyreadstat.write_dta,
    "a.sav": pyreadstat.write_sav,
    "a.xpt": pyreadstat.write_xport,
}
LEVELS = ["Stage I", "größer", 'a "b"', "lung, left", "x;y", "≥65", "@home", "O'Neil", "None"]
ROWS = st.fixed_dictionaries(
    {
        "time": st.integers(0, 900),
        "status": st.integers(0, 1),
        "dose": st.integers(-(10**7), 10**7).map(lambda k: k / 64) | st.just(np.nan),
        "level": st.sampled_from([*LEVELS, np.nan]),
        "seen": st.dates(pd.Timestamp("1901").date(), pd.Timestamp("2099").date()),
    }
)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=10)
@given(st.lists(ROWS, min_size=4, max_size=9))
def test_a_table_in_any_form_reads_back_equal(tmp_path_factory, name, rows):
    first = {"time": 1000, "status": 1, "dose": 0.5, "level": "Stage I", "seen": "2020-01-31"}
    frame = pd.DataFrame([first, *rows]).astype({"seen": "datetime64[us]"})
    WRITERS[name](frame, path := tmp_path_factory.getbasetemp() / name)
    same(bs.read_cohort(path).table, frame)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "empty"),
        ("time,status\n", "a.csv", "no rows"),
        ("days,status\n1,0\n", "a.csv", "no column 'time'.*'days', 'status'"),
        ("time,status,x\n1,0,2\n3,1\n", "a.csv", "Line 3 has 2 cell"),
        ("time,status,x\n1,0,2\n3,1,2,5\n", "a.csv", "Line 3 has 4 cell"),
        ('time,status,x\n1,0,"a\n3,1,b\n4,1,c"\n', "a.csv", "quote opens at line 2"),
        ('time,status\n1,0\n3,"1\n4,1\n', "a.csv", "quote opens at line 3"),
        ("time,status,x,x\n1,0,2,3\n", "a.csv", "named 'x'"),
        ("time,status,\n1,0,2\n", "a.csv", "number 3 has values but no name"),
        (bytes(range(256)), "a.csv", "not text"),
        *[(CSV, f"a.{end}", "damaged") for end in ("xlsx", "parquet", "dta", "csv.gz", "zip")],
        (gzip.compress(CSV.encode(), mtime=0)[:999], "a.csv.gz", "damaged"),
        (CSV, "a.rds", "Save it as"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_unusable_files_name_the_cause(written, content, name, message):
    with pytest.raises(bs.InputError, match=message):
        bs.read_cohort(written(content, name), time="time", event="status")


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.zip", "a.xlsx"])
def test_a_file_that_unpacks_past_the_limit_is_not_read(tmp_path, monkeypatch, name):
    WRITERS[name](pd.DataFrame({"a": ["the same text"] * 900, "b": 1}), tmp_path / name)
    monkeypatch.setattr("bayesstack.limits.MAX_FILE_BYTES", 14_000)
    with pytest.raises(bs.InputError, match="over the limit"):
        bs.read_cohort(tmp_path / name)
