"""A CSV file's header, its rows, and the columns that give each row's label and part."""

import itertools
import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...errors import InputError, argument, brief, counted
from ..assemble import Request
from ..labels import listed
from .delimited import HEAD_ROWS, NUMBER, count_numbers, table_rows
from .names import are_parts, part_in
from .pictures import is_picture

LABELS = ("label", "class", "target")


def plain(name: str) -> str:
    """Spell a column's name as it is compared."""
    return name.strip().casefold().removeprefix("# ")  # numpy.savetxt starts its header with "# "


class Table:
    """A CSV file, of which only the top has been read. With `lists`, a cell may hold a row's values as a list.

    Attributes:
        names: The columns' names. Without a header they are 1, 2 and so on.
        header: The number of the header's row, if there is one.
        sample: The cells of each column in the first rows below it.
        label: The position of the label column, if there is one.
    """

    def __init__(self, path: Path, request: Request, lists: bool = False) -> None:
        self.path, self.request, self._lists = path, request, lists
        self._wanted = LABELS if request.label is None else (plain(request.label),)
        with table_rows(path, lists, self._wanted) as (self.separator, rows):
            head = dict(itertools.islice(rows, HEAD_ROWS))
        self.header, self._start = self._find_header(head)
        below = [row for number, row in head.items() if number >= self._start]
        names = [cell.strip() for cell in head.get(self.header or self._start, [])]
        if names[:1] == ["#"] and below and len(names) > len(below[-1]):  # as numpy.savetxt writes
            del names[0]
        self.sample = [[cell.strip() for row in below for cell in row[i : i + 1]] for i in range(len(names))]
        self.names = names if self.header else [str(i + 1) * any(cells) for i, cells in enumerate(self.sample)]
        while self.names and not self.names[-1]:
            self.names.pop()
        self.label = self._find_label()

    def _find_header(self, head: dict[int, list[str]]) -> tuple[int | None, int]:
        """Give the numbers of the header, if there is one, and of the first row of data."""
        values = {n: count_numbers(row) + sum(map(is_picture, row)) for n, row in head.items()}
        filled = {n: len([cell for cell in row if cell.strip()]) for n, row in head.items()}
        first = next((n for n in head if 2 * values[n] > max(values.values())), max(head, default=0) + 1)
        # A title above the table fills few cells; a header fills about as many as a row of data does.
        full = [n for n in head if 2 * filled[n] > statistics.median(filled.values())]
        words = {name for name in self._wanted if not NUMBER.fullmatch(name)}
        named = [n for n in full if words & set(map(plain, head[n])) and (n <= first or not values[n])]
        above = [n for n in full if n < first] or [first] * _counts_up(head.get(first, []))
        header = max(named or above, key=filled.__getitem__, default=None)
        return header, first if header is None else header + 1

    def _find_label(self) -> int | None:
        found = [i for i, name in enumerate(self.names) if plain(name) in self._wanted]
        # A file to predict may lack the model's label column. A number then names a value, unless the row has room.
        usual = plain(self.request.usual_label or "")
        has_room = sum(map(bool, self.names)) > math.prod(self.request.shape or ())
        if usual and self.request.label is None and (not NUMBER.fullmatch(usual) or (has_room and not found)):
            found = [i for i, name in enumerate(self.names) if plain(name) == usual] or found
        if len(found) > 1:
            first, second = (f"column {i + 1} ({self.names[i]!r})" for i in found[:2])
            raise InputError(
                f"{self.path}: {first} and {second} could both be labels. Remove one, or pass {argument('label')}."
            )
        return found[0] if found else None

    def check_label(self, otherwise: str = "") -> None:
        """Refuse a table without the label column that is needed or was asked for."""
        if self.label is None and (self.request.labelled or self.request.label is not None):
            called = "label, class or target" if self.request.label is None else repr(self.request.label)
            raise InputError(
                f"{self.path} has no column called {called}; its columns are {listed(self.names) or 'missing'}. "
                f"Pass {argument('label')} with the column's name, or its number if there is no header.{otherwise}"
            )

    def rows(self) -> Iterator[tuple[str, list[str]]]:
        """Yield the origin and cells of each row of data. Rows are numbered as a spreadsheet numbers them."""
        with table_rows(self.path, self._lists, self._wanted) as (_, rows):
            for number, row in rows:
                origin = f"{self.path}, row {number}"
                if number != self.header:
                    self.request.ledger.enter("rows above the table" if number < self._start else "rows", [origin])
                if number < self._start:
                    continue
                if len(row) < len(self.names) or any(map(str.strip, row[len(self.names) :])):
                    raise InputError(
                        f"{origin} has {counted(len(row), 'cell')} where the table has "
                        f"{counted(len(self.names), 'column')}. Correct or remove the row."
                    )
                yield origin, row

    def labels_and_parts(self, unread: Sequence[Mapping[int, str]]) -> tuple[list[str], list[str | None]]:
        """Take each row's label and part from its cells that are not the input. Any other column is left out."""
        columns = {i: [row[i].strip() for row in unread] for i in unread[0]}
        labels = [""] * len(unread) if self.label is None else columns.pop(self.label)
        marked = [i for i in columns if plain(self.names[i]) in ("split", "usage") and any(map(part_in, {*columns[i]}))]
        split = next(iter(marked or [i for i in columns if are_parts(columns[i])]), None)
        cells = [""] * len(unread) if split is None else columns.pop(split)
        parts = list(map(part_in, cells))
        if split is not None and None in parts:
            raise InputError(
                f"{self.path}, column {self.names[split]!r}: expected train, val or test; "
                f"got {brief(cells[parts.index(None)])}. Give each row one of those, or remove the column."
            )
        left = (f"{self.path}, {self.names[i] or f'column {i + 1}'}" for i in columns if any(columns[i]))
        self.request.ledger.enter("columns", left)
        return [re.sub(r"^(-?\d+),(0+)$", r"\1.\2", label) for label in labels], parts


def _counts_up(row: list[str]) -> bool:
    """Whether the row's numbers are 0, 1, 2..., as pandas names columns, or 1, 2, 3..."""
    numbers = [cell.strip() for cell in row if NUMBER.fullmatch(cell)]
    return len(numbers) > 2 and any(numbers == [str(n + start) for n in range(len(numbers))] for start in (0, 1))
