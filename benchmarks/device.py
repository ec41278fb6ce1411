"""The numerical checks and the benchmark table for this machine's GPU or TPU.

Run it from a clone, with JAX's build for the card and the `dev` extra installed. With
JAX_PLATFORMS=cpu it gives the same table for the machine's CPU.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from speed import launch

ROOT = Path(__file__).parents[1]
NUMERICAL = "compute", "core", "importance", "learners", "survival", "analyses/test_truth.py"
GBSG = {"times": [1000, 2000], "inference": "split"}


def checks_fail(workers: int) -> bool:
    files = [f"tests/{name}" for name in NUMERICAL]
    command = [sys.executable, "-m", "pytest", "-q", "-n", str(workers), "-m", "slow or not slow"]
    return subprocess.run([*command, *files], cwd=ROOT).returncode != 0


def show(title: str, first: float, second: float) -> None:
    print(f"| {title} | {first:.1f} | {second:.1f} |", flush=True)


def main(subjects: list[int], cohorts: int, tests: bool, workers: int) -> bool:
    failed = tests and checks_fail(workers)
    report = launch(calls=2, arguments=GBSG)
    outcome = "not run" if not tests else "FAILED" if failed else "passed"
    print(f"\n{report['device']}; the numerical checks: {outcome}\n")
    print("| Job | First call, s | Second call, s |\n|---|---|---|")
    show("gbsg", *report["calls"])
    for n in subjects:
        report = launch(calls=2, size=[n, 20], arguments={"times": [0.5, 0.9]})
        show(f"{n:,} subjects", *report["calls"])
    if cohorts:
        # Only now, since a process that uses the card takes most of its memory.
        from engine import mapped

        found = mapped(cohorts, min(cohorts, 100))
        show(f"{cohorts:,} mapped cohorts", found["compiling"] + found["running"], found["running"])
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, nargs="*", default=[20_000, 1_000_000])
    parser.add_argument("--cohorts", type=int, default=1000, help="to map over; 0 for none")
    parser.add_argument("--tests", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--workers", type=int, default=4, help="processes that run the tests")
    sys.exit(main(**vars(parser.parse_args())))
