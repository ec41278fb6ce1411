"""Named stages of long work, shown on a terminal or in a notebook, and logged with their times."""

import contextvars
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from bayesstack.errors import choose

if TYPE_CHECKING:
    from rich.progress import Progress

logger = logging.getLogger("bayesstack")
_DISPLAY: contextvars.ContextVar["Progress | None"] = contextvars.ContextVar("bar", default=None)


@contextmanager
def display(progress: bool | Literal["auto"]) -> Iterator[None]:
    """Show the stages inside the block on standard error; with "auto", only to a person."""
    if choose("progress", progress, {False: True, True: False, "auto": False}) or _DISPLAY.get():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if console.is_jupyter:  # rich needs ipywidgets to draw there, so write a plain line
        console = Console(force_jupyter=False, force_terminal=True, force_interactive=True)
    elif progress == "auto" and not console.file.isatty():
        yield
        return
    columns = SpinnerColumn(), "{task.description}", BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns,
        console=console,
        transient=progress == "auto",
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        token = _DISPLAY.set(bar)
        try:
            yield
        finally:
            _DISPLAY.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """One stage of the work. Its time goes to the ``bayesstack`` logger, at level INFO."""
    bar, start = _DISPLAY.get(), time.perf_counter()
    if bar is not None:
        for earlier in bar.task_ids:
            bar.remove_task(earlier)
        bar.add_task(name, total=None)
    yield
    seconds = time.perf_counter() - start
    logger.info("%s: %.2f s", name, seconds, extra={"stage": name, "seconds": seconds})


def steps[T](items: Sequence[T]) -> Iterator[T]:
    """Go through the items, filling the current stage's bar."""
    bar = _DISPLAY.get()
    for done, item in enumerate(items):
        if bar is not None and bar.task_ids and len(items) > 1:
            bar.update(bar.task_ids[-1], completed=done, total=len(items))
        yield item
