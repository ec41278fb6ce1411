"""A bounded cache of compiled programs, which never reuses a stale trace of a user's code.

``compute.mapping`` compiles through this module. A program of our own is found again by its
function, settings and argument types. A user's function may read a global that has since changed,
so a program that calls one is traced every time, and found again by what the trace contains.
A program that is not in memory may be on disk, where ``stored`` keeps it for later processes.
"""

import contextvars
import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax.extend.core import Literal

from bayesstack.compute import runtime, stored

MOST_KEPT = 128
"""How many programs are cached. A default analysis needs about twenty, or sixty if it is large."""

# The cache is in order of use, with the least recently used program first.
_KEPT: OrderedDict[Hashable, Any] = OrderedDict()
_LOCK = threading.Lock()
# Threads that need the same program take turns, so that only the first compiles it.
_TURNS: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
# This collects the user's functions that the trace in progress has called.
_TRACED: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("traced")


@dataclass(frozen=True, eq=False)
class UsersCode:
    """A wrapper that marks a user's function, so that a program which calls it is always traced.

    The function may read a global, whose value an earlier trace would have frozen.
    """

    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        """Call the function, and record that the trace in progress ran a user's code."""
        _TRACED.get([]).append(self.function)
        return self.function(*arguments)


def _find(key: Hashable) -> Any:
    """Return a program from memory or from disk and mark it as just used, or return ``None``."""
    with _LOCK:
        if key in _KEPT:
            _KEPT.move_to_end(key)
            return _KEPT[key]
    path = stored.path_for(key)
    program = None if path is None else stored.load(path)
    # Several processes may share the work of compiling, so either all of them compile or none does.
    return _remember(key, program) if runtime.all_agree(program is not None) else None


def _keep(key: Hashable, program: jax.stages.Compiled) -> jax.stages.Compiled:
    """Cache a newly compiled program, on disk and in memory."""
    if path := stored.path_for(key):
        stored.save(path, program)
    return _remember(key, program)


def _remember[T](key: Hashable, program: T) -> T:
    """Hold a program in memory, dropping the least recently used ones if there are too many."""
    with _LOCK:
        _KEPT[key] = program
        while len(_KEPT) > MOST_KEPT:
            _KEPT.popitem(last=False)
    return program


def _inner_constants(jaxpr: Any) -> Iterator[Any]:
    """Yield the arrays inside a traced computation, at any depth, other than its own ``consts``."""
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    atoms = [*inner.outvars, *(atom for equation in inner.eqns for atom in equation.invars)]
    yield from (atom.val for atom in atoms if isinstance(atom, Literal))
    for equation in inner.eqns:
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if hasattr(parameter, "eqns"):
                yield from getattr(parameter, "consts", ())
                yield from _inner_constants(parameter)


def _fingerprint(text: str, jaxpr: Any) -> bytes:
    """Hash a computation: its text and its constants, since the text leaves large ones out."""
    checksum = hashlib.sha256(text.encode())
    for value in _inner_constants(jaxpr):
        is_key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
        checksum.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    return checksum.digest()


def _compiled_by_content(traced: Any, leaves: list[Any], options: dict[str, Any]) -> Any:
    """Compile a trace of a user's code, unless a program with the same content is cached.

    The arrays that the code closes over become arguments, so that a cached program holds none.
    """
    closed = traced.jaxpr
    out_tree = jax.tree.structure(traced.out_info)

    def run(constants: list[Any], *leaves: Any) -> list[Any]:
        return jax.core.eval_jaxpr(closed.jaxpr, constants, *leaves)

    run.__name__ = traced.fun_name
    constants = list(closed.consts)
    lowered = jax.jit(run, **options).lower(constants, *leaves)
    # The text does not say which Python function is called back, so such a program is not cached.
    if "callback" in (text := lowered.as_text()):
        program = lowered.compile()
    else:
        key = _fingerprint(text, closed), repr(options)
        program = _find(key) or _keep(key, lowered.compile())
    return lambda *leaves: jax.tree.unflatten(out_tree, program(constants, *leaves))


def _traced_and_compiled(
    function: Callable[..., Any], key: Hashable, leaves: list[Any], options: dict[str, Any]
) -> Any:
    """Trace a function, and cache its program by ``key`` unless the trace ran a user's code."""
    users_code: list[Any] = []
    token = _TRACED.set(users_code)
    try:
        traced = jax.jit(function, **options).trace(*leaves)
    finally:
        _TRACED.reset(token)
    if users_code:
        return _compiled_by_content(traced, leaves, options)
    return _keep(key, traced.lower().compile())


def _type_of(leaf: Any) -> Hashable:
    """Return what a program needs to know of an argument. With one device, placement is no part."""
    kind = jax.typeof(leaf)
    placement = getattr(leaf, "sharding", None) if jax.device_count() > 1 else None
    return kind.shape, kind.dtype, kind.weak_type, placement


def compiled(
    function: Callable[..., Any], name: str, identity: Hashable, arguments: tuple, **options: Any
) -> Callable[..., Any]:
    """Return ``function`` compiled for arguments like these, from the cache if possible.

    Args:
        function: The function to compile. The caller makes it anew each time, so JAX's own caches
            do not recognise it.
        name: The program's name in logs and profiles.
        identity: A key that tells the function from other functions and settings.
        arguments: Trees of arrays, whose structure, types and placement the program is made for.
        **options: Keywords for ``jax.jit``.
    """
    leaves, tree = jax.tree.flatten(arguments)

    def flat(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(tree, leaves))

    flat.__name__ = name
    settings = jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision
    key = identity, settings, tree, tuple(map(_type_of, leaves))
    with _LOCK:
        turn = _TURNS.setdefault(key, threading.RLock())
    with turn:
        executable = _find(key) or _traced_and_compiled(flat, key, leaves, options)
    return lambda *arguments: executable(*jax.tree.leaves(arguments))
