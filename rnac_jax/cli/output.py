"""What the commands print: results on standard output, and progress on standard error."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from rnac_jax.experiments.tables import columns

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

_SECONDS_BETWEEN_LINES = 2


def show(result: dict[str, Any], text: str, as_json: bool) -> None:
    """Print a command's result. In JSON, which has no NaN or infinity, those become null."""
    if as_json:
        strict = json.loads(json.dumps(result, default=str), parse_constant=lambda _: None)
        text = json.dumps(strict, indent=2)
    print(text)


def aligned(rows: Mapping[str, object]) -> str:
    """A line for each name and its value."""
    return columns([[name, str(value)] for name, value in rows.items()], left=2)


def note(text: str) -> None:
    """Tell the user something that is not the result."""
    print(text, file=sys.stderr, flush=True)


@contextmanager
def progress(total: int, unit: str) -> Iterator[Callable[[int, str], None]]:
    """Yield `update(done, remark)`, which draws a bar on a terminal and plain lines elsewhere."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        count = TextColumn(f"{{task.completed:,}} of {total:,} {unit}")
        columns = BarColumn(), count, TimeRemainingColumn(), TextColumn("{task.description}")
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("compiling", total=total)
            yield lambda done, remark: bar.update(task, completed=done, description=remark)
    else:
        yield _Lines(total, unit)


class _Lines:
    """Plain lines of progress, no more often than a log can bear."""

    def __init__(self, total: int, unit: str) -> None:
        self.total, self.unit = total, unit
        self.first: tuple[float, int] | None = None  # the time and count of the first line
        self.printed = -math.inf

    def __call__(self, done: int, remark: str) -> None:
        now = time.monotonic()
        started, base = self.first = self.first or (now, done)
        pause = max(_SECONDS_BETWEEN_LINES, (now - started) / 20)
        if now - self.printed < pause and done < self.total:
            return
        self.printed = now
        parts = [f"{done:,} of {self.total:,} {self.unit}", remark]
        if base < done < self.total:
            parts.append(f"{(now - started) * (self.total - done) / (done - base):,.0f} s left")
        note(", ".join(filter(None, parts)))
