import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import hypothesis
import jax
import matplotlib
import numpy as np
import pytest
from beartype import beartype
from jaxtyping import install_import_hook
from matplotlib import pyplot

import bayesstack as bs
from bayesstack.compute import programs, stored

ROOT = Path(__file__).parents[1]
KERNELS = "cox curves dense gram least_squares losses measures network pooled trees"
DECORATING = threading.RLock()


def type_checked(function):
    """Threads take turns: beartype uses catch_warnings, and two at once can lose later warnings."""
    with DECORATING:
        return beartype(function)


# The kernels' axis annotations are checked on every call. Nothing has imported them yet.
install_import_hook(
    [f"bayesstack.core.{name}" for name in KERNELS.split()], f"{__name__}.type_checked"
)
matplotlib.use("agg")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the processes share one GPU
programs.MOST_KEPT = 1000  # the files share programs, which would otherwise be traced again
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compiled_code(pytestconfig):
    """Each program is compiled once, for all workers, the processes that they start and later runs.

    Ours are stored whole until the source is edited, and JAX's cache then still finds those whose
    content is the same. `pytest --cache-clear` starts afresh.
    """
    folder = str(pytestconfig.cache.mkdir("compiled"))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    return folder


@pytest.fixture(scope="session")
def gbsg():
    return bs.datasets.load_gbsg()


@pytest.fixture(scope="session")
def gbsg_result(gbsg):
    return bs.vim(*gbsg, times=[1000, 2000])


@pytest.fixture(scope="session")
def guarded_se():
    """A result's standard errors with the guard, by row: a yardstick that is never near zero."""

    def of(result):
        cells = result.cells
        return np.ravel([
            np.transpose([cells.variance(m, {k: 1}, True) for k in range(len(cells.cells))])
            for m in range(len(cells.values))
        ]) ** 0.5  # fmt: skip

    return of


@pytest.fixture(scope="session")
def r_values():
    return json.loads((ROOT / "tests/data/r_reference.json").read_text())


@pytest.fixture(scope="session")
def r_outcomes(gbsg):
    """The outcomes of r_reference.R."""
    time, event = gbsg[1]["time"], gbsg[1]["event"]
    entry = np.minimum(np.arange(1, 687) % 7 * 40, time - 1)
    return {
        "days": bs.surv(time, event),
        "tied": bs.surv(np.ceil(time / 90), event),
        "late": bs.surv(time, event, entry),
    }


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def compilations(monkeypatch):
    """The name of each program that is compiled during the test, with none stored on disk."""
    monkeypatch.setattr(stored, "folder", lambda: None)
    names = []

    def listener(event, duration, fun_name=None, **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield names
    jax.monitoring.unregister_event_duration_listener(listener)


@pytest.fixture(scope="session")
def fresh_process(compiled_code):
    """Starts Python anew. The processes share compiled code, and no more."""
    cache = {
        "JAX_COMPILATION_CACHE_DIR": compiled_code,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def start(*arguments, wait=True, check=True, **environment):
        command, env = (
            [sys.executable, *map(str, arguments)],
            cache | dict(os.environ) | environment,
        )
        if not wait:
            return subprocess.Popen(
                command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
            )
        done = subprocess.run(command, env=env, text=True, capture_output=True, timeout=400)
        assert not check or done.returncode == 0, done.stderr
        return done

    return start
