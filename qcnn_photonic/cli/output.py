"""All that a command prints. Users' and servers' text is shown as text: never as markup or control codes."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

_MOST_RULED_ROWS = 300  # rich takes about a millisecond a row.


def _plain(text: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def say(message: str) -> None:
    """Print a remark on stderr."""
    print(_plain(message), file=sys.stderr, flush=True)


@dataclass
class Report:
    """A command's result: `data` is printed under --json, and the table and the lines otherwise."""

    data: dict[str, Any]
    lines: Sequence[str]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    then: Callable[[], None] = field(default=lambda: None)
    """The work that the command goes on to do once this report is shown."""

    def show(self, as_json: bool) -> None:
        if as_json:
            print(json.dumps(self.data), flush=True)
        else:
            self._table()
            print("\n".join(map(_plain, self.lines)), flush=True)
        self.then()

    def _table(self) -> None:
        from rich import box
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        if len(self.rows) > _MOST_RULED_ROWS:
            print("\n".join("\t".join(map(_plain, row)) for row in (self.header, *self.rows)))
        elif self.rows:
            table = Table(*(Column(Text(_plain(name)), overflow="fold") for name in self.header), box=box.SIMPLE_HEAD)
            for row in self.rows:
                table.add_row(*(Text(_plain(cell)) for cell in row))
            Console(width=None if sys.stdout.isatty() else 400).print(table)


@contextmanager
def progress(description: str, total: int | None, live: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the amount done. It draws a bar on a terminal if `live`, or logs each tenth."""
    from rich.console import Console
    from rich.progress import Progress

    if live and sys.stderr.isatty():
        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(description, total=total)
            yield lambda done: bar.update(task, completed=done)
        return
    shown = 0

    def log(done: int) -> None:
        nonlocal shown
        if total and 10 * done // total > shown:
            shown = 10 * done // total
            say(f"{description}: {done:,} of {total:,}")

    say(f"{description}...")
    yield log
