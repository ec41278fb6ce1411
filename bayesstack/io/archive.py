"""Storing a tree of plain values, arrays and tables in one netCDF file.

``save`` and ``load`` call ``write`` and ``read``, and tell them how to take our own objects apart
and rebuild them. Nothing in a file is ever run.

The file's group ``objects`` has four flat variables. ``manifest`` is the tree as UTF-8 JSON, and it
points into ``floats``, ``integers`` and ``flags``. Before version 3 these were in the root. The
root's attributes are ``format``, ``format_version``, ``written_by`` and ``sha256``, which is the
checksum of the four variables in that order. The root's own variables are labelled copies for other
programs, and are not read.
"""

import hashlib
import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import xarray

from bayesstack.errors import InputError
from bayesstack.io.replacing import replacing
from bayesstack.version import __version__

FORMAT_VERSION = 5
# Arrays are kept in three flat stores. These give each store's type, and each NumPy kind's store.
_STORES = {"floats": "<f8", "integers": "<i8", "flags": "u1"}
_STORE_OF = {"f": "floats", "i": "integers", "u": "integers", "b": "flags"}
# Any of these errors in reading is reported as a damaged file.
_DAMAGE = OSError, LookupError, ValueError, TypeError, RuntimeError, AttributeError, OverflowError

type Describe = Callable[[Any], tuple[str, dict[str, Any]] | None]
"""Gives a value's record name and fields, or ``None`` if the value is not a record."""

type Rebuild = Callable[[str, dict[str, Any]], Any]
"""Builds an object from a record's name and fields."""


class Unsavable(InputError):
    """The error for an object that cannot be saved without saving code."""


def _checksum(variables: dict[str, np.ndarray]) -> str:
    checksum = hashlib.sha256()
    for name in ("manifest", *_STORES):
        checksum.update(np.ascontiguousarray(variables[name]).data)
    return checksum.hexdigest()


class _Writer:
    """Turns a tree of values into JSON nodes, and gathers its arrays in the flat stores."""

    def __init__(self, describe: Describe) -> None:
        self.describe = describe
        self.stores = {name: [np.empty(0, dtype)] for name, dtype in _STORES.items()}
        self.sizes = dict.fromkeys(_STORES, 0)

    def array(self, value: np.ndarray) -> Any:
        """Return an array's node. Numbers and booleans go in a store, and others in the node."""
        overflows = value.dtype == np.uint64 and value.max(initial=0) >= 2**63
        if overflows or value.dtype.kind not in _STORE_OF:
            return {"objects": self.encode(value.ravel().tolist()), "shape": value.shape}
        name = _STORE_OF[value.dtype.kind]
        self.stores[name].append(value.astype(_STORES[name], copy=False).ravel())
        self.sizes[name] += value.size
        return {"array": name, "start": self.sizes[name] - value.size, "shape": value.shape}

    def column(self, values: pd.Index | pd.Series) -> Any:
        """Return the node of a Series or Index: its values, ``"object"`` or ``None``, and name."""
        if isinstance(values, pd.RangeIndex):
            return self.encode((range(values.start, values.stop, values.step), None, values.name))
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in _STORE_OF:
            return self.encode((values.to_numpy(), None, values.name))
        return self.encode(
            (values.tolist(), "object" if values.dtype == object else None, values.name)
        )

    def encode(self, value: Any) -> Any:
        """Return the JSON node for any value, or raise ``Unsavable``."""
        if (described := self.describe(value)) is not None:
            return {
                "record": described[0],
                "fields": {k: self.encode(v) for k, v in described[1].items()},
            }
        match value:
            case np.generic():
                return self.encode(value.item())
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray():
                return self.array(value)
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case pd.Timestamp():
                return {"timestamp": value.isoformat()}
            case list() | tuple():
                return {
                    "list" if isinstance(value, list) else "tuple": [self.encode(v) for v in value]
                }
            case dict():
                return {"dict": [self.encode(item) for item in value.items()]}
            case pd.Index():
                return {"index": self.column(value)}
            case pd.Series():
                return {"series": self.column(value), "rows": self.encode(value.index)}
            case pd.DataFrame():
                floats = value.shape[1] > 0 and (value.dtypes == "float64").all()
                data = (
                    self.array(value.to_numpy())
                    if floats
                    else {"list": [self.column(c) for _, c in value.items()]}
                )
                return {
                    "frame": data,
                    "rows": self.encode(value.index),
                    "columns": self.encode(value.columns),
                }
        raise Unsavable(
            f"It holds the class {type(value).__name__}, which cannot be saved without saving "
            "code. Refit with bayesstack's own learners, or use pickle, knowing that loading it "
            "runs code. A result can be saved without its curves: "
            "dataclasses.replace(result, nuisance=None)."
        )


