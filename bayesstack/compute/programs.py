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
"""A default analysis needs about twenty, or sixty if it is large."""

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


def _inner_constants(jaxpr: Any) -> Iterator[Any]:
    """The arrays inside a traced computation, at any depth, other than its own ``consts``."""
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    atoms = [*inner.outvars, *(atom for equation in inner.eqns for atom in equation.invars)]
    yield from (atom.val for atom in atoms if isinstance(atom, Literal))
    for equation in inner.eqns:
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if hasattr(parameter, "eqns"):
                yield from getattr(parameter, "consts", ())
                yield from _inner_constants(parameter)


def _fingerprint(text: str, jaxpr: Any) -> bytes:
    """Of a computation. Its text leaves large constants out."""
    checksum = hashlib.sha256(text.encode())
    for value in _inner_constants(jaxpr):
        is_key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
        checksum.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    return checksum.digest()


def _compiled_by_content(traced: Any, leaves: list[Any], options: dict[str, Any]) -> Any:
    """The arrays that the code closes over become arguments, so that a kept program holds none."""
    closed, out_tree = traced.jaxpr, jax.tree.structure(traced.out_info)

    def run(constants: list[Any], *leaves: Any) -> list[Any]:
        return jax.core.eval_jaxpr(closed.jaxpr, constants, *leaves)

    run.__name__, constants = traced.fun_name, list(closed.consts)
    lowered = jax.jit(run, **options).lower(constants, *leaves)
    if "callback" in (text := lowered.as_text()):  # the text does not say what is called back
        program = lowered.compile()
    else:
        key = _fingerprint(text, closed), repr(options)
        program = _find(key) or _keep(key, lowered.compile())
    return lambda *leaves: jax.tree.unflatten(out_tree, program(constants, *leaves))


def compiled(
    function: Callable[..., Any], name: str, identity: Hashable, arguments: tuple, **options: Any
) -> Callable[..., Any]:
    """``function``, compiled for arguments like these.

    Args:
        function: Made anew by the caller, so JAX's own caches do not know it.
        name: For logs and profiles.
        identity: Whatever tells it from other functions and settings.
        arguments: Trees of arrays.
        **options: For ``jax.jit``.
    """
    leaves, tree = jax.tree.flatten(arguments)

    def flat(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(tree, leaves))

    flat.__name__ = name
    settings = jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision
    inputs = tuple((jax.typeof(leaf), getattr(leaf, "sharding", None)) for leaf in leaves)
    key = identity, settings, tree, inputs
    if (executable := _find(key)) is None:
        users_code: list[Any] = []
        token = _TRACED.set(users_code)
        try:
            traced = jax.jit(flat, **options).trace(*leaves)
        finally:
            _TRACED.reset(token)
        if users_code:
            executable = _compiled_by_content(traced, leaves, options)
        else:
            executable = _keep(key, traced.lower().compile())
    return lambda *arguments: executable(*jax.tree.leaves(arguments))
