import dataclasses
import inspect
import json
import runpy
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray
from sklearn.linear_model import LogisticRegression

import bayesstack as bs
from bayesstack.compute import programs
from bayesstack.core import least_squares
from bayesstack.io import records

DATA = Path(__file__).parents[1] / "data"
MAKER = runpy.run_path(str(DATA / "make_saved.py"))
X, Y = MAKER["X"], MAKER["Y"]


@pytest.mark.parametrize(
    "path", sorted(DATA.glob("saved-*/*.nc")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_files_of_every_version_keep_opening_and_can_be_saved_again(path, tmp_path):
    expected = json.loads((path.parent / "answers.json").read_text())[path.stem]
    bs.save(bs.load(path), tmp_path / "again.nc")
    np.testing.assert_allclose(MAKER["answer"](bs.load(tmp_path / "again.nc")), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "constant", "value"),
    [
        ("real_Interactions", "core.least_squares.HINGES", (-2.0, -0.5, 0.5, 3.0)),
        ("stacked_Linear", "survival.stacked.blending.HANDOVER", (0.9, 2.0)),
        ("stacked_MLP", "learners.mlp._TREND_SCALE", (5.0, 5.0, 5.0)),
    ],
)
@pytest.mark.parametrize("version", [1, 3])
def test_a_file_holds_the_constants_that_it_needs(version, name, constant, value, monkeypatch):
    monkeypatch.setattr(f"bayesstack.{constant}", value)
    monkeypatch.setattr(programs, "_KEPT", type(programs._KEPT)())  # they have the old value
    monkeypatch.setattr("bayesstack.compute.stored.folder", lambda: None)
    least_squares.predict_linear.clear_cache()
    folder = DATA / f"saved-{version}"
    found = MAKER["answer"](bs.load(folder / f"{name}.nc"))
    expected = json.loads((folder / "answers.json").read_text())[name]
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["saved-1/bayesian", "saved-3/stacked_Bayesian"])
def test_an_earlier_posterior_still_reaches_arviz(name):
    model = bs.load(DATA / f"{name}.nc")
    tree = model.to_arviz()
    assert tree.log_likelihood["time"].sizes["subject"] == len(X)
    assert (tree.log_likelihood["time"] < 1e-6).all()
    assert list(model.effects().index) == ["nodes", "grade=2", "grade=3"]


def test_xarray_alone_reads_a_result(gbsg_result, tmp_path):
    bs.save(gbsg_result, tmp_path / "result.nc")
    dataset, table = xarray.load_dataset(tmp_path / "result.nc"), gbsg_result.table
    found = dataset.drop_dims("subject").to_dataframe().reset_index()
    pd.testing.assert_frame_equal(found[table.columns], table, check_dtype=False)
    xarray.testing.assert_equal(dataset["influence"], gbsg_result.influence)
    xarray.testing.assert_equal(bs.load(tmp_path / "result.nc").influence, gbsg_result.influence)
    assert dataset.attrs["inference"] == "guarded"


def test_labels_of_any_kind_are_saved(tmp_path):
    index = pd.MultiIndex.from_product([pd.date_range("2020", periods=29), ["é", "b"]])
    groups = {("a", 1): ["nodes"], 2: ["grade"]}
    frames = X.set_axis(index), Y["time"].set_axis(index)
    result = bs.vim(*frames, measure="mse", groups=groups, oracle=bs.learners.Linear())
    bs.save(result, tmp_path / "result.nc")
    xarray.testing.assert_equal(bs.load(tmp_path / "result.nc").influence, result.influence)
    assert xarray.load_dataset(tmp_path / "result.nc")["group"].values.tolist() == ["('a', 1)", "2"]


def test_version_1_fits_are_reused_and_give_their_own_gain():
    old = bs.load(DATA / "saved-1/result.nc")
    again = bs.vim(X, Y, times=MAKER["TIMES"], nuisance=old.nuisance, oracle=old.oracle)
    np.testing.assert_allclose(
        again.table[["achieved", "large_cv"]], old.table[["estimate", "large"]], atol=1e-12
    )
    assert "achieved" not in repr(old)
    assert "Guarded test" in repr(old)