def write(value: Any, path: Path, describe: Describe, labelled: xarray.Dataset) -> None:
    """Write a tree atomically, with ``labelled`` in the file's root.

    ``describe`` gives the name and the fields of any record in the tree.
    """
    writer = _Writer(describe)
    variables = {"manifest": np.frombuffer(json.dumps(writer.encode(value)).encode(), "u1")}
    variables |= {name: np.concatenate(parts) for name, parts in writer.stores.items()}
    attributes = {
        "format": "bayesstack",
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "sha256": _checksum(variables),
    }
    objects = xarray.Dataset({k: (f"{k}_position", v) for k, v in variables.items()})
    objects["floats"].encoding["_FillValue"] = None
    tree = xarray.DataTree.from_dict({"/": labelled.assign_attrs(attributes), "objects": objects})
    # HDF5 recovers badly from a full disk, so it builds the file in memory.
    content = tree.to_netcdf(engine="h5netcdf")
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def _decode(node: Any, stores: dict[str, np.ndarray], rebuild: Rebuild) -> Any:
    """Return the value for a node of the manifest. This is the inverse of ``_Writer.encode``."""

    def decode(child: Any) -> Any:
        return _decode(child, stores, rebuild)

    match node:
        case {"record": name, "fields": fields}:
            return rebuild(name, {key: decode(child) for key, child in fields.items()})
        case {"array": name, "start": start, "shape": shape}:
            values = stores[name][start : start + int(np.prod(shape))].reshape(shape)
            return values.astype(bool if name == "flags" else values.dtype)
        case {"objects": values, "shape": shape}:
            return np.fromiter(decode(values), object).reshape(shape)
        case {"range": ends}:
            return range(*ends)
        case {"timestamp": text}:
            return pd.Timestamp(text)
        case {"list": items}:
            return [decode(item) for item in items]
        case {"tuple": items}:
            return tuple(decode(item) for item in items)
        case {"dict": items}:
            return dict(decode(item) for item in items)
        case {"index": column}:
            values, dtype, name = decode(column)
            return pd.Index(values, dtype=dtype and object, name=name, tupleize_cols=dtype is None)
        case {"series": column, "rows": rows}:
            values, dtype, name = decode(column)
            return pd.Series(values, decode(rows), dtype and object, name)
        case {"frame": data, "rows": rows, "columns": columns}:
            data = decode(data)
            if isinstance(data, list):
                data = {
                    j: pd.Series(v, dtype=dtype and object) for j, (v, dtype, _) in enumerate(data)
                }
            return pd.DataFrame(data).set_axis(decode(rows)).set_axis(decode(columns), axis=1)
    return node


def _verified(content: bytes, name: str) -> tuple[int, dict[str, np.ndarray]]:
    """Return a file's format version and its variables, if their checksum is right.

    HDF5 checks its own headers, but not the heap that holds text attributes, and can loop for ever
    in a damaged one. So no text is read through it: the checksum is looked for among the bytes.
    """
    with h5py.File(io.BytesIO(content)) as file:
        version = int(file.attrs["format_version"].item())
        if version > FORMAT_VERSION:
            raise InputError(
                f"{name} has format version {version}, from a newer bayesstack. This one reads "
                f"up to version {FORMAT_VERSION}: upgrade it."
            )
        group = file["objects"] if version >= 3 else file
        stores = {key: group[key][...] for key in ("manifest", *_STORES)}
    if _checksum(stores).encode() not in content:
        raise ValueError("its checksum does not match")
    return version, stores


def read(path: Path, rebuild: Callable[[str, dict[str, Any], int], Any]) -> Any:
    """Read what ``write`` wrote. ``rebuild`` makes a record from its name, fields and version."""
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    content = path.read_bytes()
    try:
        version, stores = _verified(content, path.name)
        manifest = json.loads(stores["manifest"].tobytes())
        return _decode(manifest, stores, lambda name, fields: rebuild(name, fields, version))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path.name} is damaged, or was not written by bayesstack.save "
            f"({type(error).__name__}: {error}). Restore or remake it."
        ) from error
