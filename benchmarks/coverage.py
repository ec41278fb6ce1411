"""Coverage, width and false positives of the default intervals, on every design of the test bed.

Each cohort's table is kept in --out, so a run can be stopped, resumed and extended.
"""

import argparse
import functools
from pathlib import Path

import pandas as pd
from workers import add_options, analyse, run_missing

import bayesstack as bs

# These played no part in choosing the learners or the intervals.
HELD_BACK = ["patients", "factors", "labs", "crossing", "rare", "binary"]
SMALL = {"small": [185], "wide": [150]}
KEYS = ["design", "n", "group", "measure"]


def job(name, n, seed, measures):
    design = bs.datasets.DESIGNS[name]
    options = {"measure": measures, "groups": design.assessed, "random_state": seed}
    if design.censoring is not None:
        options["times"] = [design.time]
    return *design.sample(n, seed), options


@functools.cache
def truth(name, measure, folder):
    path = folder / f"truth-{name}-{measure}.csv"
    if not path.exists():
        costly = name == "wide" or measure not in ("auc", "brier")
        size = {"subjects": 30_000, "donors": 100} if costly else {}
        bs.datasets.DESIGNS[name].true_importance(measure, **size).to_csv(path)
    return pd.read_csv(path, index_col="group")[measure]


def summarise(rows, folder):
    true = [truth(row.design, row.measure, folder)[row.group] for row in rows.itertuples()]
    rows = rows.assign(
        truth=true,
        covered=(rows["ci_low"] <= true) & (rows["ci_high"] >= true),
        bounded=rows["lower_bound"] <= true,
        width=rows["ci_high"] - rows["ci_low"],
        rejected=rows["p_value"] < 0.05,
    )
    columns = rows.filter(
        ["truth", "estimate", "achieved", "covered", "bounded", "width", "rejected"]
    )
    by_cell = columns.groupby([rows[key] for key in KEYS], sort=False)
    return by_cell.mean().assign(cohorts=by_cell.size())


def by_design(cells):
    useless = cells["truth"] == 0
    cells = cells.assign(false=cells["rejected"].where(useless))
    summary = {
        "cohorts": ("cohorts", "min"),
        "lowest": ("covered", "min"),
        "mean": ("covered", "mean"),
        "one_sided": ("bounded", "min"),
        "false_positives": ("false", "max"),
    }
    if "widening" in cells:
        summary |= {"widening": ("widening", "mean"), "lowest_before": ("before", "min")}
    return cells.groupby(["design", "n"], sort=False).agg(**summary)


def report(cells):
    print(cells.round(4).to_string())
    held = cells.index.get_level_values("design").isin(HELD_BACK)
    for title, part in (("Development", cells[~held]), ("Held back", cells[held])):
        if len(part):
            table = by_design(part)
            print(f"\n{title}\n{table.round(3).to_string()}")
            real = part[part["truth"] > 0]["covered"]
            print(
                f"Mean coverage {part['covered'].mean():.3f}; of non-zero truths {real.mean():.3f}"
            )
            if "widening" in table:
                print(f"Mean widening {table['widening'].mean():.2f}")


def read(folder, names):
    found = [(key, folder / f"{name}.csv") for name, key in names.items()]
    tables = [
        pd.read_csv(path).assign(design=key[0], n=key[1]) for key, path in found if path.exists()
    ]
    return pd.concat(tables, ignore_index=True)


if __name__ == "__main__":
    designs = list(bs.datasets.DESIGNS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", default=designs, choices=designs)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 4000])
    parser.add_argument("--measures", nargs="+", default=["auc", "brier"])
    parser.add_argument("--cohorts", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--against", type=Path, help="the --out of a run to compare widths with")
    add_options(parser)
    args = parser.parse_args()
    names = {
        f"{name}-{n}-{'-'.join(args.measures)}-{seed}": (name, n, seed, args.measures)
        for seed in range(args.first_seed, args.first_seed + args.cohorts)
        for name in args.designs
        for n in SMALL.get(name, args.sizes)
    }
    run_missing(functools.partial(analyse, fits=args.fits), job, names, args)
    cells = summarise(read(args.out, names), args.against or args.out)
    if args.against:
        earlier = summarise(read(args.against, names), args.against)
        cells = cells.assign(widening=cells["width"] / earlier["width"], before=earlier["covered"])
    report(cells)
