"""Named stages of long work, shown on a terminal or in a notebook, and logged with their times."""

import contextvars
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from bayesstack.errors import choose

type Show = Callable[[str, float | None], None]
"""Shows a stage's name, and the share of it that is done if that is known."""

logger = logging.getLogger("bayesstack")
_SHOW: contextvars.ContextVar[Show | None] = contextvars.ContextVar("show", default=None)
_STAGE = contextvars.ContextVar("stage", default="")


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _notebook_bar() -> Iterator[Show]:
    from IPython.display import DisplayHandle

    def content(html: str) -> dict[str, str]:
        return {"text/html": html, "text/plain": ""}

    def show(name: str, share: float | None) -> None:
        value = "" if share is None else f' value="{share:.2f}"'
        handle.update(content(f"<progress{value}></progress> {name}"), raw=True)

    handle = DisplayHandle()
    handle.display(content(""), raw=True)
    try:
        yield show
    finally:
        handle.update(content(""), raw=True)


@contextmanager
def _terminal_bar(transient: bool) -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), "{task.description}", BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns,
        console=Console(stderr=True),
        transient=transient,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:

        def show(name: str, share: float | None) -> None:
            if share is None or not bar.task_ids:
                for earlier in bar.task_ids:
                    bar.remove_task(earlier)
                bar.add_task(name, total=None)
            else:
                bar.update(bar.task_ids[0], completed=share, total=1)

        yield show


@contextmanager
def display(progress: bool | Literal["auto"]) -> Iterator[None]:
    """Show the stages inside the block; with "auto", only in a notebook or on a terminal."""
    watched = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    if not choose("progress", progress, {False: False, True: True, "auto": watched}) or _SHOW.get():
        yield
        return
    with _notebook_bar() if _in_notebook() else _terminal_bar(progress == "auto") as show:
        token = _SHOW.set(show)
        try:
            yield
        finally:
            _SHOW.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """One stage of the work. Its time goes to the ``bayesstack`` logger, at level INFO."""
    start, token = time.perf_counter(), _STAGE.set(name)
    if show := _SHOW.get():
        show(name, None)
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
