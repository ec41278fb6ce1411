import hashlib
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesstack as bs
from bayesstack.cli import main

ROOT = Path(__file__).parents[2]
GBSG = ROOT / "bayesstack/datasets/gbsg.csv"
COLUMNS = ["--time", "rfstime", "--event", "status", "--drop", "pid", "--categorical", "grade"]
VIM = ["vim", GBSG, *COLUMNS, "--times", "1000,2000"]
CASES = ROOT / "tests/data/cases"
QUICK = ["--stacking", "local", "--learner", "glm", "--oracle", "glm", "--inference", "paired"]
# Dies, as under SIGKILL, just before a file is moved into place for the given time.
KILLED = """
import os, pathlib, sys
from bayesstack.cli import main
left, move = int(sys.argv.pop(1)), pathlib.Path.replace
def replace(self, target):
    global left
    if (left := left - 1) == 0:
        os._exit(137)
    return move(self, target)
pathlib.Path.replace = replace
main()
"""


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, and gives its output or its error message."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["bayesstack", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or capsys.readouterr().out

    return command


def table_in(folder):
    return pd.read_csv(Path(folder) / "importance.csv")


def test_the_false_discovery_rate_is_an_option(run, gbsg_result):
    assert "false discovery rate" in run(*VIM, "--correction", "fdr")
    expected = gbsg_result.table.groupby("time")["p_value"].transform(stats.false_discovery_control)
    np.testing.assert_allclose(table_in("results")["p_adjusted"], expected)


def test_a_run_gives_the_librarys_answer_and_records_itself(run, gbsg_result):
    output = run(*VIM)
    assert output.index("feature, factor  1, 2, 3") < output.index("auc at time 1000")
    pd.testing.assert_frame_equal(table_in("results"), gbsg_result.table, atol=1e-12)
    assert repr(bs.load("results/result.nc")) == repr(gbsg_result)
    assert Path("results/importance.png").read_bytes().startswith(b"\x89PNG")
    record = json.loads(Path("results/run.json").read_text())
    assert record["sha256"]["file"] == hashlib.sha256(GBSG.read_bytes()).hexdigest()
    assert (record["settings"]["times"], record["versions"]["bayesstack"]) == (
        "1000,2000",
        bs.__version__,
    )
    assert "nodes" in run("demo")
    pd.testing.assert_frame_equal(table_in("bayesstack-demo"), table_in("results"))


def test_a_finished_run_is_never_overwritten_unasked(run):
    run(*VIM)
    before = {file: file.read_bytes() for file in Path("results").iterdir()}
    assert "finished already" in run(*VIM)
    assert "different '--seed'" in run(*VIM, "--seed", 1)
    assert "Usable times" in run(*VIM, "--times", 9999, "--overwrite")
    assert {file: file.read_bytes() for file in Path("results").iterdir()} == before
    assert "Wrote" in run(*VIM, "--seed", 1, "--overwrite")
    assert json.loads(Path("results/run.json").read_text())["settings"]["seed"] == 1


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_table(run, fresh_process, tmp_path, monkeypatch):
    arguments = [*VIM, "--repeats", 2, "--stacking", "local", "--learner", "glm", "--oracle", "glm"]
    run(*arguments, "--out", "whole")
    # During the second stage's save, during the second repeat, and while publishing.
    for moves in (3, 5, 10):
        out = tmp_path / f"killed-{moves}"
        assert (
            fresh_process("-c", KILLED, moves, *arguments, "--out", out, check=False).returncode
            == 137
        )
        assert not (out / "run.json").exists()
        assert "Error" in run(*arguments, "--out", out, "--seed", 1)
        with monkeypatch.context() as patch:
            if moves > 3:
                patch.setattr("bayesstack.importance.curves.source.fit_curves", None)
            assert "Resuming" in run(*arguments, "--out", out)
        assert (out / "importance.csv").read_bytes() == Path("whole/importance.csv").read_bytes()
        assert len(list(out.iterdir())) == 5


