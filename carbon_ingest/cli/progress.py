"""Progress on standard error: a bar on a terminal, and plain lines otherwise."""

import sys
import threading
import time
from typing import Any

from carbon_ingest.cli.output import printable, say
from carbon_ingest.model.observer import Observer

_LINE_SECONDS = 5


class Progress(Observer):
    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._bar: Any = None
        self._table, self._rows = "", 0
        self._began = self._said_at = time.monotonic()

    def notice(self, text: str) -> None:
        with self._lock:
            self._say(text)

    def _say(self, text: str) -> None:
        if self._bar:
            self._bar.console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            say(text)

    def progress(self, table: str, rows: int, expected: int | None) -> None:
        with self._lock:
            now, is_new = time.monotonic(), table != self._table
            self._table, self._rows = table, rows
            total = expected and max(expected, rows)
            rate = rows / max(now - self._began, 0.01)
            if sys.stderr.isatty():
                self._bar = self._bar or _start_bar()
                if is_new:
                    for task in self._bar.task_ids:
                        self._bar.remove_task(task)
                    self._bar.add_task(printable(table), total=total, rate=rate)
                self._bar.update(self._bar.task_ids[0], completed=rows, total=total, rate=rate)
            elif now - self._said_at >= _LINE_SECONDS:
                self._said_at = now
                left = f", about {(total - rows) / rate:.0f} s left" if total and rate else ""
                say(f"{table}: {rows:,} rows, {rate:,.0f} a second{left}")

    def finished(self, table: str, status: str) -> None:
        with self._lock:
            seconds, self._began = time.monotonic() - self._began, time.monotonic()
            rows = f", {self._rows:,} rows" if table == self._table and status == "copied" else ""
            self._say(f"{table}: {status}{rows} in {seconds:.1f} s")

    def close(self) -> None:
        with self._lock:
            if self._bar:
                self._bar.stop()
                self._bar = None


def _start_bar() -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,.0f} rows  {task.fields[rate]:,.0f} rows/s"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    bar.start()
    return bar
