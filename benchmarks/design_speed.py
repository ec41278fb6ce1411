"""What a second cause, and clusters, add to the CPU time of a call that has been compiled."""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from studies import STUDIES

import bayesstack as bs


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=1200)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    X, y, _ = STUDIES["competing"].sample(0, args.subjects)
    one, vim = y[["time", "event"]], partial(bs.vim, X, times=[0.5, 1], progress=False)
    calls = {
        ("vim", "one cause"): partial(vim, one),
        ("vim", "two causes"): partial(vim, y),
        ("vim", "clusters of 6"): partial(vim, one, cluster=np.arange(len(X)) // 6),
        ("curves", "one cause"): partial(bs.GlobalStacking().fit, X, one),
        ("curves", "two causes"): partial(bs.GlobalStacking().fit, X, y),
        ("curves", "clusters of 6"): partial(
            bs.GlobalStacking().fit, X, one, None, np.arange(len(X)) // 6
        ),
    }
    rounds = [{name: seconds(call) for name, call in calls.items()} for _ in range(args.rounds + 1)]
    median = pd.Series(pd.DataFrame(rounds[1:]).median().to_dict())
    print(
        pd.DataFrame(
            {"seconds": median, "ratio": median / median.groupby(level=0).transform("first")}
        ).round(2)
    )
