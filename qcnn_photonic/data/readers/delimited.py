"""The rows and numbers of a CSV file, with whatever separator and decimal mark it was saved."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from ...errors import InputError, brief
from ..assemble import reading

_MINUS = "\u2212"  # as spreadsheets write it in Nordic locales
NUMBER = re.compile(rf"\s*[+{_MINUS}-]?(\d+(\.\d*|,\d+)?|\.\d+)([eE][+-]?\d+)?\s*")
HEAD_ROWS = 30  # The rows from which a file's layout is judged.
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LIST = re.compile(r"[\d \r\n.,eE+\-\[\]()]+")
_WRAPPING = re.compile(r'"|[\[(] *| {0,20}[\])]')
_SHORTEST_LIST = 4  # "1 234 567" is one number.


def count_numbers(row: list[str]) -> int:
    """Count the numbers in a row, with those in its longest cell if that is a list."""
    return sum(NUMBER.fullmatch(cell) is not None for cell in row) + len(listed_numbers(max(row, key=len, default="")))


def listed_numbers(cell: str) -> list[str]:
    """Split a cell that holds a list of numbers, such as "[0, 0.5, 1, 0]" or "0 128 255 0". Any other gives []."""
    decimal_commas = " " in cell.strip() and not re.search(r"[\[(]|,\s", cell)
    numbers = cell.split() if decimal_commas else re.findall(r"[^\s,\[\]()]+", cell)
    return numbers if len(numbers) >= _SHORTEST_LIST and _LIST.fullmatch(cell) else []


def find_separator(path: Path, names: Collection[str]) -> str:
    """Find the separator that sets apart one of the expected column `names`, the most numbers and the most cells."""
    with reading(path, "a CSV file"), path.open(encoding="utf-8-sig", newline="") as file:
        lines = [_WRAPPING.sub("", line) for line in itertools.islice(filter(str.strip, file), HEAD_ROWS)]

    def found(separator: str) -> tuple[bool, int, int]:
        rows = [line.split(separator) for line in lines]
        words = {cell.strip().casefold() for row in rows if row[1:] for cell in row if not NUMBER.fullmatch(cell)}
        cells = sum(separator != " " or bool(NUMBER.fullmatch(cell)) for row in rows for cell in row)
        return separator != " " and not words.isdisjoint(names), sum(map(count_numbers, rows)), cells

    return max(";\t,| ", key=found)


def table_rows(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the cells of each row that is not empty, with its number in a spreadsheet."""
    with reading(path, "a CSV file"), path.open(encoding="utf-8-sig", newline="") as file:
        rows = enumerate(csv.reader(file, delimiter=separator, skipinitialspace=True), 1)
        yield from ((number, row) for number, row in rows if any(map(str.strip, row)))


class DecimalMarks:
    """A parser of decimal commas. It refuses a file that leaves open whether 1,234 is about one or a thousand."""

    def __init__(self, separator: str) -> None:
        # The first example of each mark that is in doubt. Locales that separate with semicolons group with points.
        self._doubts = dict.fromkeys(",." if separator == ";" else ",", "")

    def with_points(self, cells: list[str], origin: str) -> list[str]:
        text = "".join(cells)
        for mark in [mark for mark in self._doubts if mark in text]:
            marked = [cell.strip().replace(_MINUS, "-") for cell in cells if mark in cell and NUMBER.fullmatch(cell)]
            if not all(map(_THOUSANDS.fullmatch, marked)):
                del self._doubts[mark]
            elif marked and not self._doubts[mark]:
                self._doubts[mark] = f"{origin} has {brief(marked[0])}, where {mark!r} could mark decimals or thousands"
        is_plain = "," not in text and _MINUS not in text
        return cells if is_plain else [cell.replace(",", ".").replace(_MINUS, "-") for cell in cells]

    def check(self) -> None:
        for doubt in filter(None, self._doubts.values()):
            raise InputError(f"{doubt}. Save the file with commas between cells, and points for decimals only.")
