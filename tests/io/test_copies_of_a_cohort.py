"""One cohort, typed and saved in any mixture of ordinary ways, is read as the same cohort."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_files import CLEAN, is_clean

import bayesstack as bs

START = pd.Series(pd.date_range("2011-01-01", periods=60, freq="17D"))
END = START + pd.to_timedelta(CLEAN["time"], "D")
SAVERS = {
    "comma.csv": {},
    "excel.csv": {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
    "german.csv": {"sep": ";", "decimal": ",", "encoding": "cp1252"},
    "quoted.csv": {"quoting": 1},
    "unicode.txt": {"sep": "\t", "encoding": "utf-16"},
    "bars.txt": {"sep": "|"},
    "book.xlsx": {"engine": "openpyxl"},
    "book.ods": {"engine": "odf"},
}
HABITS = st.fixed_dictionaries(
    {
        "dates": st.sampled_from(
            [None, "typed", "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d/%m/%y", "%m/%d/%y",
             "%y/%m/%d", "%d-%b-%y", "%b %d, %Y", "%Y%m%d"]
        ),
        "status": st.sampled_from(
            [(0, 1), (False, True), ("FALSE", "TRUE"), ("0:LIVING", "1:DECEASED"),
             ("0 = no", "1 = yes"), ("Alive", "Dead")]
        ),
        "gap": st.sampled_from([None, "NA", ".", "n/a", "unknown", "-", "NULL", "not done"]),
        "slip": st.sampled_from([str, str.lower, str.upper, " {} ".format, "{}.".format]),
        "header": st.sampled_from([str, str.upper, " {}".format]),
        "title": st.sampled_from([[], ["Cohort, 2011 to 2020"], ["Study 12", None]]),
    }
)  # fmt: skip


@pytest.mark.filterwarnings("ignore::bayesstack.AnalysisWarning")
@pytest.mark.parametrize("name", SAVERS)
@settings(max_examples=30)
@given(HABITS)
def test_no_copy_is_misread_or_refused(tmp_path_factory, name, habits):
    path, form = tmp_path_factory.getbasetemp() / name, SAVERS[name]
    roles, dates = {"time": "time", "event": "status", "id": "id"}, habits["dates"]
    table = CLEAN.assign(status=CLEAN["status"].map(dict(enumerate(habits["status"]))))
    if dates:
        typed = [d if dates == "typed" else d.dt.strftime(dates) for d in (START, END)]
        table, roles = table.assign(start=typed[0], time=typed[1]), roles | {"origin": "start"}
    if habits["status"][1] == "Dead":
        roles["event_value"] = "dead"
    table.loc[::7, "sex"] = table.loc[::7, "sex"].map(habits["slip"])
    table = table.rename(columns=habits["header"])
    rows, gap = len(habits["title"]), habits["gap"] or ""
    if "engine" in form:
        with pd.ExcelWriter(path, **form) as book:
            pd.Series(habits["title"], dtype=object).to_excel(book, index=False, header=False)
            table.to_excel(book, index=False, na_rep=gap, startrow=rows)
    else:
        text = {key: value for key, value in form.items() if key != "encoding"}
        title = "".join(f"{line or ''}\n" for line in habits["title"])
        content = title + table.to_csv(index=False, na_rep=gap, **text)
        path.write_bytes(content.encode(form.get("encoding", "utf-8")))
    assert is_clean(bs.read_cohort(path, **roles))
