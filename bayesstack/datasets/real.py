"""Load the two real cohorts that are bundled as CSV files, for examples, tests and benchmarks."""

from importlib.resources import files

import pandas as pd

from bayesstack.data.outcome import surv


def _table(name: str) -> pd.DataFrame:
    with files("bayesstack.datasets").joinpath(name).open("rb") as file:
        return pd.read_csv(file)


def load_gbsg() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Load 686 patients of the German Breast Cancer Study Group.

    The data are those of R's survival package 3.8 (Royston and Altman, 2013).

    Returns:
        ``X, y``. The features are age, menopause, tumour size (mm) and grade, positive nodes,
        progesterone and oestrogen receptors (fmol/l) and hormone therapy. The outcome is recurrence
        or death, in days.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_gbsg()
        >>> X.shape, list(y)
        ((686, 8), ['time', 'event'])
    """
    table = _table("gbsg.csv")
    y = pd.DataFrame({"time": table["rfstime"].astype(float), "event": table["status"] == 1})
    return table.drop(columns=["pid", "rfstime", "status"]).astype({"grade": "category"}), y


def load_mgus2() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Load 1,384 Mayo Clinic patients with monoclonal gammopathy of undetermined significance.

    The data are those of R's survival package 3.8, courtesy of Robert Kyle (Kyle and others, New
    England Journal of Medicine 2002).

    Returns:
        ``X, y``. The features are age, sex, haemoglobin, creatinine and the size of the serum
        spike, with a few missing values. The event is ``"progression"`` to a plasma cell
        malignancy, in months from diagnosis. ``"death"`` before progression is a competing event.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_mgus2()
        >>> list(X)
        ['age', 'sex', 'hgb', 'creat', 'mspike']
    """
    table = _table("mgus2.csv")
    status = table["death"].map({0: "alive", 1: "death"}).mask(table["pstat"] == 1, "progression")
    y = surv(table["ptime"], status, event_value="progression", competing="death", censored="alive")
    return table[["age", "sex", "hgb", "creat", "mspike"]].astype({"sex": "category"}), y
