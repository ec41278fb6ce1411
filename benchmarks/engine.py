"""How the engine uses the machine.

Jobs: `host`, the time outside XLA and the bytes that come back, in a warm call with 20,000
subjects; `memory`, over 200 calls with changing shapes; `mapped`, `core.importance` under `vmap`.
"""

import argparse
import gc
import time

import jax
import numpy as np
import psutil
from jax._src.array import ArrayImpl

import bayesstack as bs
from bayesstack.compute import programs

TIMES = [0.5, 0.9]


def watch_programs(spans):
    """Note when our programs run. JAX's own small ones then count as time outside."""
    compiled = programs.compiled

    def watched(*arguments, **options):
        program = compiled(*arguments, **options)

        def run(*arrays):
            start = time.perf_counter()
            result = jax.block_until_ready(program(*arrays))
            spans.append((start, time.perf_counter()))
            return result

        return run

    programs.compiled = watched


def watch_transfers(sizes):
    """Note every array that the host reads. A CPU could lend its memory unseen, so it may not."""
    read = ArrayImpl._value.fget

    def value(array):
        sizes.append(array.nbytes)
        return read(array)

    def no_buffer(array, flags):
        raise BufferError

    ArrayImpl._value, ArrayImpl.__buffer__ = property(value), no_buffer


def host():
    X, y = bs.datasets.make_lognormal(20_000, 20)
    spans, sizes = [], []
    watch_programs(spans)
    bs.vim(X, y, times=TIMES, progress=False)
    watch_transfers(sizes)
    spans.clear()
    start = reached = time.perf_counter()
    result = bs.vim(X, y, times=TIMES, progress=False)
    seconds, inside = time.perf_counter() - start, 0.0
    for begin, end in sorted(spans):
        inside, reached = inside + max(end - max(begin, reached), 0), max(reached, end)
    influence = result.cells.influence[0].nbytes
    print(f"A warm call takes {seconds:.1f} s, {1 - inside / seconds:.1%} of it outside XLA.")
    print(
        f"{(sum(sizes) - influence) / 1e6:.1f} MB return, and {influence / 1e6:.1f} of influence."
    )


def memory():
    rng, linear = np.random.default_rng(0), bs.learners.Linear()
    for call in range(1, 201):
        n, p = int(2 ** rng.uniform(7, 11)), int(rng.integers(6, 30))
        X, y = bs.datasets.make_lognormal(n, p, random_state=call)
        bs.vim(X, y, times=TIMES, nuisance=bs.LocalStacking(linear), oracle=linear, progress=False)
        if call % 20 == 0:
            gc.collect()
            size = psutil.Process().memory_info().rss / 2**30
            print(f"{call} calls: {size:.2f} GB, {len(programs._KEPT)} programs", flush=True)


def mapped(cohorts, batch):
    """The default estimator on cohorts of 500, in JAX's own precision, beside ``vim``."""
    large, small = np.ones((6, 6), bool), ~np.eye(6, dtype=bool)
    data = [tuple(bs.datasets.make_lognormal(500, random_state=k)) for k in range(cohorts)]
    keys = jax.random.split(jax.random.key(0), cohorts)
    arrays = [(X.to_numpy(), y["time"].to_numpy(), y["event"].to_numpy()) for X, y in data]
    arrays = keys, *map(np.stack, zip(*arrays, strict=True))

    def study(*arrays):
        def one(cohort):
            return bs.core.importance(*cohort, large, small, TIMES)

        return jax.lax.map(one, arrays, batch_size=batch)

    start = time.perf_counter()
    program = jax.jit(study).lower(*arrays).compile()
    compiling, start = time.perf_counter() - start, time.perf_counter()
    found = jax.block_until_ready(program(*arrays))
    report = {"compiling": compiling, "running": time.perf_counter() - start}
    gaps = []
    for k, (X, y) in enumerate(data[:10]):
        folds = np.asarray(bs.core.random_folds(keys[k], y["event"].to_numpy()))
        table = bs.vim(X, y, times=TIMES, folds=folds, progress=False).table
        gaps.append(
            [abs(np.ravel(v[k]) - table[n].to_numpy()).max() for n, v in found._asdict().items()]
        )
    report |= dict(zip(found._fields, np.max(gaps, 0), strict=True))
    print(f"{cohorts} cohorts in {found.se.dtype}; seconds, then the largest gaps from vim in ten:")
    print(", ".join(f"{name} {value:.3g}" for name, value in report.items()))
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["host", "memory", "mapped"])
    parser.add_argument("--cohorts", type=int, default=1000)
    parser.add_argument("--batch", type=int, default=100, help="cohorts under one vmap")
    args = parser.parse_args()
    if args.job == "mapped":
        mapped(args.cohorts, min(args.batch, args.cohorts))
    else:
        {"host": host, "memory": memory}[args.job]()
