"""The rows and numbers of a CSV file, with whatever separator and decimal mark it was saved."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import InputError, brief
from ..guards import reading

NUMBER = re.compile(r"\s*[+\u2212-]?(\d+(\.\d*|,\d+)?|\.\d+)([eE][+-]?\d+)?\s*")
HEAD_ROWS = 30
"""The number of rows from which a file's layout is judged."""

Rows = Iterator[tuple[int, list[str]]]

_SEPARATORS = ";\t,| "
_MINUS = "\u2212"  # as spreadsheets write it in Nordic locales
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LIST = re.compile(r"[\d \r\n.,eE+\-\[\]()]+")
_WRAPPING = re.compile(r'"|[\[(] *| {0,20}[\])]')
_SHORTEST_LIST = 4  # "1 234 567" is one number.


def count_numbers(row: list[str]) -> int:
    """Count the cells that are numbers."""
    return sum(NUMBER.fullmatch(cell) is not None for cell in row)


def listed_numbers(cell: str) -> list[str]:
    """Split a cell that holds a list of numbers, such as "[0, 0.5, 1, 0]" or "0 128 255 0". Any other gives []."""
    if not _LIST.fullmatch(cell):
        return []
    decimal_commas = " " in cell.strip() and not re.search(r"[\[(]|,\s", cell)
    numbers = cell.split() if decimal_commas else re.findall(r"[^\s,\[\]()]+", cell)
    return numbers if len(numbers) >= _SHORTEST_LIST else []


@contextmanager
def table_rows(path: Path, lists: bool = True, names: Collection[str] = ()) -> Iterator[tuple[str, Rows]]:
    """Give a file's separator, and the cells of each row that is not empty, with its number in a spreadsheet.

    The separator is the one that sets apart one of the expected column `names`, and the most numbers.
    `lists` says whether a cell may hold a list of numbers, which then get a column each.
    """
    with reading(path, "a CSV file"), path.open(encoding="utf-8-sig", newline="") as file:
        lines = [_WRAPPING.sub("", line) for line in itertools.islice(filter(str.strip, file), HEAD_ROWS)]

        def found(separator: str) -> tuple[bool, int, int]:
            rows = [line.split(separator) for line in lines]
            words = {cell.strip().casefold() for row in rows if row[1:] for cell in row if not NUMBER.fullmatch(cell)}
            single = sum(map(count_numbers, rows))
            in_lists = sum(count_numbers(listed_numbers(max(row, key=len))) for row in rows if lists)
            return separator != " " and not words.isdisjoint(names), single + in_lists, single

        separator = max(_SEPARATORS, key=found)
        file.seek(0)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        rows = ((number, row) for number, row in enumerate(reader, 1) if any(map(str.strip, row)))
        yield separator, _unpacked(path, rows) if lists else rows


def _unpacked(path: Path, rows: Rows) -> Rows:
    """Give each pixel a column after all the others, if the table holds each image as a list in one cell."""
    head = list(itertools.islice(rows, HEAD_ROWS))
    lists = [(len(listed_numbers(cell)), i, row) for _, row in head for i, cell in enumerate(row)]
    count, column, example = max(lists, default=(0, 0, []))
    if count <= count_numbers(example):  # A list beside as many single numbers is a note.
        yield from itertools.chain(head, rows)
        return
    first = next(number for number, row in head if listed_numbers("".join(row[column : column + 1])))
    for number, row in itertools.chain(head, rows):
        cell = "".join(row[column : column + 1])
        pixels = listed_numbers(cell) if number >= first else [f"pixel{i}" for i in range(count)]
        if len(pixels) != count:
            raise InputError(f"{path}, row {number} has no list of {count:,} pixels, as another has. Correct it.")
        is_title = number < first and len(row) != len(example)
        yield number, row if is_title else [*row[:column], "", *row[column + 1 :], *pixels]


class DecimalMarks:
    """A parser of decimal commas. It refuses a file that leaves open whether 1,234 is about one or a thousand."""

    def __init__(self, separator: str) -> None:
        self.first: dict[str, str] = {}
        # Locales that separate cells with semicolons group thousands with points.
        self.doubtful = {",", "."} if separator == ";" else {","}

    def with_points(self, cells: list[str], origin: str) -> list[str]:
        text = "".join(cells)
        if _MINUS in text:
            return self.with_points([cell.replace(_MINUS, "-") for cell in cells], origin)
        for mark in ",.":
            if mark in text and (mark in self.doubtful or mark not in self.first):
                for cell in (c.strip() for c in cells if mark in c and NUMBER.fullmatch(c)):
                    self.first.setdefault(mark, f"{origin} has {brief(cell)}")
                    if not _THOUSANDS.fullmatch(cell):
                        self.doubtful.discard(mark)
        return [cell.replace(",", ".") for cell in cells] if "," in text else cells

    def check(self) -> None:
        for mark in sorted(self.doubtful & self.first.keys()):
            raise InputError(
                f"{self.first[mark]}, where {mark!r} could mark decimals or thousands. "
                "Save the file with commas between cells, decimal points and no thousands separator."
            )
