"""A checksum of an analysis's settings, which changes when the user's own code in them does."""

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

_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (
        str(Path(__file__).parents[1]),
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
)


def _is_installed(module: str | None) -> bool:
    """Whether a module is a library's, and so is not edited between two runs."""
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in sys.stdlib_module_names - {"__main__"} or (
        package != "__main__" and file.startswith(_LIBRARIES)
    )


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _read_from(space: dict[str, Any], names: set[str], within: tuple[Any, ...] = ()) -> dict:
    """The values that code may read from a namespace, and from the user's modules in it."""
    found = {name: space[name] for name in names & space.keys()}
    for name, value in found.items():
        if isinstance(value, ModuleType) and not (_is_installed(value.__name__) or value in within):
            found[name] = _read_from(vars(value), names, (*within, value))
    return found


class _Hasher(NumpyHasher):
    """joblib's, which knows a function or a class only by its name."""

    def __init__(self) -> None:
        super().__init__("sha256")
        self.described: list[Any] = []

    def save(self, value: Any) -> None:
        # A learner's name is its repr, which shows where in memory each function happens to be.
        super().save(re.sub(" at 0x[0-9a-fA-F]+", "", value) if type(value) is str else value)

    def reducer_override(self, value: Any) -> Any:
        parts = self._parts(value)
        return NotImplemented if parts is None else (list, (parts,))

    def _parts(self, value: Any) -> list[Any] | None:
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
        wrapped = inspect.getattr_static(value, "__wrapped__", None)  # as by jax.jit
        return None if wrapped is None else [value.__wrapped__]

    def _definition(self, value: Any) -> list[Any] | None:
        is_class = isinstance(value, type)
        installed = _is_installed(value.__module__)
        if installed and (is_class or "<" not in value.__qualname__):
            return None if is_class else [value.__module__, value.__qualname__]
        if value in self.described:
            return [self.described.index(value)]
        self.described.append(value)
        if is_class:
            own = {
                name: member
                for name, member in vars(value).items()
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc"))
            }
            return [value.__name__, value.__bases__, own]
        code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        # A function may import a module of the user's as it runs.
        imported = {
            name: sys.modules[name]
            for name in _names_in(code)
            if name in sys.modules and not _is_installed(name)
        }
        space = {} if installed else imported | value.__globals__
        space |= dict(zip(code.co_freevars, cells, strict=True))
        read = _read_from(space, {*_names_in(code), *code.co_freevars})
        return [code, value.__defaults__, value.__kwdefaults__, read]


def fingerprint(settings: Any) -> str:
    """The user's functions and classes count by their code, and by the variables that it reads."""
    try:
        return _Hasher().hash(settings)
    except Exception as error:  # pickling runs code of any object that those variables hold
        warn(
            f"The checkpoint cannot tell whether your model has changed ({error}), so no stage "
            "is reused. Have the model read only plain values, arrays and functions."
        )
        return uuid.uuid4().hex
