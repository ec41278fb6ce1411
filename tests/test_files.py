"""gbsg as spreadsheets save it."""

import io
from importlib.resources import files

import pandas as pd
import pytest

import bayesstack as bs
from bayesstack.data.files import FileOptions, read_table

CLEAN = pd.read_csv(io.BytesIO(files("bayesstack.datasets").joinpath("gbsg.csv").read_bytes()))
CLEAN = CLEAN.assign(size=CLEAN["size"] / 10).rename(columns={"size": "größe"})
CSV = CLEAN.to_csv(index=False)
GERMAN = CLEAN.to_csv(index=False, sep=";", decimal=",")
HEADER, BODY = CSV.split("\n", 1)
FORMS = {
    "plain": CSV.encode(),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "CRLF": CSV.replace("\n", "\r\n").encode(),
    "semicolons and decimal commas": GERMAN.encode(),
    "Windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "Unicode text": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "title": f"Cohort, with rfstime and status\n\n{CSV}".encode(),
    "padded title": f"Studie;;;;;;;;;;\n;;;;;;;;;;\n{GERMAN}".encode(),
    "empty rows": f"{HEADER}\n\n,,,,,,,,,,\n{BODY}\n \n,,,,,,,,,,\n".encode(),
    "padding": CSV.replace(",", " , ").encode(),
    "empty column": CSV.replace("\n", ",\n").encode(),
    "quoted": CLEAN.to_csv(index=False, quoting=1, decimal=",").encode(),
    "thousands": CLEAN.assign(rfstime=CLEAN["rfstime"].map("{:,}".format))
    .to_csv(index=False)
    .encode(),
}


def read(path, **options):
    return read_table(path, ["rfstime", "status"], FileOptions(**options)).reset_index(drop=True)


@pytest.fixture
def written(tmp_path):
    def write(content, name="cohort.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("form", FORMS)
def test_text_files(written, form):
    pd.testing.assert_frame_equal(
        read(written(FORMS[form])), CLEAN, check_dtype=False, check_exact=True
    )


def test_parquet_and_workbooks(tmp_path):
    CLEAN.set_index("pid").to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        CLEAN.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    for name in ("a.parquet", "a.xlsx"):
        pd.testing.assert_frame_equal(
            read(tmp_path / name), CLEAN, check_dtype=False, check_exact=True
        )
    with pd.ExcelWriter(tmp_path / "a.xlsx", mode="a") as book:
        CLEAN[:5].to_excel(book, sheet_name="copy", index=False)
    with pytest.raises(bs.InputError, match=r"'data', 'copy'.*--sheet"):
        read(tmp_path / "a.xlsx")
    assert len(read(tmp_path / "a.xlsx", sheet="copy")) == 5


def test_a_formula_error_in_a_workbook_is_not_a_missing_value(tmp_path):
    ages = ["#DIV/0!", "#N/A", *CLEAN["age"][2:]]
    CLEAN.assign(age=ages).to_excel(tmp_path / "a.xlsx", index=False)
    table = read(tmp_path / "a.xlsx")
    assert list(table.index[table["age"].isna()]) == [1]
    with pytest.raises(bs.InputError, match=r"'age'.*#DIV/0!"):
        bs.GlobalStacking().fit(table[["age"]], bs.surv(table["rfstime"], table["status"]))


def test_row_labels_are_not_a_feature(written):
    with pytest.warns(bs.AnalysisWarning, match="row labels"):
        assert list(read(written(CLEAN.to_csv()))) == list(CLEAN)


@pytest.mark.parametrize("mark", ".,")
def test_an_ambiguous_mark_is_settled_by_a_flag(written, mark):
    path = written(f"rfstime;status\n1{mark}838;0\n403;1\n")
    with pytest.raises(bs.InputError, match=r"838' at line 2.*--decimal"):
        read(path)
    assert read(path, decimal=mark)["rfstime"][0] == 1.838
    assert read(path, decimal=".,".strip(mark))["rfstime"][0] == 1838


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "empty"),
        ("rfstime,status\n", "a.csv", "no rows"),
        ("days,status\n1,0\n", "a.csv", "no column 'rfstime'.*'days', 'status'"),
        ("rfstime,status,x\n1,0,2\n3,1\n", "a.csv", "Line 3 has 2 cell"),
        ("rfstime,status,x\n1,0,2\n3,1,2,5\n", "a.csv", "Line 3 has 4 cell"),
        ('rfstime,status,x\n1,0,"a\n3,1,b\n4,1,c"\n', "a.csv", "quote opens at line 2"),
        ("rfstime,status,x,x\n1,0,2,3\n", "a.csv", "named 'x'"),
        ("rfstime,status,\n1,0,2\n", "a.csv", "number 3 has values but no name"),
        (bytes(range(256)), "a.csv", "not text"),
        (CSV, "a.xlsx", "damaged"),
        (CSV, "a.parquet", "damaged"),
        (CSV, "a.xls", "Save it as"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unusable_files_name_the_cause(written, content, name, message):
    with pytest.raises(bs.InputError, match=message):
        read(written(content, name))


def test_a_file_past_the_limit_is_not_read(written, monkeypatch):
    monkeypatch.setattr("bayesstack.data.files.MAX_FILE_BYTES", 100)
    with pytest.raises(bs.InputError, match="over the limit"):
        read(written(CSV))
