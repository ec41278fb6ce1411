"""Coverage and false positives of the default analysis under competing causes, entry and clusters.

Each cohort's table is kept in --out, so a run can be stopped, resumed and extended.
"""

import argparse

import pandas as pd
from studies import STUDIES
from workers import add_options, analyse, run_missing


def job(name, seed, measures):
    X, y, options = STUDIES[name].sample(seed)
    return X, y, options | {"measure": measures, "times": STUDIES[name].time, "random_state": seed}


def summarise(name, rows):
    truths = {measure: STUDIES[name].truth(measure) for measure in rows["measure"].unique()}
    true = [truths[row.measure][row.group] for row in rows.itertuples()]
    rows = rows.assign(
        truth=true,
        covered=(rows["ci_low"] <= true) & (rows["ci_high"] >= true),
        rejected=rows["p_value"] < 0.05,
    )
    by_cell = rows.groupby(["measure", "group"])
    means = by_cell[["truth", "estimate", "achieved", "se", "covered", "rejected"]].mean()
    return means.assign(spread=by_cell["achieved"].std(), cohorts=by_cell.size())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", default=list(STUDIES), choices=list(STUDIES))
    parser.add_argument("--measures", nargs="+", default=["auc", "brier"])
    parser.add_argument("--cohorts", type=int, default=100)
    add_options(parser)
    args = parser.parse_args()
    names = {
        f"{name}-{'-'.join(args.measures)}-{seed}": (name, seed, args.measures)
        for seed in range(args.cohorts)
        for name in args.studies
    }
    run_missing(analyse, job, names, args)
    for study in args.studies:
        files = [args.out / f"{name}.csv" for name, key in names.items() if key[0] == study]
        cells = summarise(study, pd.concat(map(pd.read_csv, files)))
        false = cells["rejected"][cells["truth"] == 0]
        print(f"\n{study}\n{cells.round(4).to_string()}")
        print(f"Lowest coverage {cells['covered'].min():.1%}; false positives {false.mean():.1%}")
