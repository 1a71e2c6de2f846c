"""All that a command prints."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from .._support.display import View, progress_bar, wrapped


def say(*remarks: str) -> None:
    """Print on stderr all remarks that are not empty."""
    for remark in filter(None, remarks):
        print(wrapped(remark), file=sys.stderr, flush=True)


def progress(description: str, total: int | None = None, live: bool = True) -> AbstractContextManager[Callable]:
    """A `progress_bar` that moves on a terminal, and is written to a log every half minute."""
    pace = {} if sys.stderr.isatty() else {"delay": 30, "mininterval": 30, "maxinterval": 60}
    return progress_bar(description, total, disable=not live, leave=False, **pace)


@dataclass
class Report:
    """A command's result: `data` is printed under --json, and otherwise the table and all lines that are not empty."""

    data: dict[str, Any]
    lines: Sequence[str]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    then: Callable[[], None] = lambda: None
    """The work that the command goes on to do once this report is shown."""

    def show(self, as_json: bool) -> None:
        view = View(self.header, self.rows, [line for line in self.lines if line])
        print(json.dumps(self.data) if as_json else view.text(), flush=True)
        self.then()
