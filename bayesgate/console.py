"""What people see while a job runs: tables, warnings and progress."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console

if TYPE_CHECKING:
    from rich.progress import Progress

# Users' names may hold brackets and colons, so neither markup nor emoji codes are read. Paths in messages
# have to survive copying, so lines are left for the terminal to wrap.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

_QUIET_SECONDS = 2.0
"""Where there is no terminal, a step is mentioned only once it has taken this long."""
_LOG_SECONDS = 30.0

_bars_lock = threading.Lock()
_bars: list[Progress] = []


def table(title: str, columns: Iterable[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, with its first column to the left and the others to the right."""
    from rich import box
    from rich.table import Table

    shown = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, column in enumerate(columns):
        shown.add_column(column, justify="right" if index else "left", overflow="fold")
    for row in rows:
        shown.add_row(*map(_cell, row))
    _section(title, shown)


def facts(title: str, entries: Mapping[str, object]) -> None:
    """Print labelled values, one to a line."""
    width = max(map(len, entries), default=0)
    lines = (f" {label:<{width}}   {_cell(value)}" for label, value in entries.items())
    _section(title, "\n".join(lines))


def warn(text: str) -> None:
    errors.print(f"Warning: {text}", style="yellow")


def _section(title: str, body: Any) -> None:
    console.print(f"\n{title}", style="bold")
    # A file or a pipe has no width to fit into, and figures that are broken over lines cannot be read.
    if not console.is_terminal:
        console.width = 240
    console.print(body)


def _cell(value: object) -> str:
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or (isinstance(value, float) and 1e3 <= abs(value) < 1e15):
        return f"{value:,.0f}"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else str(value)


@contextmanager
def progress(text: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Show that a step is under way, on standard error. Gives `advance(amount=1)`, counting to `total`.

    `advance(0, note)` adds a note to the text. Steps may be nested, and may run in several threads at once.
    """
    with (_bar if errors.is_terminal else _log)(text, total) as advance:
        yield advance


@contextmanager
def _bar(text: str, total: float | None) -> Iterator[Callable[..., None]]:
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    with _bars_lock:
        if not _bars:
            label = TextColumn("{task.description}", markup=False)
            columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
            # Tables that go to the same terminal must pass above the bars; those that go to a file must not.
            _bars.append(
                Progress(*columns, console=errors, transient=True, redirect_stdout=sys.stdout.isatty())
            )
            _bars[0].start()
        bars = _bars[0]
        task = bars.add_task(text, total=total)
    try:
        yield lambda amount=1, note="": bars.update(task, advance=amount, description=text + note)
    finally:
        with _bars_lock:
            bars.remove_task(task)
            if not bars.tasks:
                _bars.pop().stop()


@contextmanager
def _log(text: str, total: float | None) -> Iterator[Callable[..., None]]:
    start, done, ended = time.monotonic(), 0.0, threading.Event()
    noted = ""

    def advance(amount: float = 1, note: str = "") -> None:
        nonlocal done, noted
        done, noted = done + amount, note

    def mention() -> None:
        pause = _QUIET_SECONDS
        while not ended.wait(pause):
            share = f", {done / total:.0%}" if total else ""
            errors.print(f"{text}{noted} ({time.monotonic() - start:.0f} s{share})")
            pause = _LOG_SECONDS

    threading.Thread(target=mention, daemon=True).start()
    try:
        yield advance
    finally:
        ended.set()
