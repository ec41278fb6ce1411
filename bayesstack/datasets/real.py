"""The real cohort that is bundled."""

from importlib.resources import files

import pandas as pd


def load_gbsg() -> tuple[pd.DataFrame, pd.DataFrame]:
    """686 patients of the German Breast Cancer Study Group, as ``X, y``.

    The features are age, menopause, tumour size (mm) and grade, positive nodes, progesterone and
    oestrogen receptors (fmol/l) and hormone therapy. The outcome is recurrence or death, in days.
    The data are those of R's survival package 3.8 (Royston and Altman, 2013).
    """
    with files("bayesstack.datasets").joinpath("gbsg.csv").open("rb") as file:
        table = pd.read_csv(file)
    y = pd.DataFrame({"time": table["rfstime"].astype(float), "event": table["status"] == 1})
    return table.drop(columns=["pid", "rfstime", "status"]).astype({"grade": "category"}), y