def test_options_reach_the_library(run, gbsg):
    X, y = gbsg
    weight = 1 + X.index % 3
    X.assign(days=y["time"], state=np.where(y["event"], "dead", "alive"), w=weight).to_parquet(
        "a.parquet"
    )
    output = run(
        "vim", "a.parquet", "--time", "days", "--event", "state", "--event-value", "dead",
        "--weights", "w", "--group", "tumour=size,nodes", "--groups", "pgr", "--baseline", "",
        "--adjust", "age", "--categorical", "grade",
        "--measure", "brier", "--inference", "split", "--folds", 2, "--seed", 3, "--alpha", 0.1,
        "--stacking", "local", "--learner", "glm", "--oracle", "glm", "--times", 900,
    )  # fmt: skip
    assert "Wrote" in output
    glm = bs.learners.Linear(penalty=0)
    expected = bs.vim(
        X, y, groups={"pgr": ["pgr"], "tumour": ["size", "nodes"]}, baseline=[], adjust=["age"],
        measure="brier", inference="split", folds=2, random_state=3, alpha=0.1,
        nuisance=bs.LocalStacking(glm), oracle=glm, times=[900], sample_weight=weight,
    )  # fmt: skip
    pd.testing.assert_frame_equal(table_in("results"), expected.table, atol=1e-10)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("r_table.txt", ["--time", "time"]),
        ("registry.txt", ["--time", "time", "--drop-missing-outcome"]),
        (
            "typed_by_hand.csv",
            ["--time", "last seen", "--origin", "diagnosed", "--event-value", "dead,died",
             "--censored", "alive"],
        ),
    ],
)  # fmt: skip
def test_files_as_they_are_kept_give_the_clean_table(run, name, flags):
    common = [
        "--event",
        "status",
        "--id",
        "id",
        "--times",
        500,
        "--groups",
        "sex,pack_years",
        *QUICK,
    ]
    run("vim", CASES / "clean.csv", "--time", "time", *common, "--out", "clean")
    assert re.search(
        r"\nstatus +rows +role\n\S+ +20 +censored\n", run("vim", CASES / name, *flags, *common)
    )
    pd.testing.assert_frame_equal(
        *(table_in(f).drop(columns="group") for f in ("clean", "results"))
    )


def test_predict_gives_a_saved_models_curves(run, gbsg):
    bs.save(model := bs.CoxNet().fit(*gbsg), "model.nc")
    new = pd.read_csv(GBSG)[:3].rename(columns=str.upper).iloc[:, ::-1]
    new.to_excel("new.xlsx", index=False)
    command = ["predict", "model.nc", "new.xlsx", "--id", "pid", "--times", 500, "--times", 1000]
    assert "Wrote" in run(*command)
    found = pd.read_csv("predictions/curves.csv", index_col="PID")
    assert (found.index.tolist(), list(found)) == ([132, 1575, 1140], ["500", "1000"])
    np.testing.assert_allclose(found, model.predict_survival_function(gbsg[0][:3], [500, 1000]))
    assert "model.nc is an input" in run(*command, "--out", ".", "--overwrite")
    assert "no column 'meno'" in run("predict", "model.nc", CASES / "clean.csv")
    assert "no fitted model" in run("predict", ROOT / "tests/data/saved-3/result.nc", "new.xlsx")


def test_a_damaged_stage_is_done_again(run, monkeypatch):
    command = ["vim", CASES / "clean.csv", "--time", "time", "--event", "status", "--id", "id"]
    command += ["--times", 500, "--groups", "sex,pack_years", *QUICK]
    run(*command, "--out", "whole")
    with monkeypatch.context() as patch:
        patch.setattr("bayesstack.cli.run_folder.RunFolder.publish", lambda *_: None)
        run(*command)
    for stage in (stages := list(Path("results/bayesstack-unfinished").glob("*.nc"))):
        stage.write_bytes(stage.read_bytes()[:5000])
    assert len(stages) == 2
    assert "Wrote" in run(*command)
    assert Path("results/importance.csv").read_bytes() == Path("whole/importance.csv").read_bytes()


