"""Runs the examples in the README and the manual. A text block after one is its real output."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "models", "models")
    lines = (ROOT / "bayesstack/datasets/gbsg.csv").read_text().splitlines(keepends=True)
    Path("cohort.csv").write_text("".join(lines))
    Path("new.csv").write_text("".join(lines[:4]))
    names = {"__name__": "example"}
    for language, code, expected in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            for command in code.replace("\\\n", " ").splitlines():
                subprocess.run([sys.executable, "-m", *shlex.split(command)[1:]], check=True)
        printed = capsys.readouterr().out
        if expected:
            assert printed.split() == expected.split()
