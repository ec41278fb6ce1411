"""The command line under signals, schedulers, odd file systems and odd text."""

import errno
import fcntl
import signal
import socket
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from test_cli import COLUMNS, GBSG, QUICK, VIM, run, table_in  # noqa: F401
from test_lost_work import finish

import bayesstack as bs
from bayesstack.cli.processes import join_processes

# ruff: noqa: F811

MEAN = ["curves", GBSG, *COLUMNS, "--stacking", "local", "--learner", "mean"]
# Ctrl-C comes while the garbage collector runs a callback, as it often does during JAX's import.
INTERRUPTED = """
import gc, signal, sys
from bayesstack.cli import main
signal.signal(signal.SIGINT, getattr(signal, sys.argv.pop(1)))
def interrupt(*_):
    if "jax" in sys.modules:
        gc.callbacks.remove(interrupt)
        signal.raise_signal(signal.SIGINT)
gc.callbacks.append(interrupt)
main()
"""


def test_times_past_follow_up_are_refused_before_the_fit_unless_the_tail_is_flat(run, gbsg):
    late = ["--times", "2659,36500"]
    assert "last follow-up is at 2659" in (refusal := run(*MEAN, *late))
    assert "--tail flat" in refusal
    assert not Path("results").exists()
    assert "--tail is 'weibull'" in run(*MEAN, "--tail", "weibull")
    assert "Wrote" in run(*MEAN, *late, "--tail", "flat")
    last = bs.KaplanMeier().fit(None, gbsg[1]).summary()["survival"].iloc[-1]
    np.testing.assert_allclose(pd.read_csv("results/curves.csv")[["2659", "36500"]], last)
    assert "Wrote" in run("predict", "results/model.nc", GBSG, *late, "--out", "own")
    bs.save(bs.CoxNet().fit(*gbsg), "cox.nc")
    assert run("predict", "cox.nc", GBSG, *late) == refusal
    assert "Wrote" in run("predict", "cox.nc", GBSG, *late, "--tail", "flat")
    table = pd.read_csv("predictions/curves.csv")
    assert table["36500"].equals(table["2659"])


def test_curves_that_have_ended_need_no_tail(run):
    pd.read_csv(GBSG).assign(status=1).to_csv("all.csv", index=False)
    assert "Wrote" in run("curves", "all.csv", *MEAN[2:], "--times", 36500)
    assert (pd.read_csv("results/curves.csv")["36500"] == 0).all()


@pytest.mark.parametrize("command", ["predict", "curves"])
def test_gaps_are_warned_of_once_and_marked(run, gbsg, monkeypatch, capsys, command):
    new = pd.read_csv(GBSG)[:300].astype(float)
    new.loc[[1, 250], "nodes"] = new.loc[250, "age"] = np.nan
    new.to_csv("new.csv", index=False)
    status = np.where(gbsg[1]["event"], 1 + np.arange(686) % 2, 0)
    y = bs.surv(gbsg[1]["time"], status, event_value=1, competing=2, censored=0)
    bs.save(bs.CoxNet().fit(gbsg[0], y), "model.nc")
    arguments = {
        "predict": ["predict", "model.nc", "new.csv"],
        "curves": [*MEAN, "--predict", "new.csv"],
    }
    monkeypatch.setattr(  # so that run gives standard error
        capsys, "readouterr", lambda read=capsys.readouterr: SimpleNamespace(out=read().err)
    )
    with warnings.catch_warnings(action="always"):
        printed = run(*arguments[command], "--times", 500, "--out", "out")
    assert printed.count("No value was missing in fitting") == 1
    marked = pd.read_csv("out/curves.csv")["filled_in"].dropna()
    assert marked.to_dict() == {1: "nodes", 250: "age; nodes"}


def test_a_cause_with_dollar_signs_is_text(run):
    table = pd.read_csv(GBSG)
    table["status"] = np.where(table["status"], np.resize(["$10k_to_$20k", "other"], 686), "no")
    table.to_csv("a.csv", index=False)
    roles = ["--event-value", "$10k_to_$20k", "--competing", "other", "--censored", "no"]
    assert "incidence.png" in run("curves", "a.csv", *MEAN[2:], *roles)


