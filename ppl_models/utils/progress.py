"""A progress bar for long computations. By default it appears in a terminal or a notebook, but not in a pipe."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from html import escape

DISPLAY_DELAY_SECONDS = 0.5  # elapsed time before a bar appears
REFRESH_INTERVAL_SECONDS = 0.1


@dataclass
class ProgressStatus:
    """The current progress, written by the computation and read by the display thread."""

    stage: str = "Starting"
    fraction: float | None = None
    finished_event: threading.Event = field(default_factory=threading.Event)


_current_status: ContextVar[ProgressStatus | None] = ContextVar("status", default=None)
_terminal_lock = threading.Lock()


def report_progress(stage: str, fraction: float | None = None) -> None:
    """Set the current `stage` and, if known, the `fraction` of it that is complete."""
    if status := _current_status.get():
        status.stage, status.fraction = stage, fraction


@contextmanager
def show_progress(enabled: bool | None) -> Iterator[None]:
    """Display the progress reported within the block, unless an enclosing block has already set the status.

    With `enabled=None`, display it only in a notebook or if `sys.stderr` is a terminal.
    """
    if _current_status.get():
        yield
        return
    is_notebook = "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython() is not None
    status = ProgressStatus()
    display_thread = threading.Thread(
        target=copy_context().run, args=(_run_notebook_display if is_notebook else _run_terminal_display, status)
    )
    if enabled or (enabled is None and (is_notebook or (sys.stderr is not None and sys.stderr.isatty()))):
        display_thread.start()
    token = _current_status.set(status)
    try:
        yield
    finally:
        _current_status.reset(token)
        status.finished_event.set()
        if display_thread.is_alive():
            display_thread.join()


@contextmanager
def suppress_progress() -> Iterator[None]:
    """Hide the progress reported within the block, so that one bar can track many fits."""
    token = _current_status.set(ProgressStatus())
    try:
        yield
    finally:
        _current_status.reset(token)


def _run_terminal_display(status: ProgressStatus) -> None:
    """Show one bar at a time: each replaces `sys.stderr`, and overlapping bars would restore the wrong stream."""
    timeout = DISPLAY_DELAY_SECONDS
    while not status.finished_event.wait(timeout):
        timeout = REFRESH_INTERVAL_SECONDS
        if _terminal_lock.acquire(blocking=False):
            try:
                _draw_terminal_bar(status)
            finally:
                _terminal_lock.release()


def _draw_terminal_bar(status: ProgressStatus) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    console = Console(stderr=True, force_terminal=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        bar.add_task(status.stage, total=None)
        task = bar.tasks[0]
        while not status.finished_event.wait(REFRESH_INTERVAL_SECONDS):
            fraction = status.fraction
            task.description, task.total, task.completed = status.stage, None if fraction is None else 1, fraction or 0


def _run_notebook_display(status: ProgressStatus) -> None:
    if status.finished_event.wait(DISPLAY_DELAY_SECONDS):
        return
    from IPython.display import display

    handle = display({"text/html": ""}, raw=True, display_id=True)
    while not status.finished_event.wait(REFRESH_INTERVAL_SECONDS):
        value_attribute = "" if (fraction := status.fraction) is None else f' value="{fraction:.3f}"'
        handle.update({"text/html": f"<progress{value_attribute}></progress> {escape(status.stage)}"}, raw=True)
    handle.update({"text/html": ""}, raw=True)
