"""How long work shows its progress: bars on a terminal, and a line now and then in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import Progress, TaskID

from segue_cli.console import progress_bars, stderr, warn

SECONDS_BETWEEN_LINES = 30


class Stages:
    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, tuple[TaskID, float, float]] = {}
        self._done: dict[str, float] = {}
        self._last_line = time.monotonic()

    def progress(self, stage: str, fraction: float) -> None:
        now = time.monotonic()
        if stage not in self._tasks:
            self._tasks[stage] = self._bars.add_task(stage, total=1), now, fraction
        task, began, began_at = self._tasks[stage]
        if fraction < self._done.get(stage, 0):  # It runs again, so its pace is measured anew.
            _, began, began_at = self._tasks[stage] = task, now, fraction
        self._done[stage] = fraction
        self._bars.update(task, completed=fraction)
        due = self._bars.disable and now - self._last_line > SECONDS_BETWEEN_LINES
        if due and began_at < fraction < 1:
            left = (now - began) * (1 - fraction) / (fraction - began_at)
            self.note(f"{stage}: {fraction:.0%}, about {left // 60:.0f}:{int(left % 60):02} left")

    def note(self, message: str) -> None:
        self._last_line = time.monotonic()
        stderr.print(message)

    def warn(self, message: str) -> None:
        warn(message)


@contextmanager
def showing_stages() -> Iterator[Stages]:
    with progress_bars() as bars:
        yield Stages(bars)