@pytest.mark.slow
def test_damaged_compiled_code_is_compiled_again(fresh_process, gbsg, tmp_path):
    bs.save(bs.LocalStacking(bs.learners.Linear()).fit(*gbsg), tmp_path / "model.nc")
    command = "-m", "bayesstack", "predict", tmp_path / "model.nc", GBSG, "--out", tmp_path / "out"
    cache = {"JAX_COMPILATION_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    fresh_process(*command, **cache)
    curves = (tmp_path / "out/curves.csv").read_bytes()
    for entry in (entries := list((tmp_path / "cache").rglob("*.gz"))):
        entry.write_bytes(b"damaged")
    assert entries
    assert "Warning" not in fresh_process(*command, "--overwrite", **cache).stderr
    assert all(entry.read_bytes() != b"damaged" for entry in entries)
    assert (tmp_path / "out/curves.csv").read_bytes() == curves


@pytest.mark.slow
def test_of_two_racing_commands_one_finishes_whole(fresh_process, tmp_path):
    command = "-m", "bayesstack", *VIM, *QUICK, "--out", tmp_path
    runs = [fresh_process(*command, "--seed", seed, wait=False) for seed in range(2)]
    errors = [process.communicate()[1] for process in runs]
    (seed,) = [k for k, process in enumerate(runs) if process.returncode == 0]
    assert "another --out" in errors[1 - seed]
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["seed"] == seed
    assert bs.load(tmp_path / "result.nc").settings["random_state"] == seed


def test_an_uncensored_outcome(run):
    X, y = bs.datasets.make_regression(2000)
    X.assign(y=y).to_csv("a.tsv", sep="\t", index=False)
    run("vim", "a.tsv", "--outcome", "y", "--oracle", "glm")
    np.testing.assert_allclose(table_in("results")["estimate"], [9 / 11, 1 / 11], atol=0.05)


@pytest.mark.slow
def test_curves_for_new_subjects_from_a_users_model(run, gbsg):
    pd.read_csv(GBSG)[:3].drop(columns=["rfstime", "status"]).iloc[:, ::-1].to_csv(
        "new.csv", index=False
    )
    options = [
        "--id",
        "pid",
        "--predict",
        "new.csv",
        "--times",
        "500,1000",
        "--model",
        ROOT / "models/time_varying.py",
    ]
    assert "Wrote" in run("curves", GBSG, *COLUMNS, *options)
    low, mean, high = (
        pd.read_csv(f"results/curves{end}.csv", index_col="pid") for end in ("_low", "", "_high")
    )
    assert mean.index.tolist() == [132, 1575, 1140]
    assert ((low < mean) & (mean < high)).all().all()
    model = bs.load("results/model.nc", model=sys.modules["bayesstack_user_model"].model)
    np.testing.assert_allclose(mean, model.predict_survival_function(gbsg[0][:3], [500, 1000]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["vim", "none.csv", *COLUMNS], "no file 'none.csv'"),
        (["vim", GBSG], "--time and --event"),
        ([*VIM, "--drop", "pdi"], "--drop names 'pdi'"),
        ([*VIM, "--times", "soon"], "--times is not a finite number"),
        ([*VIM, "--event", "grade"], "'1', '2', '3' without a role"),
        ([*VIM, "--times", "1,000"], "write 1000, not 1,000"),
        (["vim", "two.csv", "--outcome", "y"], "values 1, 2, not 0/1"),
        ([*VIM, "--learner", "magic"], "'magic'; use one of"),
        ([*VIM, "--method", "nuts"], "--learner bayesian"),
        ([*VIM, "--model", GBSG], "not a Python file"),
        ([*VIM, "--out", GBSG], "which is a file"),
    ],
)
def test_bad_commands_get_one_message_and_leave_nothing(run, arguments, message):
    Path("two.csv").write_text("x,y\n" + "1,1\n1,2\n2,2\n3,1\n" * 10)
    assert message in run(*arguments)
    assert not Path("results").exists()


def test_an_error_has_no_traceback(fresh_process):
    done = fresh_process(
        "-m", "bayesstack", "vim", GBSG, "--time", "days", "--event", "status", check=False
    )
    assert done.returncode == 1
    assert done.stderr.startswith("Error: There is no column 'days'")
    assert done.stderr.count("\n") == 1
