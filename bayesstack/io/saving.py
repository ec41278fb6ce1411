"""Saving and loading results, nuisances and fitted models, and checkpoints made of such files.

These are the public entry points. ``records`` says which objects a file may hold, ``archive``
writes and reads the netCDF file, and ``migrations`` updates what an earlier version saved.
"""

import os
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import xarray

from bayesstack.compute.runtime import all_agree
from bayesstack.errors import InputError, warn
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.io import archive, records
from bayesstack.io.labelled import labelled_result
from bayesstack.io.migrations import migrated

if TYPE_CHECKING:
    from bayesstack.estimator import Estimator
    from bayesstack.importance.curves.nuisance import FittedNuisance, Nuisance


def save(
    obj: "ImportanceResult | Nuisance | FittedNuisance | Estimator", path: str | os.PathLike[str]
) -> None:
    """Save a result, a nuisance or one of our models as netCDF, with no pickle.

    ``xarray.open_dataset`` alone reads a result's table and influence values. The write is atomic:
    if it fails, an earlier file at the path is left whole. The file holds data about subjects, such
    as their follow-up times and predictions, so keep it as you would the cohort.

    Args:
        obj: What to save. It is refused if it holds another library's model, which could not be
            saved without saving code.
        path: The file to write, in a folder that exists.

    Example:
        >>> import tempfile
        >>> import bayesstack as bs
        >>> model = bs.KaplanMeier().fit(None, bs.surv([1, 2, 3, 4], [1, 0, 1, 0]))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     bs.save(model, f"{folder}/model.nc")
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
        path: The file to read. One that is damaged, or in a newer format, is refused.
        model: Your own NumPyro model, if the saved object was fitted with one. Without it the
            object loads, but cannot predict.

    Returns:
        The result, nuisance or model that was saved.

    Example:
        >>> import tempfile
        >>> import bayesstack as bs
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     bs.save(bs.KaplanMeier().fit(None, bs.surv([1, 2], [1, 0])), f"{folder}/model.nc")
        ...     model = bs.load(f"{folder}/model.nc")
        >>> model.predict_survival_function(None, [1]).to_numpy().tolist()
        [[0.5]]
    """

    def rebuild(name: str, fields: dict[str, Any], version: int) -> Any:
        return records.rebuild(name, migrated(name, fields, version), model)

    return archive.read(Path(path), rebuild)


class Checkpoint(MutableMapping[str, Any]):
    """A folder that keeps an analysis's finished stages, for ``vim(checkpoint=...)``.

    It is a mapping from a stage's name to its fit, with one file for each. The name holds a
    checksum of the stage's data and settings, your own model's code among them, so other work is
    never mixed in. A stage is fitted again if its file is damaged, or if it holds another library's
    learner and so cannot be saved.

    Args:
        folder: Where the files are kept. It is made when the first is written, if need be.
        model: Your own NumPyro model, if the stages were fitted with one, as in ``load``.

    Example:
        >>> import tempfile
        >>> import bayesstack as bs
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     checkpoint = bs.Checkpoint(folder)
        ...     checkpoint["curve"] = bs.KaplanMeier().fit(None, bs.surv([1, 2], [1, 0]))
        ...     list(checkpoint)
        ['curve']
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, model: Callable[..., Any] | None = None
    ) -> None:
        self.folder, self.model = Path(folder), model

    def _path(self, key: object) -> Path:
        return self.folder / f"{key}.nc"

    def __contains__(self, key: object) -> bool:
        """Return whether every process of the job can read this stage."""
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
        """Save a stage, unless it cannot be saved. Only a job's first process writes."""
        if jax.process_index() == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            with suppress(archive.Unsavable):
                save(value, self._path(key))

    def __delitem__(self, key: str) -> None:
        if not self._path(key).is_file():
            raise KeyError(key)
        self._path(key).unlink()

    def __iter__(self) -> Iterator[str]:
        return (path.stem for path in sorted(self.folder.glob("[!.]*.nc")))

    def __len__(self) -> int:
        return len(list(iter(self)))
