"""Coverage and width of the default intervals, and the oracles' error, on the whole test bed.

The ideal width is that of paired intervals from the true curves and the best predictions. The
oracle's error is the mean squared distance of the large set's held-out risks from the true ones.
Each cohort's table is kept in --out, so a run can be stopped, resumed and extended.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
import pandas as pd
from studies import STUDIES
from workers import Fits, add_options, run_missing

import bayesstack as bs

DESIGNS = bs.datasets.DESIGNS
NAMES = [*DESIGNS, "competing", "entry", "clusters"]
# These played no part in choosing the learners or the constants.
HELD_BACK = [
    "patients", "factors", "labs", "crossing", "rare", "missing", "panel", "dosing", "cure",
    "clusters",
]  # fmt: skip
DEVELOPMENT = [name for name in NAMES if name not in HELD_BACK]
OWN_SIZES = {"small": 185, "wide": 150, "sparse": 400}
KEYS = ["design", "n", "group", "measure"]
IDEAL_COHORTS = 3


def job(name, n, seed, measures):
    """X, y, vim's options and each subject's true risk."""
    options = {"measure": measures, "random_state": seed}
    if name in STUDIES:
        study = STUDIES[name]
        X, y, more = study.sample(seed, n)
        risk = study.incidence(X.to_numpy().T, study.time)
        return X, y, options | more | {"times": [study.time]}, risk
    design = DESIGNS[name]
    X, y = design.sample(n, seed)
    options["groups"] = design.assessed
    if design.censoring is not None:
        options["times"] = [design.time]
    return X, y, options, 1 - design.true_survival(X, design.time).to_numpy()[:, 0]


def analysed(X, y, options, risk, fits=None):
    result = bs.vim(X, y, progress=False, checkpoint=fits and Fits(fits), **options)
    if "mean" not in result.oracle.fits[0].predictions:
        return result.table
    large = result.predictions(result.table["group"][0])[0][:, 0].clip(0, 1)
    return result.table.assign(error=np.mean((large - risk) ** 2))


@functools.cache
def truth(name, measure, folder):
    path = folder / f"truth-{name}-{measure}.csv"
    if not path.exists():
        if name in STUDIES:
            found = STUDIES[name].truth(measure)
        elif name == "wide" or measure not in ("auc", "brier"):
            found = DESIGNS[name].true_importance(measure, subjects=30_000, donors=100)
        else:
            found = DESIGNS[name].true_importance(measure)
        found.rename(measure).rename_axis("group").to_csv(path)
    return pd.read_csv(path, index_col="group")[measure]


def ideal_tables(design, n, seed):
    X, y = design.sample(n, seed)
    options = {"measure": ["auc", "brier"], "folds": np.arange(n) % 5, "inference": "paired"}
    if design.censoring is not None:
        grid = design.time * np.linspace(0.01, 1, 100)
        censoring = design.censoring({k: X[k].to_numpy() for k in X}, grid[:, None]).T
        options |= {
            "times": [design.time],
            "grid": grid,
            "event_survival": design.true_survival(X, grid),
            "censoring_survival": np.broadcast_to(censoring, (n, len(grid))),
        }
    for label in design.groups:
        risks = (1 - design.true_survival(X, design.time, without) for without in (None, label))
        yield bs.vim_from_predictions(y, *risks, **options).table.assign(group=label)


@functools.cache
def ideal_widths(name, n, folder):
    """By group and measure. The studies, and useless features, have none."""
    if name in STUDIES or not DESIGNS[name].groups:
        return {}
    path = folder / f"ideal-{name}-{n}.csv"
    if not path.exists():
        seeds = range(IDEAL_COHORTS)
        rows = pd.concat(table for seed in seeds for table in ideal_tables(DESIGNS[name], n, seed))
        widths = (rows["ci_high"] - rows["ci_low"]).rename("width")
        widths.groupby([rows["group"], rows["measure"]]).mean().to_csv(path)
    return pd.read_csv(path, index_col=["group", "measure"])["width"].to_dict()


def summarise(rows, folder):
    """A row for each cell. The folder keeps the truths."""
    true = [truth(row.design, row.measure, folder)[row.group] for row in rows.itertuples()]
    rows = rows.assign(
        truth=true,
        covered=(rows["ci_low"] <= true) & (rows["ci_high"] >= true),
        bounded=rows["lower_bound"] <= true,
        width=rows["ci_high"] - rows["ci_low"],
        rejected=rows["p_value"] < 0.05,
    )
    shown = ["truth", "estimate", "achieved", "covered", "bounded", "width", "rejected", "error"]
    by_cell = rows.filter(shown).groupby([rows[key] for key in KEYS], sort=False)
    cells = by_cell.mean().assign(cohorts=by_cell.size())
    ideal = [ideal_widths(*key[:2], folder).get(key[2:], np.nan) for key in cells.index]
    return cells.assign(over_ideal=cells["width"] / ideal)


def compared(cells, rows, earlier):
    """With the ratios of widths and of errors to another run's, on the cohorts that both have."""
    both = rows.merge(earlier, on=[*KEYS, "seed"], suffixes=("", "_before"))
    both["width"] = both["ci_high"] - both["ci_low"]
    both["width_before"] = both["ci_high_before"] - both["ci_low_before"]
    means = both.groupby(KEYS).mean(numeric_only=True).reindex(cells.index)
    widths, useless = means["width"] / means["width_before"], cells["truth"] == 0
    cells = cells.assign(real_width=widths.where(~useless), useless_width=widths.where(useless))
    if "error" in means:
        cells["error_ratio"] = means["error"] / means["error_before"]
    return cells


