"""Running many small analyses, one process a core, with each result kept in a file."""

import multiprocessing
import os
import pickle
import sys
import warnings
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from pathlib import Path

import bayesstack as bs

# Compiled programs add up over cohorts of many shapes, so a process is replaced now and then.
TASKS_A_POOL = 1500


class Fits:
    """A checkpoint of pickles, which are quicker to write and read than netCDF files."""

    def __init__(self, folder):
        self.folder = folder

    def __contains__(self, key):
        return (self.folder / key).exists()

    def __getitem__(self, key):
        return pickle.loads((self.folder / key).read_bytes())

    def __setitem__(self, key, value):
        self.folder.mkdir(parents=True, exist_ok=True)
        scratch = self.folder / f"{key}.{os.getpid()}"
        scratch.write_bytes(pickle.dumps(value))
        scratch.replace(self.folder / key)


def add_options(parser):
    parser.add_argument("--out", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--package", type=Path, help="a checkout to run in place of this one")
    parser.add_argument("--fits", type=Path, help="keeps vim's fits, to study inference alone")


def analyse(X, y, options, fits=None):
    """The table, with the name of each row's test if this version gives it."""
    result = bs.vim(X, y, progress=False, checkpoint=fits and Fits(fits), **options)
    tests = result.diagnostics.get("tests")
    return result.table if tests is None else result.table.merge(tests)


def _take_a_core(cores):
    os.sched_setaffinity(0, {cores.get()})
    warnings.simplefilter("ignore", bs.AnalysisWarning)


def _keep(path, function, arguments):
    scratch = path.with_suffix(".partial")
    function(*arguments).to_csv(scratch, index=False)
    scratch.replace(path)


def run_missing(function, prepare, names, args):
    """Write function(*prepare(*key)) to NAME.csv, for each name and key that has no file yet."""
    args.out.mkdir(parents=True, exist_ok=True)
    tasks = [(args.out / f"{name}.csv", key) for name, key in names.items()]
    tasks = [(path, key) for path, key in tasks if not path.exists()]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if args.package:  # a new process inherits the path, and imports the package afresh
        sys.path.insert(0, str(args.package.resolve()))
    context, available = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    for start in range(0, len(tasks), TASKS_A_POOL):
        cores, running = context.Queue(), set()
        for core in available:
            cores.put(core)
        with ProcessPoolExecutor(len(available), context, _take_a_core, (cores,)) as pool:
            for path, key in tasks[start : start + TASKS_A_POOL]:
                running.add(pool.submit(_keep, path, function, prepare(*key)))
                if len(running) > 2 * len(available):
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    for future in done:
                        future.result()
            for future in running:
                future.result()
