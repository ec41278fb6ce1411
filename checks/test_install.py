"""The package works as a wheel and from a git URL, with no extras and away from its source."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = os.environ.get("UV", "uv")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_install(source, tmp_path):
    def run(*command):
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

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
