"""Programs on disk: found again, never stale, private, bounded, and harmless if damaged."""

import os
import shutil
import socket
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayesstack as bs
from bayesstack.compute import programs, stored
from bayesstack.compute.mapping import map_over
from bayesstack.core.gram import solve_positive
from bayesstack.core.numbers import log_loss

ONES = np.ones((1, 3))
SCRIPT = """
import jax, numpy as np
from bayesstack.compute.mapping import map_over
from bayesstack.core.gram import solve_positive

compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, fun_name="", **more: compiled.append("solve_positive" in fun_name)
)
print(map_over(solve_positive, 4 * np.eye(2)[None], np.ones((2, 1))).sum(), any(compiled))
"""
JOINING = """
import jax, sys
jax.distributed.initialize(
    sys.argv[1], 2, int(sys.argv[2]),
    coordinator_bind_address=sys.argv[1], cluster_detection_method="deactivate",
)
"""


@pytest.fixture
def folder(monkeypatch, tmp_path, compilations):
    """An empty folder of programs. JAX's own cache is given a threshold that keeps nothing."""
    monkeypatch.setattr(stored, "folder", lambda: tmp_path / "programs")
    monkeypatch.setattr(stored, "_SERVED_BY_JAX", set())
    name = "jax_persistent_cache_min_compile_time_secs"
    before = jax.config.values[name]
    jax.config.update(name, 1e9)
    yield tmp_path / "programs"
    jax.config.update(name, before)


@pytest.fixture
def run(monkeypatch, folder, compilations):
    """Runs a kernel as a new process would, and tells whether it had to be compiled."""

    def compiles(width=17):
        monkeypatch.setattr(programs, "_KEPT", type(programs._KEPT)())
        compilations.clear()
        loss = map_over(log_loss, np.zeros((1, width)), np.ones(width), np.ones(width))
        np.testing.assert_allclose(loss, np.log(2))
        return "jit(log_loss)" in compilations

    return compiles


def test_a_program_is_found_again_and_is_private(run, folder):
    assert [run(), run(), run(18), run(18)] == [True, False, True, False]
    assert folder.stat().st_mode & 0o077 == 0
    assert [path.stat().st_mode & 0o077 for path in folder.iterdir()] == [0, 0]


@pytest.mark.parametrize("damage", ["emptied", "cut short", "one bit"])
def test_a_damaged_file_is_replaced_in_silence(run, folder, recwarn, damage):
    run()
    (path,) = folder.iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= damage == "one bit"
    path.write_bytes(content[: {"emptied": 0, "cut short": -9}.get(damage)])
    assert [run(), run()] == [True, False]
    assert not recwarn


def test_a_file_that_others_could_have_written_is_not_read(run, folder, monkeypatch):
    run()
    next(folder.iterdir()).chmod(0o666)
    assert [run(), run()] == [True, False]
    someone_else = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: someone_else)
    assert run()


def test_a_folder_that_cannot_be_written_costs_only_time(run, folder):
    folder.write_text("This file is in the way.")
    assert [run(), run()] == [True, True]


def test_the_least_recently_used_files_make_room(run, folder, monkeypatch):
    run(17)
    (first,) = folder.iterdir()
    monkeypatch.setattr(stored, "MOST_BYTES", 2.5 * first.stat().st_size)
    run(18)
    for path in folder.iterdir():
        os.utime(path, (0, 0) if path == first else (1, 1))
    assert [run(17), run(19), run(17), run(18)] == [False, True, False, True]
    assert len(list(folder.iterdir())) == 2


def test_other_settings_or_hardware_get_other_programs(run, monkeypatch):
    run()
    with jax.numpy_rank_promotion("warn"):
        assert run()
    monkeypatch.setattr(stored, "_machine", lambda: ["another processor"])
    assert run()


def test_nothing_is_stored_once_the_source_has_changed(run, folder, monkeypatch):
    monkeypatch.setattr(stored, "_source_checksum", lambda: b"upgraded meanwhile")
    run()
    assert not folder.exists()


def doubled(x):
    return 2 * x


def test_a_kernel_from_outside_is_not_stored_by_its_name(folder):
    assert map_over(doubled, ONES).sum() == 6
    assert stored.path_for(doubled) is None
    assert stored.path_for(solve_positive) is not None
    assert not folder.exists()


def test_a_users_function_is_stored_by_what_it_computes(folder, monkeypatch, compilations):
    X, y = bs.datasets.make_lognormal(50)

    def predicted(constant):
        monkeypatch.setattr(programs, "_KEPT", type(programs._KEPT)())
        compilations.clear()
        learner = bs.learners.Custom(
            lambda key, x, y, weight: jnp.zeros(()), lambda zero, x: zero + constant * x[:, 0]
        )
        return learner.fit(X, y["time"]).predict(X), bool(compilations)

    (first, _), (again, compiled), (other, _) = map(predicted, [1.25, 1.25, 2.5])
    assert not compiled
    np.testing.assert_array_equal(first, again)
    assert np.ptp(other) == pytest.approx(2 * np.ptp(first))


@pytest.mark.slow
def test_a_later_process_needs_no_tracing_until_the_source_is_edited(fresh_process, tmp_path):
    package = shutil.copytree(Path(bs.__file__).parent, tmp_path / "copy/bayesstack")
    environment = {
        "JAX_COMPILATION_CACHE_DIR": "",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "PYTHONPATH": str(package.parent),
    }

    def printed(**more):
        value, traced = fresh_process("-P", "-c", SCRIPT, **environment, **more).stdout.split()
        return round(float(value), 6), traced == "True"

    assert printed(JAX_ENABLE_COMPILATION_CACHE="false") == (0.5, True)
    assert not (tmp_path / "cache").exists()
    assert [printed(), printed()] == [(0.5, True), (0.5, False)]
    with (package / "core/gram.py").open("a") as file:
        file.write("\n\ndef solve_positive(matrix, target):\n    return matrix @ target\n")
    assert printed() == (8, True)


@pytest.mark.slow
def test_a_program_from_jaxs_own_cache_is_not_stored_without_its_code(fresh_process, tmp_path):
    def printed():
        return fresh_process("-c", SCRIPT, JAX_COMPILATION_CACHE_DIR=str(tmp_path)).stdout.split()

    expected = printed()[0]
    shutil.rmtree(tmp_path / "bayesstack")
    assert [printed()[0], printed()[0]] == [expected, expected]


@pytest.mark.slow
def test_two_processes_load_a_program_only_if_both_have_it(fresh_process, tmp_path):
    def printed():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        workers = [
            fresh_process(
                *("-c", JOINING + SCRIPT, address, k),
                wait=False,
                JAX_PLATFORMS="cpu",
                JAX_COMPILATION_CACHE_DIR="",
                XDG_CACHE_HOME=str(tmp_path / str(k)),
            )
            for k in range(2)
        ]
        try:
            outputs = [worker.communicate(timeout=120)[0].split()[-2:] for worker in workers]
        finally:
            for worker in workers:
                worker.kill()
        return [(round(float(value), 6), traced == "True") for value, traced in outputs]

    assert [printed(), printed()] == [[(0.5, True)] * 2, [(0.5, False)] * 2]
    shutil.rmtree(tmp_path / "1")
    assert printed() == [(0.5, True)] * 2
