"""Saving and loading results, nuisances and fitted models; and checkpoints made of such files."""

import os
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import xarray

from bayesstack.compute.runtime import all_agree
from bayesstack.errors import InputError, warn
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.io import archive, records
from bayesstack.io.labelled import labelled_result
from bayesstack.io.migrations import migrated


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Save a result, a nuisance or one of our models as netCDF, with no pickle.

    ``xarray.open_dataset`` alone reads a result's table and influence values. The write is atomic:
    if it fails, an earlier file at the path is left whole. The file holds data about subjects,
    such as their follow-up times and predictions, so keep it as you would the cohort.
    """
    if type(obj) not in records.RECORDS.values():
        raise archive.Unsavable(
            f"A {type(obj).__name__} cannot be saved. save takes a result, a nuisance or one of "
            "bayesstack's own models; for others use pickle, knowing that loading it runs code."
        )
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"{str(target)!r} is a folder, or is in one that does not exist.")
    labelled = labelled_result(obj) if isinstance(obj, ImportanceResult) else xarray.Dataset()
    archive.write(obj, target, records.describe, labelled)


def load(path: str | os.PathLike[str], *, model: Callable[..., Any] | None = None) -> Any:
    """Load what ``save`` saved. No code from the file is run.

    Args:
        path: The file.
        model: Your own NumPyro model, if the saved object was fitted with one. Without it the
            object loads, but cannot predict.
    """

    def rebuild(name: str, fields: dict[str, Any], version: int) -> Any:
        return records.rebuild(name, migrated(name, fields, version), model)

    return archive.read(Path(path), rebuild)


class Checkpoint(MutableMapping[str, Any]):
    """A folder of an analysis's finished stages, for ``vim(checkpoint=...)``.

    A stage's name holds a checksum of its data and settings, your own model's code among them,
    so other work is never mixed in. A stage that is damaged, or that holds an outside learner and
    so cannot be saved, is fitted again.

    Args:
        folder: Made if it does not exist.
        model: As in ``load``.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, model: Callable[..., Any] | None = None
    ) -> None:
        self.folder, self.model = Path(folder), model

    def _path(self, key: object) -> Path:
        return self.folder / f"{key}.nc"

    def __contains__(self, key: object) -> bool:
        return all_agree(self._path(key).is_file() and self._is_whole(str(key)))

    def _is_whole(self, key: str) -> bool:
        try:
            self[key]
        except InputError:
            warn(f"The stage {str(self._path(key))!r} cannot be read, so it is fitted again.")
            return False
        return True

    def __getitem__(self, key: str) -> Any:
        if not self._path(key).is_file():
            raise KeyError(key)
        return load(self._path(key), model=self.model)

    def __setitem__(self, key: str, value: Any) -> None:
        if jax.process_index() == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            with suppress(archive.Unsavable):
                save(value, self._path(key))

    def __delitem__(self, key: str) -> None:
        self._path(key).unlink()

    def __iter__(self) -> Iterator[str]:
        return (path.stem for path in sorted(self.folder.glob("[!.]*.nc")))

    def __len__(self) -> int:
        return len(list(iter(self)))
