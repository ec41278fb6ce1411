"""The package works as a wheel and from a git URL, with no extras and away from its source.

It also works with the newest release of each dependency.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = os.environ.get("UV", "uv")


@pytest.fixture
def run(tmp_path):
    def command(*words):
        done = subprocess.run(list(map(str, words)), cwd=tmp_path, text=True, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return command


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_install(source, run, tmp_path):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(UV, "venv", "--python", sys.executable, "env")
    run(UV, "pip", "install", "--python", "env", "-c", ROOT / "requirements.lock", package)
    assert "scikit-survival" not in run(UV, "pip", "list", "--python", "env")
    assert "nodes" in run(tmp_path / "env/bin/bayesstack", "demo")
    assert (tmp_path / "bayesstack-demo/importance.png").stat().st_size > 10_000
    asked = "import bayesstack as bs\ntry: bs.forests\nexcept ImportError as error: print(error)"
    assert "[forests]" in run(tmp_path / "env/bin/python", "-c", asked)


def test_the_newest_dependencies_pass_a_short_test(run, tmp_path):
    run(UV, "venv", "--python", sys.executable, "env")
    run(UV, "pip", "install", "--python", "env", ROOT)
    run(UV, "pip", "install", "--python", "env", "pytest", "hypothesis", "beartype")
    tests = [
        "io/test_files.py",
        "cli/test_lost_work.py",
        "compute/test_programs.py",
        "io/test_saving.py::test_files_of_every_version_keep_opening_and_can_be_saved_again",
        "cli/test_cli.py::test_a_run_gives_the_librarys_answer_and_records_itself",
        "plots/test_plots.py::test_the_forest_plot_draws_the_table",
    ]
    run(tmp_path / "env/bin/pytest", "-q", *(ROOT / "tests" / name for name in tests))
