"""Tables and progress bars, for terminals and notebooks. Users' text is shown as text, never as markup or codes."""

import html
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

WIDTH = 100
_NARROWEST_COLUMN = 5
ROWS = 8
"""A result shows this many of its inputs."""

_Item = TypeVar("_Item")
in_command = ContextVar("in_command", default=False)
"""Whether a command is running, in which any long work shows its `progress` unasked."""


def with_digits(cell: object, digits: int = 6) -> str:
    """Spell a cell, and a float to so many digits, since values of any size would not suit the usual three decimals."""
    return "" if cell is None else f"{cell:.{digits}g}" if isinstance(cell, float) else str(cell)


def wrapped(text: str) -> str:
    """Break a paragraph into lines. A word, such as a path or an option, stays whole."""
    return textwrap.fill(_plain(text), WIDTH, break_long_words=False, break_on_hyphens=False)


class View(NamedTuple):
    """A table as people read it: a header, rows of cells, and remarks to stand below them."""

    header: Sequence[str]
    cells: Sequence[Sequence[object]]
    remarks: Sequence[str] = ()

    def text(self) -> str:
        """Aligned columns. Where they would be too wide, the cells of the widest go on over further lines."""
        rows = [list(map(_plain, row)) for row in (self.header, *self.cells)] if self.cells else []
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        while sum(widths) + 2 * len(widths) - 2 > WIDTH and max(widths) > _NARROWEST_COLUMN:
            widths[widths.index(max(widths))] -= 1
        lines = []
        for row in rows:
            parts = ([c] if len(c) <= width else textwrap.wrap(c, width) for c, width in zip(row, widths, strict=True))
            lines += ["  ".join(map(str.ljust, line, widths)).rstrip() for line in zip_longest(*parts, fillvalue="")]
        return "\n".join([*lines, *[""] * bool(lines and self.remarks), *map(wrapped, self.remarks)])

    def html(self) -> str:
        rows = "".join(f"<tr>{_tagged('td', row)}</tr>" for row in self.cells)
        return f"<table><thead><tr>{_tagged('th', self.header)}</tr></thead>{rows}</table>{_tagged('p', self.remarks)}"


class Shown:
    """A result that prints as its `_view`, and is a table in a notebook. A dataclass needs `repr=False`."""

    def _view(self) -> View:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._view().text()

    def _repr_html_(self) -> str:
        return self._view().html()


@contextmanager
def progress_bar(description: str, total: int | None = None, **options: Any) -> Iterator[Callable[..., None]]:
    """Yield a function to call with the amount done, and the total if that is known only then. `options` are tqdm's."""
    from tqdm import tqdm

    form = "{l_bar}{bar:20}| {n_fmt}/{total_fmt}, {remaining} left"
    with tqdm(desc=description, total=total, bar_format=form, **options) as bar:

        def advance(done: int, total: int | None = total) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance


def progress(description: str, total: int | None = None, live: bool = True) -> AbstractContextManager[Callable]:
    """A command's `progress_bar`. It appears on a terminal after a second, and goes to a log every ten."""
    in_a_log = {"delay": 10, "mininterval": 10, "maxinterval": 60, "position": 0}  # It has no cursor to move.
    pace = {"delay": 1} if sys.stderr and sys.stderr.isatty() else in_a_log
    return progress_bar(description, total, disable=not (live and in_command.get()), leave=False, **pace)


def tracked(items: Sequence[_Item], description: str) -> Iterator[_Item]:
    """Yield the items, and in a command show the `progress` through them."""
    with progress(description, len(items)) as advance:
        for done, item in enumerate(items):
            advance(done)
            yield item


def _plain(cell: object) -> str:
    text = f"{cell:.3f}" if isinstance(cell, float) else str(cell)
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _tagged(tag: str, cells: Sequence[object]) -> str:
    return "".join(f"<{tag}>{html.escape(_plain(cell))}</{tag}>" for cell in cells)
