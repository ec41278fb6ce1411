"""A checksum of an analysis's settings, which changes when the user's own code in them does.

``vim`` puts it in the key of a checkpoint, so that a stage is not reused after its model was
edited.
"""

import functools
import inspect
import os
import re
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from joblib.hashing import NumpyHasher

from bayesstack.errors import warn

# Code under these folders is taken to belong to a library, and is identified by its name alone.
_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (
        str(Path(__file__).parents[2]),
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
)


def _is_installed(module: str | None) -> bool:
    """Say whether a module belongs to a library, and so is not edited between two runs."""
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in sys.stdlib_module_names - {"__main__"} or (
        package != "__main__" and file.startswith(_LIBRARIES)
    )


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that code uses, including those in nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _read_from(namespace: dict[str, Any], names: set[str], enclosing: tuple[Any, ...] = ()) -> dict:
    """Return the values that code may read from a namespace, and from the user's modules in it.

    ``enclosing`` holds the modules that are being read already, which stops a cycle of imports.
    """
    values = {name: namespace[name] for name in names & namespace.keys()}
    for name, value in values.items():
        if isinstance(value, ModuleType) and not (
            _is_installed(value.__name__) or value in enclosing
        ):
            values[name] = _read_from(vars(value), names, (*enclosing, value))
    return values


class _Hasher(NumpyHasher):
    """joblib's hasher, extended to hash the code of the user's functions and classes.

    joblib alone knows a function or a class only by its name.
    """

    def __init__(self) -> None:
        super().__init__("sha256")
        self.described: list[Any] = []

    def save(self, value: Any) -> None:
        """Hash a value, leaving any memory addresses out of a string."""
        # A learner's name is its repr, which shows where in memory each function happens to be.
        super().save(re.sub(" at 0x[0-9a-fA-F]+", "", value) if type(value) is str else value)

    def reducer_override(self, value: Any) -> Any:
        """Tell pickle to hash a value by its ``_parts``, if it has any."""
        parts = self._parts(value)
        return NotImplemented if parts is None else (list, (parts,))

    def _parts(self, value: Any) -> list[Any] | None:
        """Return what identifies a value, or ``None`` to let it be pickled as usual."""
        match value:
            case ModuleType():
                return [value.__name__]
            case CodeType():
                return [value.co_code, value.co_consts, value.co_names]
            case frozenset():
                return [set(value)]
            case property():
                return [value.fget]
            case functools.cached_property():
                return [value.func]
            case FunctionType() | type():
                return self._definition(value)
        # A wrapper, such as jax.jit makes, is identified by the function inside it.
        wrapped = inspect.getattr_static(value, "__wrapped__", None)
        return None if wrapped is None else [value.__wrapped__]

    def _definition(self, value: Any) -> list[Any] | None:
        """Return what defines a function or a class: its code, or its name if it is a library's."""
        is_class = isinstance(value, type)
        installed = _is_installed(value.__module__)
        if installed and (is_class or "<" not in value.__qualname__):
            return None if is_class else [value.__module__, value.__qualname__]
        # A definition that was met before is identified by its position, which ends any recursion.
        if value in self.described:
            return [self.described.index(value)]
        self.described.append(value)
        if is_class:
            members = {
                name: member
                for name, member in vars(value).items()
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc"))
            }
            return [value.__name__, value.__bases__, members]
        code = value.__code__
        closure_values = [cell.cell_contents for cell in value.__closure__ or ()]
        # A function may import a module of the user's as it runs.
        imported = {
            name: sys.modules[name]
            for name in _names_in(code)
            if name in sys.modules and not _is_installed(name)
        }
        namespace = {} if installed else imported | value.__globals__
        namespace |= dict(zip(code.co_freevars, closure_values, strict=True))
        values_read = _read_from(namespace, {*_names_in(code), *code.co_freevars})
        return [code, value.__defaults__, value.__kwdefaults__, values_read]


def fingerprint(settings: Any) -> str:
    """Return a checksum of the settings.

    The user's functions and classes count by their code, and by the variables that the code reads.
    If they cannot be hashed, this warns and returns a random string, so that no stage is reused.
    """
    try:
        return _Hasher().hash(settings)
    except Exception as error:  # Pickling runs the code of any object that those variables hold.
        warn(
            f"The checkpoint cannot tell whether your model has changed ({error}), so no stage "
            "is reused. Have the model read only plain values, arrays and functions."
        )
        return uuid.uuid4().hex
