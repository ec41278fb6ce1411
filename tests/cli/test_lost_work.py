"""Finished work is never destroyed, and stale or damaged work is never used."""

import functools
import sys
import threading
import types
from contextlib import closing
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import bayesstack as bs
from bayesstack.cli.run_folder import RunFolder
from bayesstack.importance.inputs.fingerprint import fingerprint
from bayesstack.io import archive, records

DATA = Path(__file__).parents[1] / "data"
MODEL = bs.load(DATA / "saved-2/kaplan_meier.nc")


def finish(out, text, overwrite=False, meanwhile=lambda: None, **options):
    with closing(RunFolder.for_command("vim", {"out": out, "seed": text} | options)) as folder:
        folder.open(overwrite)
        meanwhile()
        folder.publish({"importance.csv": lambda path: path.write_text(text)})


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_run_is_kept_out_of_a_folder_in_use(tmp_path, overwrite):
    def second():
        with pytest.raises(bs.InputError, match="Another run is working"):
            finish(tmp_path, "second", overwrite)

    finish(tmp_path, "first", meanwhile=second)
    assert (tmp_path / "importance.csv").read_text() == "first"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["importance.csv", "run.json"]


def test_of_racing_runs_exactly_one_finishes(tmp_path):
    def race(out, text, start, winners):
        start.wait()
        try:
            finish(out, text)
            winners.append(text)
        except bs.InputError:
            pass

    for number in range(10):
        out, start, winners = tmp_path / str(number), threading.Barrier(4), []
        runs = [threading.Thread(target=race, args=(out, t, start, winners)) for t in "abcd"]
        for run in runs:
            run.start()
        for run in runs:
            run.join()
        assert winners == [(out / "importance.csv").read_text()]


@pytest.mark.parametrize("option", ["file", "predict"])
@pytest.mark.parametrize("name", ["importance.csv", "curves.csv", "bayesstack-unfinished/a.csv"])
@pytest.mark.parametrize("linked", [False, True])
def test_overwrite_spares_an_input(tmp_path, option, name, linked):
    cohort = named = tmp_path / "out" / name
    cohort.parent.mkdir(parents=True)
    cohort.write_text("the cohort")
    if linked:
        (named := tmp_path / "link.csv").symlink_to(cohort)
    with pytest.raises(bs.InputError, match=r"is an input.*another --out"):
        finish(tmp_path / "out", "result", overwrite=True, **{option: named})
    assert cohort.read_text() == "the cohort"


def test_saving_keeps_a_files_mode_and_a_link(tmp_path):
    (real := tmp_path / "real.nc").touch(0o600)
    (link := tmp_path / "link.nc").symlink_to("real.nc")
    bs.save(MODEL, link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    np.testing.assert_array_equal(bs.load(real).times_, MODEL.times_)


def test_a_replaced_run_keeps_its_modes_and_links(tmp_path):
    finish(out := tmp_path / "out", "first")
    (out / "run.json").chmod(0o640)
    real = (out / "importance.csv").rename(tmp_path / "real.csv")
    (out / "importance.csv").symlink_to(real)
    finish(out, "second", overwrite=True)
    assert (real.read_text(), (out / "run.json").stat().st_mode & 0o777) == ("second", 0o640)


def contents(value):
    writer = archive._Writer(records.describe)
    return repr(writer.encode(value)), [np.concatenate(s).tobytes() for s in writer.stores.values()]


@pytest.mark.parametrize("name", ["saved-2/kaplan_meier", "saved-3/permutation_result"])
@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_any_changed_byte_gives_our_error_or_the_same_object(tmp_path_factory, name, random):
    content = bytearray((DATA / f"{name}.nc").read_bytes())
    content[random.randrange(len(content))] ^= random.randrange(1, 256)
    (path := tmp_path_factory.getbasetemp() / "changed.nc").write_bytes(content)
    try:
        found = bs.load(path)
    except bs.InputError as error:
        assert "damaged" in str(error)
    else:
        assert contents(found) == contents(bs.load(DATA / f"{name}.nc"))


def test_a_damaged_heap_of_text_is_never_entered(tmp_path):
    content = bytearray((DATA / "saved-2/kaplan_meier.nc").read_bytes())
    start = content.index(b"GCOL") + 16
    content[start : start + 16] = bytes(16)  # an empty object, past which HDF5 never moves
    (tmp_path / "a.nc").write_bytes(content)
    assert contents(bs.load(tmp_path / "a.nc")) == contents(MODEL)


def importance(oracle, folder):
    X, y = bs.datasets.make_regression(100)
    how = {"inference": "paired", "folds": 2, "checkpoint": folder and bs.Checkpoint(folder)}
    return bs.vim(X, y, measure="mse", oracle=oracle, **how).table


def test_a_checkpoint_refits_an_edited_model_and_a_damaged_stage(tmp_path):
    def oracle(power):
        return make_pipeline(FunctionTransformer(lambda x: x**power), LinearRegression())

    first = importance(kept := oracle(1), tmp_path)
    (stage,) = tmp_path.iterdir()
    written = stage.stat().st_ino
    importance(oracle(1), tmp_path)
    assert [file.stat().st_ino for file in tmp_path.iterdir()] == [written]
    pd.testing.assert_frame_equal(importance(oracle(2), tmp_path), importance(oracle(2), None))
    stage.write_bytes(stage.read_bytes()[:999])
    with pytest.warns(bs.AnalysisWarning, match="fitted again"):
        pd.testing.assert_frame_equal(importance(kept, tmp_path), first)
    bs.load(stage)


@pytest.mark.parametrize(
    "source",
    [
        "def model(x): return {} * x",
        "model = lambda x, scale={}: scale * x",
        "SCALE = np.full(5000, {})\ndef model(x): return SCALE * x",
        "def helper(x): return {} * x\ndef model(x): return [helper(v) for v in model(x)]",
        "@jax.jit\ndef helper(x): return {} * x\ndef model(x): return helper(x)",
        "def make(scale): return lambda x: scale * x\nmodel = make({})",
        "model = functools.partial(lambda x, scale: scale * x, scale={})",
        "class Model:\n def __call__(self, x): return {} * x\nmodel = Model()",
        "own.scale = {}\ndef model(x): return own.scale * x",
        "own.scale = {}\ndef model(x):\n from own_settings import scale\n return scale * x",
    ],
)
def test_a_stages_name_follows_the_users_code(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "own_settings", own := types.ModuleType("own_settings"))

    def defined(number):
        space = {"__name__": "__main__", "np": np, "jax": jax, "functools": functools, "own": own}
        exec(source.format(number), space)
        return fingerprint(bs.learners.Bayesian(space["model"]))

    assert defined(1) == defined(1) != defined(2)


def test_a_model_that_cannot_be_told_apart_is_never_reused():
    lock = threading.Lock()
    with pytest.warns(bs.AnalysisWarning, match="no stage is reused"):
        assert fingerprint(lambda: lock) != fingerprint(lambda: lock)