@pytest.mark.parametrize("word", ["$10k_to_$20k", "_private"])
def test_every_plot_shows_users_text_as_it_is(gbsg, word):
    X, y = gbsg[0][["nodes"]].set_axis([word], axis=1), gbsg[1]
    status = np.where(y["event"], np.resize([word, "other"], 686), "no")
    causes = bs.surv(y["time"], status, event_value=word, competing="other", censored="no")
    model, groups = bs.CoxNet().fit(X, causes), np.resize([word, "other"], 686)
    curves = model.predict_cumulative_incidence(X, [500, 1000], word)
    draws = curves[:1].set_axis([word]).rename_axis("subject").stack().to_xarray()
    scores = bs.compare_models({word: bs.CoxNet()}, X, causes, scores="harrell", folds=2)
    importance = bs.permutation_importance(model, X, causes, score="auc", times=[500, 1000])
    figures = [
        bs.plots.curves(curves[:1], ylabel=word),
        bs.plots.curves(curves[:1].set_axis([word])),
        bs.plots.credible_bands(draws.expand_dims(["chain", "draw"])),
        bs.plots.kaplan_meier(y, groups),
        bs.plots.cumulative_incidence(causes),
        bs.plots.calibration(causes, curves[[1000]], 1000),
        bs.plots.comparison(scores),
        bs.plots.cox_path(model),
        bs.plots.forest(importance, time_unit=word),
        bs.plots.importance_curves(importance, time_unit=word),
    ]
    for figure in figures:
        with warnings.catch_warnings(action="error"):
            figure.canvas.draw()
        assert any(word in text.get_text().replace(r"\$", "$") for text in figure.findobj(Text))


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "no locks")

    def second():
        with pytest.raises(bs.InputError, match="Another run is working"):
            finish(tmp_path, "second")
        left.update({file: file.read_text() for file in tmp_path.glob(".*")})

    left = {}
    monkeypatch.setattr(fcntl, "flock", flock)
    finish(tmp_path, "first", meanwhile=second)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["importance.csv", "run.json"]
    ((marker, text),) = left.items()
    marker.write_text(text.replace(socket.gethostname(), "a-host-that-crashed"))
    with pytest.raises(bs.InputError, match=f"delete {marker} "):
        finish(tmp_path, "third", overwrite=True)
    marker.unlink()
    finish(tmp_path, "third", overwrite=True)
    assert (tmp_path / "importance.csv").read_text() == "third"


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"SLURM_NTASKS": "4", "SLURM_STEP_NUM_NODES": "4"}, "all"),
        ({"SLURM_NTASKS": "8", "SLURM_STEP_NUM_NODES": "4"}, "0"),
        ({"SLURM_NTASKS": "4", "SLURM_STEP_NUM_NODES": "4", "JAX_LOCAL_DEVICE_IDS": "0"}, "0"),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, "all"),
        (
            {"OMPI_COMM_WORLD_LOCAL_SIZE": "2", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_NODES": "4"},
            "0",
        ),
    ],
)
def test_a_process_that_has_a_host_to_itself_uses_every_gpu(monkeypatch, job, expected):
    names = "jax_cuda_visible_devices", "jax_enable_preemption_service"
    before = {name: jax.config.values[name] for name in names}
    for name, value in job.items():
        monkeypatch.setenv(name, value)
    # On a cluster JAX shows a process only the GPU of its local rank.
    monkeypatch.setattr(jax.distributed, "initialize", lambda: jax.config.update(names[0], "0"))
    try:
        join_processes(
            SimpleNamespace(coordinator=None, processes=None, process_id=None, distributed=True)
        )
        assert [jax.config.values[name] for name in names] == [expected, False]
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("handler", "status"), [("default_int_handler", -signal.SIGINT), ("SIG_IGN", 0)]
)
def test_an_interrupt_during_start_up_stops_the_run(fresh_process, tmp_path, handler, status):
    done = fresh_process("-c", INTERRUPTED, handler, *MEAN, "--out", tmp_path, check=False)
    assert (done.returncode, (tmp_path / "run.json").exists()) == (status, status == 0)


@pytest.mark.slow
def test_a_distributed_run_stops_when_told_and_resumes(run, fresh_process, tmp_path):
    arguments, out = [*VIM, *QUICK, "--repeats", 3], tmp_path / "stopped"

    def job(meanwhile):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            joining = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2]
        command = "-m", "bayesstack", *arguments, "--out", out, *joining, "--process-id"
        workers = [fresh_process(*command, k, wait=False, JAX_PLATFORMS="cpu") for k in range(2)]
        try:
            meanwhile(workers)
            printed = [worker.communicate(timeout=300)[0] for worker in workers]
        finally:
            for worker in workers:
                worker.kill()
        return [worker.returncode for worker in workers], printed[0]

    def stop_after_a_stage(workers):
        while workers[0].poll() is None and not any(out.glob("*/curves-*.nc")):
            time.sleep(0.02)
        for worker in workers:
            worker.terminate()

    assert job(stop_after_a_stage)[0] == [-signal.SIGTERM] * 2
    assert not (out / "run.json").exists()
    statuses, printed = job(lambda _: None)
    assert (statuses, "Resuming" in printed) == ([0, 0], True)
    run(*arguments, "--out", "whole")
    pd.testing.assert_frame_equal(table_in(out), table_in("whole"), atol=1e-6)
