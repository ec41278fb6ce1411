"""Named stages of long work, shown on a terminal or in a notebook, and logged with their times.

An entry point such as ``vim`` opens ``display``. The code below it names each ``stage`` and loops
through ``steps``. They find the progress bar in a context variable, so none is passed around.
"""

import contextvars
import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from bayesstack.errors import choose

type Show = Callable[[str, float], None]
"""A function that shows a stage's name, and the share of the stage that is done."""

logger = logging.getLogger("bayesstack")
_SHOW: contextvars.ContextVar[Show | None] = contextvars.ContextVar("show", default=None)
_STAGE = contextvars.ContextVar("stage", default="")


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def display(progress: bool | Literal["auto"]) -> Iterator[None]:
    """Show a progress bar for the stages inside the block.

    With ``"auto"`` it is shown only in a notebook or on a terminal. A block inside another shares
    the outer one's bar.
    """
    watched = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    if not choose("progress", progress, {False: False, True: True, "auto": watched}) or _SHOW.get():
        yield
        return
    with warnings.catch_warnings(action="ignore"):  # A notebook without widgets gets text.
        from tqdm.auto import tqdm

    with tqdm(total=1, bar_format="{desc} {bar} {elapsed}", leave=progress != "auto") as bar:

        def show(name: str, share: float) -> None:
            bar.set_description_str(name, refresh=not share)
            bar.update(share - bar.n)

        token = _SHOW.set(show)
        try:
            yield
        finally:
            _SHOW.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Mark one stage of the work. Its time goes to the ``bayesstack`` logger, at level INFO."""
    start = time.perf_counter()
    token = _STAGE.set(name)
    if show := _SHOW.get():
        show(name, 0)
    try:
        yield
    finally:
        _STAGE.reset(token)
    seconds = time.perf_counter() - start
    logger.info("%s: %.2f s", name, seconds, extra={"stage": name, "seconds": seconds})


def steps[T](items: Sequence[T]) -> Iterator[T]:
    """Go through the items, filling the current stage's bar."""
    show = _SHOW.get()
    for done, item in enumerate(items):
        if show and done:
            show(_STAGE.get(), done / len(items))
        yield item