def test_a_result_comes_back_whole_and_its_nuisance_is_reusable(gbsg, gbsg_result, tmp_path):
    bs.save(gbsg_result, tmp_path / "result.nc")
    loaded = bs.load(tmp_path / "result.nc")
    assert (repr(loaded), loaded.settings) == (repr(gbsg_result), gbsg_result.settings)
    for name, table in gbsg_result.diagnostics.items():
        pd.testing.assert_frame_equal(loaded.diagnostics[name], table, check_exact=True)
    for table in (loaded.table, bs.vim(*gbsg, times=[1000, 2000], nuisance=loaded.nuisance).table):
        pd.testing.assert_frame_equal(table, gbsg_result.table, check_exact=True)


def test_a_model_predicts_identically_in_a_new_process(gbsg, tmp_path, fresh_process):
    model = bs.GlobalStacking().fit(*gbsg)
    bs.save(model, tmp_path / "model.nc")
    code = "import sys, bayesstack as bs\n"
    code += "print(bs.load(sys.argv[1]).predict(bs.datasets.load_gbsg()[0]).tolist())"
    assert (
        json.loads(fresh_process("-c", code, tmp_path / "model.nc").stdout)
        == model.predict(gbsg[0]).tolist()
    )


def test_a_users_numpyro_model_is_not_saved_but_given_again(tmp_path):
    function = runpy.run_path(str(DATA.parents[1] / "models/time_varying.py"))["model"]
    model = bs.LocalStacking(bs.learners.Bayesian(function, draws=10)).fit(X, Y)
    bs.save(model, tmp_path / "model.nc")
    np.testing.assert_array_equal(
        bs.load(tmp_path / "model.nc", model=function).predict(X), model.predict(X)
    )
    with pytest.raises(bs.InputError, match=r"bs\.load\(path, model="):
        bs.load(tmp_path / "model.nc").predict(X)


def test_an_outside_learner_is_refused_with_advice(tmp_path):
    model = bs.GlobalStacking(LogisticRegression())
    result = bs.vim(X, Y, folds=2, nuisance=model, oracle=bs.learners.Linear())
    for value in (model.fit(X, Y), result):
        with pytest.raises(bs.InputError, match=r"LogisticRegression|Outside"):
            bs.save(value, tmp_path / "file.nc")
    assert not list(tmp_path.iterdir())
    bs.save(dataclasses.replace(result, nuisance=None), tmp_path / "file.nc")


def test_damaged_and_newer_files(tmp_path):
    whole, path = (DATA / "saved-1/result.nc").read_bytes(), tmp_path / "file.nc"
    for content in (
        b"",
        b"time,event\n",
        whole[: len(whole) // 2],
        whole.replace(b"estimate", b"estimato"),
    ):
        path.write_bytes(content)
        with pytest.raises(bs.InputError, match="damaged"):
            bs.load(path)
    path.write_bytes(whole)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(bs.InputError, match=r"version 99.*upgrade"):
        bs.load(path)


def test_a_failed_write_leaves_the_earlier_file_whole(gbsg_result, tmp_path, monkeypatch):
    path = tmp_path / "file.nc"
    path.write_text("earlier")

    def full_disk(self, content):
        self.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        bs.save(gbsg_result, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_no_class_has_changed_the_fields_that_a_file_holds():
    """List a new record in format.json. Give a renamed field's old name in records._STORED_AS.

    Any other change to a record needs a new format version, and a migration.
    """
    fields = {}
    for name, cls in records.RECORDS.items():
        stored_as = records._STORED_AS.get(name, {})
        if not issubclass(cls, dict):
            fields[name] = sorted(stored_as.get(k, k) for k in inspect.signature(cls).parameters)
    assert fields == json.loads((DATA / "format.json").read_text())


def test_labels_too_large_for_a_signed_integer_are_kept(tmp_path):
    labels = pd.Index(np.arange(60, dtype=np.uint64) + np.uint64(2**63 - 30))
    y, large, small = (pd.Series(a, labels) for a in np.random.default_rng(0).normal(size=(3, 60)))
    result = bs.vim_from_predictions(y, large, small, measure="mse", folds=np.arange(60) % 2)
    bs.save(result, tmp_path / "result.nc")
    loaded = bs.load(tmp_path / "result.nc")
    assert loaded.influence["subject"].values.tolist() == labels.tolist()
