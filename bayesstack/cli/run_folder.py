"""A run's output folder: its record, its unfinished work, and what may be overwritten.

``jobs`` opens a ``RunFolder`` before fitting, keeps checkpoints in it, and publishes the outputs at
the end. The *record*, ``run.json``, holds the run's settings, checksums and versions. Comparing
records tells whether a command repeats a finished run, resumes an unfinished one, or would
overwrite a different one.
"""

import errno
import hashlib
import json
import platform
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

from bayesstack.errors import InputError, listing
from bayesstack.io.replacing import replacing

# These are all the results that any command can write, apart from the record.
_OUTPUTS = (
    "importance.csv", "importance.png", "report.html", "result.nc",
    "curves.csv", "curves_low.csv", "curves_high.csv", "curves.png", "model.nc",
    "incidence.csv", "incidence_low.csv", "incidence_high.csv", "incidence.png",
)  # fmt: skip
# These options say where and how a run is carried out. They do not change its answer, so they are
# left out of its record.
_INCIDENTAL = {"out", "overwrite", "distributed", "coordinator", "processes", "process_id"}
# These errors mean that the file system does not support locks.
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP}
# The record holds the versions of these packages.
_PACKAGES = ("bayesstack", "jax", "jaxlib", "numpy", "numpyro", "pandas", "scikit-learn", "scipy")


