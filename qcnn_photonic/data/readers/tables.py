"""CSV files with one row per image and one column per pixel."""

import csv
import itertools
import re
from array import array
from pathlib import Path
from typing import TextIO

import numpy as np

from ...errors import InputError, brief, counted
from ..assemble import Request, assemble
from ..axes import row_shape
from ..dataset import Dataset
from ..guards import check_bytes, reading
from .columns import NUMBER, count_numbers, find_header, label_column, pixel_columns
from .summaries import image_rows, summary_word

_SEPARATORS = ";\t,| "
_HEAD_ROWS = 30
_MINUS = "\u2212"  # as spreadsheets write it in Nordic locales
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def read_table(path: Path, request: Request) -> Dataset:
    """Read a CSV file. Rows are numbered as a spreadsheet numbers them."""
    with reading(path, "a CSV file"), path.open(encoding="utf-8-sig", newline="") as file:
        return _read(path, file, request)


def _read(path: Path, file: TextIO, request: Request) -> Dataset:
    lines = [line.replace('"', "") for line in itertools.islice(filter(str.strip, file), _HEAD_ROWS)]
    separator = max(_SEPARATORS, key=lambda each: sum(count_numbers(line.split(each)) for line in lines))
    file.seek(0)
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    rows = ((number, row) for number, row in enumerate(reader, 1) if any(map(str.strip, row)))
    head = list(itertools.islice(rows, _HEAD_ROWS))
    names, start = find_header(path, [row for _, row in head], request.label)
    label_at = label_column(path, names, request)
    columns = pixel_columns(path, names, label_at, [row for _, row in head[start:]])
    span = f"{path}, columns {names[columns[0]]!r} to {names[columns[-1]]!r}"
    row_shape(span, len(columns), request.hint(len(columns)))

    marks = _DecimalMarks(separator)
    notes = sorted(set(range(len(names))) - set(columns))
    pixels, labels, words, origins = array("d"), [], [], []
    for number, row in itertools.chain(head[start:], rows):
        origin = f"{path}, row {number}"
        if len(row) < len(names) or any(map(str.strip, row[len(names) :])):
            raise InputError(
                f"{origin} has {counted(len(row), 'cell')} where the table has {counted(len(names), 'column')}. "
                "Correct or remove the row."
            )
        cells = marks.with_points([row[column] for column in columns], origin)
        try:
            pixels.extend(map(float, cells))
        except ValueError:
            column = columns[len(pixels) % len(columns)]
            got = brief(row[column]) if row[column].strip() else "an empty cell"
            raise InputError(
                f"{origin}, column {names[column]!r}: expected a number; got {got}. "
                "Correct the cell, or remove a row or column that holds no pixels."
            ) from None
        label = "" if label_at is None else row[label_at].strip()
        labels.append(re.sub(r"^(-?\d+),(0+)$", r"\1.\2", label))
        words.append(summary_word(row[column] for column in notes))
        origins.append(origin)
        check_bytes(f"{path}, up to row {number},", 4 * len(pixels) + 256 * len(origins))
    marks.check()
    table = np.asarray(pixels).reshape(-1, len(columns))
    kept = image_rows(table, labels, words, origins)
    return assemble(str(path), table[kept], labels[kept], request, origins[kept])


class _DecimalMarks:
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
