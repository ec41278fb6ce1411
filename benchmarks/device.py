"""The numerical checks and the benchmark table for this machine's GPU or TPU.

Run it from a clone, with JAX's build for the card and the `dev` extra installed.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from speed import launch

ROOT = Path(__file__).parents[1]
NUMERICAL = ["arrays", "core", "engine", "extending", "inference", "library", "stacking", "truth"]


def main(subjects, cohorts, tests):
    failed = 0
    if tests:
        files = [f"tests/test_{name}.py" for name in NUMERICAL]
        failed = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-m", "slow or not slow", *files], cwd=ROOT
        ).returncode
    rows = []
    for title, job in {
        "gbsg": {"arguments": {"times": [1000, 2000], "inference": "split"}},
        f"{subjects:,} subjects": {"size": [subjects, 20], "arguments": {"times": [0.5, 0.9]}},
    }.items():
        report = launch(calls=2, **job)
        rows.append((title, *report["calls"]))
    # Only now, since a process that uses the card takes most of its memory.
    from engine import mapped

    found = mapped(cohorts, min(cohorts, 100))
    rows.append(
        (f"{cohorts:,} mapped cohorts", found["compiling"] + found["running"], found["running"])
    )
    outcome = "not run" if not tests else "FAILED" if failed else "passed"
    print(f"\n{report['device']}; the numerical checks: {outcome}\n")
    print("| Job | First call, s | Second call, s |\n|---|---|---|")
    for title, first, second in rows:
        print(f"| {title} | {first:.1f} | {second:.1f} |")
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=1_000_000)
    parser.add_argument("--cohorts", type=int, default=1000)
    parser.add_argument("--tests", action=argparse.BooleanOptionalAction, default=True)
    sys.exit(main(**vars(parser.parse_args())))