def record_of(command: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return a run's settings, the checksums of its input files, and its packages' versions."""
    kept = {name: value for name, value in options.items() if name not in _INCIDENTAL}
    paths = {name: value for name, value in kept.items() if isinstance(value, Path)}
    checksums = {}
    for name, path in paths.items():
        with path.open("rb") as file:
            checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return {
        "command": command,
        "settings": {name: value for name, value in kept.items() if name not in paths},
        "files": {name: path.name for name, path in paths.items()},
        "sha256": checksums,
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in _PACKAGES},
    }


class RunFolder:
    """The folder that a run writes to. Results appear in it only once all are made.

    From ``open`` to ``close`` the folder is locked against other runs. A crash releases the lock.

    Attributes:
        path: The folder.
        record: What identifies this run, from ``record_of``.
        inputs: The files that the run reads, which it must not replace.
        work: The subfolder ``bayesstack-unfinished``, which holds the work until it is published.
    """

    def __init__(self, path: Path, record: dict[str, Any], inputs: Iterable[Path]) -> None:
        self.path = path
        self.record = record
        self.inputs = list(inputs)
        self.work = path / "bayesstack-unfinished"
        self._lock: filelock.BaseFileLock = filelock.FileLock(
            path / ".bayesstack.lock", blocking=False, fallback_to_soft=False
        )
        self._made = False

    @classmethod
    def for_command(cls, command: str, options: dict[str, Any]) -> "RunFolder":
        """Return the folder that ``--out`` names. Every other path in the options is an input."""
        inputs = [v for name, v in options.items() if isinstance(v, Path) and name != "out"]
        return cls(options["out"], record_of(command, options), inputs)

    def _protect_inputs(self) -> None:
        """Refuse to run if finishing could replace or remove a file that is being read."""
        written = [self.path / name for name in (*_OUTPUTS, "run.json")]
        for file in self.inputs:
            if self.work.resolve() in file.resolve().parents or any(
                output.exists() and output.samefile(file) for output in written
            ):
                raise InputError(
                    f"{file} is an input, and a run in {self.path} could replace it. Choose "
                    "another --out."
                )

    def _take(self) -> None:
        """Create the folder if need be, and lock it. Refuse if another run holds the lock."""
        self._made = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is working in {self.path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            self._mark()

    def _mark(self) -> None:
        """Mark the folder as in use by a file, where there are no locks. A crash can leave it."""
        Path(self._lock.lock_file).unlink(missing_ok=True)
        self._lock = filelock.SoftFileLock(self.path / ".bayesstack.running", blocking=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is working in {self.path}, or one crashed there: this file system "
                f"has no locks to tell which. If none is working, delete {self._lock.lock_file} "
                "and give the command again. Otherwise wait, or choose another --out."
            ) from None

    def close(self) -> None:
        """Release the lock, and remove the folder if this run created it and left it empty."""
        if self._lock.is_locked:
            with suppress(OSError):
                Path(self._lock.lock_file).unlink()
            self._lock.release()
            if self._made:
                with suppress(OSError):
                    self.path.rmdir()

    def _differences(self, file: Path, parts: tuple[str, ...]) -> list[str]:
        """List how the run recorded in a file differs from this one, in these parts of it."""
        try:
            recorded = json.loads(file.read_bytes())
            if recorded["command"] != self.record["command"]:
                return ["command"]
            return [
                {"settings": f"--{key.replace('_', '-')}", "sha256": "input data"}.get(
                    part, f"{key} version"
                )
                for part in parts
                for key in sorted(self.record[part].keys() | recorded[part].keys())
                if self.record[part].get(key) != recorded[part].get(key)
            ]
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return ["record, which is missing or unreadable"]

    def _refuse(self, what: str, differences: list[str]) -> InputError:
        """Return the error for a folder that holds a different run."""
        return InputError(
            f"{self.path} holds {what} with a different {listing(differences)}. Choose another "
            "--out, or give --overwrite to replace it."
        )

    def open(self, overwrite: bool) -> bool:
        """Prepare to run or to resume, and return whether this same run is finished already.

        A different run's results or checkpoints are refused, unless ``overwrite`` is true.
        """
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out is {str(self.path)!r}, which is a file. Give a folder.")
        self._protect_inputs()
        self._take()
        finished_record = self.path / "run.json"
        pending_record = self.work / "run.json"
        changed = self._differences(pending_record, ("settings", "sha256", "versions"))
        present = [name for name in _OUTPUTS if (self.path / name).exists()]
        # If this run crashed while publishing, any outputs in the folder are its to replace.
        publishing = not changed and (self.work / "publishing").exists()
        if not overwrite and not publishing and (present or finished_record.exists()):
            if differences := self._differences(finished_record, ("settings", "sha256")):
                raise self._refuse("a finished run", differences)
            if set(json.loads(finished_record.read_bytes()).get("outputs", _OUTPUTS)) <= set(
                present
            ):
                return True
        if changed and self.work.exists():
            if not overwrite and any(self.work.glob("[!.]*.nc")):
                raise self._refuse("an unfinished run", changed)
            shutil.rmtree(self.work)
        self.work.mkdir(parents=True, exist_ok=True)
        self._write_record(pending_record, self.record)
        return False

    @staticmethod
    def _write_record(path: Path, record: dict[str, Any]) -> None:
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")

    def abandon_if_empty(self) -> None:
        """Leave nothing behind of a run that was refused before it finished any stage."""
        if not any(self.work.glob("[!.]*.nc")) and not (self.work / "publishing").exists():
            shutil.rmtree(self.work, ignore_errors=True)

    def publish(self, writers: dict[str, Callable[[Path], object]]) -> None:
        """Write each output in the work folder, copy it into place, and write the record last."""
        staged = self.work / "outputs"
        staged.mkdir(0o700, exist_ok=True)
        for name, write in writers.items():
            with replacing(staged / name) as scratch:
                write(scratch)
        if (self.work / "publishing").exists():  # a crash may have left a copy half made
            for scratch in self.path.glob(f".{'[0-9a-f]' * 32}.partial.*"):
                scratch.unlink()
        (self.work / "publishing").touch()
        # The earlier run's outputs that this run does not write again are removed.
        with suppress(OSError, ValueError, LookupError, TypeError):
            replaced = json.loads((self.path / "run.json").read_bytes())["outputs"]
            for name in set(replaced) & set(_OUTPUTS) - set(writers):
                (self.path / name).unlink(missing_ok=True)
        # The earlier record is set aside while files are replaced, so that a crash cannot leave a
        # mixture of two runs marked as finished. Renaming it keeps its permissions for the new one.
        record, aside = self.path / "run.json", self.path / ".run.json"
        with suppress(FileNotFoundError):
            record.rename(aside)
        for name in writers:
            with replacing(self.path / name) as scratch:
                shutil.copyfile(staged / name, scratch)
        finished = {
            "outputs": list(writers),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        self._write_record(aside, self.record | finished)
        aside.rename(record)
        shutil.rmtree(self.work)
