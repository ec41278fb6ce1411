"""Compiled programs, kept for reuse: a bounded number, and never a stale trace of a user's code."""

import contextvars
import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

MOST_KEPT = 128
"""A default analysis needs about twenty."""

_KEPT: OrderedDict[Hashable, Any] = OrderedDict()
_LOCK = threading.Lock()
_TRACED: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("traced")


@dataclass(frozen=True, eq=False)
class UsersCode:
    """A function that may read a global, so that a program which calls it is traced each time."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        """Call it, and tell ``compiled``."""
        _TRACED.get([]).append(self.function)
        return self.function(*arguments)


def _find(key: Hashable) -> Any:
    with _LOCK:
        if key in _KEPT:
            _KEPT.move_to_end(key)
        return _KEPT.get(key)


def _keep[T](key: Hashable, program: T) -> T:
    with _LOCK:
        _KEPT[key] = program
        while len(_KEPT) > MOST_KEPT:
            _KEPT.popitem(last=False)
    return program


def _constants(jaxpr: Any) -> Iterator[Any]:
    """Every array that a traced computation closes over, at any depth."""
    yield from getattr(jaxpr, "consts", ())
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    atoms = [*inner.outvars, *(atom for equation in inner.eqns for atom in equation.invars)]
    yield from (atom.val for atom in atoms if isinstance(atom, Literal))
    for equation in inner.eqns:
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if hasattr(parameter, "eqns"):
                yield from _constants(parameter)


def _fingerprint(text: str, jaxpr: Any) -> bytes:
    """Of a computation. Its text leaves large constants out."""
    checksum = hashlib.sha256(text.encode())
    for value in _constants(jaxpr):
        is_key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
        checksum.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    return checksum.digest()


def compiled(
    function: Callable[..., Any], identity: Hashable, arguments: tuple, **options: Any
) -> Callable[..., Any]:
    """``function``, compiled for arguments like these.

    Args:
        function: Made anew by the caller, so JAX's own caches do not know it.
        identity: Whatever tells it from other functions and settings.
        arguments: Trees of arrays.
        **options: For ``jax.jit``.
    """
    leaves, tree = jax.tree.flatten(arguments)

    def flat(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(tree, leaves))

    flat.__name__ = function.__name__
    key = identity, tree, tuple(map(jax.typeof, leaves))
    # JAX keeps a function's compiled code for as long as the function lives.
    program = _find(key) or jax.jit(flat, **options)
    users_code: list[Any] = []
    token = _TRACED.set(users_code)
    try:
        traced = program.trace(*leaves)
    finally:
        _TRACED.reset(token)
    lowered = traced.lower()
    if not users_code:
        _keep(key, program)
    elif "callback" not in (text := lowered.as_text()):  # the text does not say what is called back
        same = _fingerprint(text, traced.jaxpr), lowered.out_tree, repr(options)
        lowered = _find(same) or _keep(same, lowered)
    executable = lowered.compile()
    return lambda *arguments: executable(*jax.tree.leaves(arguments))