def by_design(cells):
    cells = cells.assign(false=cells["rejected"].where(cells["truth"] == 0))
    summary = {
        "cohorts": ("cohorts", "min"),
        "lowest": ("covered", "min"),
        "mean": ("covered", "mean"),
        "one_sided": ("bounded", "min"),
        "false_positives": ("false", "max"),
    }
    means = cells.filter(["over_ideal", "error", "real_width", "useless_width", "error_ratio"])
    summary |= {name: (name, "mean") for name in means}
    return cells.groupby(["design", "n"], sort=False).agg(**summary)


def report(cells):
    print(cells.round(4).to_string())
    held = cells.index.get_level_values("design").isin(HELD_BACK)
    for title, part in (("Development", cells[~held]), ("Held back", cells[held]), ("All", cells)):
        if len(part):
            table = by_design(part)
            print(f"\n{title}" if title == "All" else f"\n{title}\n{table.round(4).to_string()}")
            means = part.filter(["covered", "over_ideal", "real_width", "useless_width"]).mean()
            means["covered, if not zero"] = part[part["truth"] > 0]["covered"].mean()
            if "error_ratio" in table:
                means["error_ratio"] = table["error_ratio"].mean()
            print(means.round(3).to_string())


def cohort_names(designs, sizes, measures, seeds):
    """Each cohort's file name and key. A design with a size of its own is run with 1,000."""
    return {
        f"{name}-{n}-{'-'.join(measures)}-{seed}": (name, n, seed, measures)
        for size in sizes
        for name in designs
        if size == 1000 or name not in OWN_SIZES
        for n in [OWN_SIZES.get(name, size)]
        for seed in seeds(size)
    }


def read(folder, names):
    found = [(key, folder / f"{name}.csv") for name, key in names.items()]
    tables = [
        pd.read_csv(path).assign(design=key[0], n=key[1], seed=key[2])
        for key, path in found
        if path.exists()
    ]
    if not tables:
        raise SystemExit(f"{folder} has none of these cohorts.")
    return pd.concat(tables, ignore_index=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", default=NAMES, choices=[*DESIGNS, *STUDIES])
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 4000])
    parser.add_argument("--measures", nargs="+", default=["auc", "brier"])
    parser.add_argument("--cohorts", type=int, default=100, help="0.4 as many above 1,000 subjects")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--against", type=Path, help="the --out of a run to compare with")
    add_options(parser)
    args = parser.parse_args()

    def seeds(size):
        count = args.cohorts if size <= 1000 else -(-2 * args.cohorts // 5)
        return range(args.first_seed, args.first_seed + count)

    names = cohort_names(args.designs, args.sizes, args.measures, seeds)
    run_missing(functools.partial(analysed, fits=args.fits), job, names, args)
    rows = read(args.out, names)
    cells = summarise(rows, args.against or args.out)
    report(compared(cells, rows, read(args.against, names)) if args.against else cells)
