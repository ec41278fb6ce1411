import json
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesstack as bs

GBSG = Path(__file__).parents[2] / "bayesstack/datasets/gbsg.csv"
NUMBERS = ["estimate", "se", "large", "small"]
ALONE = """
import json, random, sys, numpy, jax, bayesstack as bs
random.seed(5); numpy.random.seed(5)
before = dict(jax.config.values)
table = bs.vim(*bs.datasets.load_gbsg(), times=[1000, 2000]).table
assert before == dict(jax.config.values)
assert not {"numpyro", "arviz", "optax", "matplotlib", "sklearn"} & set(sys.modules)
print(json.dumps(table["estimate"].tolist()))
"""
FOUR_DEVICES = """
import json, jax, numpy, bayesstack as bs
from bayesstack.compute import mapping
def where(item):
    return jax.lax.axis_index("item")
def divided(tree, rows, divide=mapping._divided_by_row):
    for leaf in jax.tree.leaves(found := divide(tree, rows)):
        if rows in leaf.shape:
            shares.add(leaf.addressable_data(0).size / leaf.size)
    return found
mapping._divided_by_row, shares = divided, set()
glm = bs.learners.Linear(penalty=0)
asked = {"nuisance": bs.LocalStacking(glm), "oracle": glm, "inference": "paired"}
table = bs.vim(*bs.datasets.load_gbsg(), times=[1000, 2000], **asked).table
devices = mapping.map_over(where, numpy.arange(7)).tolist()
print(json.dumps([devices, list(shares), table.to_dict("list")]))
"""


def test_a_new_process_gives_the_same_answer_and_is_left_as_it_was(gbsg_result, fresh_process):
    done = fresh_process("-c", ALONE, PYTHONHASHSEED="7")
    assert json.loads(done.stdout) == gbsg_result.table["estimate"].tolist()


@pytest.mark.slow
def test_four_devices_divide_the_fits_and_the_rows_and_agree_with_one(
    gbsg, fresh_process, tmp_path
):
    environment = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    environment |= {"JAX_COMPILATION_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path)}
    done = fresh_process("-c", FOUR_DEVICES, **environment)
    # A later process loads every stored program, and so writes none again.
    stored = {path: path.stat().st_ino for path in tmp_path.rglob("*.gz")}
    assert fresh_process("-c", FOUR_DEVICES, **environment).stdout == done.stdout
    assert stored
    assert stored == {path: path.stat().st_ino for path in tmp_path.rglob("*.gz")}
    devices, shares, table = json.loads(done.stdout)
    assert (devices, shares) == ([0, 0, 1, 1, 2, 2, 3], [0.25])
    glm = bs.learners.Linear(penalty=0)
    asked = {"nuisance": bs.LocalStacking(glm), "oracle": glm, "inference": "paired"}
    alone = bs.vim(*gbsg, times=[1000, 2000], **asked).table
    np.testing.assert_allclose(pd.DataFrame(table)[NUMBERS], alone[NUMBERS], atol=1e-9)


@pytest.mark.slow
def test_two_processes_agree_with_one_and_only_the_first_writes(gbsg, fresh_process, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [
        "-m",
        "bayesstack",
        "vim",
        GBSG,
        "--time",
        "rfstime",
        "--event",
        "status",
        "--drop",
        "pid",
    ]
    command += [
        "--categorical",
        "grade",
        "--times",
        "1000,2000",
        "--coordinator",
        address,
        "--processes",
        2,
    ]
    command += ["--stacking", "local", "--learner", "glm", "--oracle", "glm"]
    workers = [
        fresh_process(
            *command, "--process-id", k, "--out", tmp_path / str(k), wait=False, JAX_PLATFORMS="cpu"
        )
        for k in range(2)
    ]
    try:
        outputs = [worker.communicate(timeout=300) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0], outputs
    assert not (tmp_path / "1").exists()
    glm = bs.learners.Linear(penalty=0)
    alone = bs.vim(*gbsg, times=[1000, 2000], nuisance=bs.LocalStacking(glm), oracle=glm)
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "0/importance.csv")[NUMBERS], alone.table[NUMBERS], atol=1e-6
    )


@pytest.mark.slow
def test_float32_is_close_to_float64(gbsg, gbsg_result):
    with bs.precision("float32"):
        table = bs.vim(*gbsg, times=[1000, 2000]).table
    assert 0 < (table["estimate"] - gbsg_result.table["estimate"]).abs().max() < 2e-3


def test_chunks_of_rows_change_nothing(gbsg, gbsg_result, monkeypatch):
    monkeypatch.setattr("bayesstack.compute.runtime.chunk_numbers", lambda: 30_000)
    table = bs.vim(*gbsg, times=[1000, 2000], nuisance=gbsg_result.nuisance).table
    np.testing.assert_allclose(table[NUMBERS], gbsg_result.table[NUMBERS], atol=1e-9)


@pytest.mark.slow
def test_models_may_be_trained_on_a_sample_while_everybody_is_scored():
    result = bs.vim(
        *bs.datasets.make_lognormal(20_000), times=[0.9], groups=["x1"], training_rows=700
    )
    assert result.diagnostics["sample"]["trained_on"].item() == 700
    assert result.table["se"].item() < 0.006
    assert abs(result.table["estimate"].item() - 0.11282) < 0.02
