"""All that a command prints."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._support.display import View, wrapped


def say(*remarks: str) -> None:
    """Print on stderr all remarks that are not empty."""
    for remark in filter(None, remarks):
        print(wrapped(remark), file=sys.stderr, flush=True)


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
