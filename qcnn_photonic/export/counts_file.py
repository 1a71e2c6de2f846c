"""Reads the CSV file of coincidences that a lab counted for an export."""

import itertools
from array import array
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

import numpy as np

from .._support import limits
from ..data.readers.delimited import HEAD_ROWS, NUMBER, DecimalMarks, find_separator, table_rows
from ..errors import InputError, brief, counted

_REQUIRED = ("setting", "first", "second", "count")
_Rows = Iterator[tuple[int, list[str]]]


def read_counts(path: Path, settings: int, modes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the upper triangular (settings, modes, modes) counts, and each setting's time.

    That time is 0 for a setting with no row, and 1 in a file without `seconds`.
    """
    separator = find_separator(path, _REQUIRED)
    rows = table_rows(path, separator)
    columns, width = _header(path, rows, separator)
    numbers, table = _numbers(path, rows, columns, width, DecimalMarks(separator))
    if not len(numbers):
        raise InputError(f"{path} has a header, and no counts below it.")
    ends = {"setting": settings, "first": modes, "second": modes}
    for name, values in zip(columns, table, strict=True):
        whole = (values == values.round()) & (values >= 0)
        right = (values > 0 if name == "seconds" else whole) & (values <= limits.SAMPLES)
        if not right.all():
            row, expected = right.argmin(), "a time above 0" if name == "seconds" else "a whole number from 0 to 10¹²"
            advice = " Give the raw coincidences, with nothing subtracted or divided." if name == "count" else ""
            raise InputError(f"{_cell(path, numbers[row], name)}: expected {expected}; got {values[row]:g}.{advice}")
        if name in ends and values.max() >= ends[name]:
            raise InputError(
                f"{_cell(path, numbers[values.argmax()], name)}: expected 0 to {ends[name] - 1}; got "
                f"{values.max():.0f}. Settings and detectors are numbered from 0. Check that these are this export's."
            )
    setting, first, second, count = table[:4].astype(np.int64)
    counts, seconds = np.zeros((settings, modes, modes), np.int64), np.zeros(settings)
    np.add.at(counts, (setting, first, second), count)
    # Adding the halves of a symmetric table would shrink the error bars. A few counts can be symmetric by chance.
    if np.array_equal(counts, counts.mT) and np.triu(counts, 1).sum() >= 100:
        raise InputError(
            f"{path} lists every pair of detectors in both orders with the same count, so each coincidence "
            "would count twice. Keep only the rows whose first detector is not above their second."
        )
    seconds[setting] = _checked_times(path, numbers, setting, table[4]) if "seconds" in columns else 1
    return np.triu(counts) + np.triu(counts.mT, 1), seconds


def _cell(path: Path, row: int, column: str) -> str:
    return f"{path}, row {row}, column {column!r}"


def _header(path: Path, rows: _Rows, separator: str) -> tuple[dict[str, int], int]:
    """Read on to the header. Return the position of each column that is ours, and the number of columns."""
    for number, row in itertools.islice(rows, HEAD_ROWS):
        # numpy.savetxt starts its header with "# ", and people put a unit after a name.
        cells = row[1:] if separator == " " and row[0] == "#" else row
        names = [cell.partition("(")[0].strip().strip("# ").casefold() for cell in cells]
        if set(_REQUIRED) <= set(names):
            ours = [name for name in (*_REQUIRED, "seconds") if name in names]
            for name in ours:
                if names.count(name) > 1:
                    raise InputError(f"{path}, row {number} has two columns called {name!r}. Remove one.")
            return {name: names.index(name) for name in ours}, len(names)
    raise InputError(f"{path}: expected a header with the columns {', '.join(_REQUIRED)}, and counts below it.")


def _numbers(
    path: Path, rows: _Rows, columns: dict[str, int], width: int, marks: DecimalMarks
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's number as a spreadsheet shows it, and the (columns, rows) values."""
    numbers, values = array("q"), array("d")
    pick, needed = itemgetter(*columns.values()), max(columns.values()) + 1
    known: dict[str, float] = {}  # A large file has few different cells, so each is parsed only once.
    for number, row in rows:
        if len(row) != width or not all(map(known.__contains__, pick(row))):
            cells = pick(row + [""] * width)
            if not any(map(NUMBER.fullmatch, cells[:3])):
                continue  # This is a note, a total, or the header of another file that was appended.
            if len(row) < needed or any(map(str.strip, row[width:])):
                raise InputError(
                    f"{path}, row {number} has {counted(len(row), 'cell')} where the header has {width}. "
                    "Correct or remove the row."
                )
            for name, cell in zip(columns, cells, strict=True):
                if not NUMBER.fullmatch(cell):
                    raise InputError(f"{_cell(path, number, name)}: expected a number; got {brief(cell)}.")
                known[cell] = float(marks.with_points([cell], f"{path}, row {number}")[0])
        numbers.append(number)
        values.extend(map(known.__getitem__, pick(row)))
    marks.check()
    return np.asarray(numbers), np.asarray(values).reshape(-1, len(columns)).T


def _checked_times(path: Path, numbers: np.ndarray, setting: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    _, starts, own = np.unique(setting, return_index=True, return_inverse=True)
    if (differs := seconds != seconds[starts][own]).any():
        row = differs.argmax()
        start = starts[own[row]]
        raise InputError(
            f"{_cell(path, numbers[row], 'seconds')}: expected {seconds[start]:g}, as in row {numbers[start]} of the "
            f"same setting; got {seconds[row]:g}. Give the setting's whole counting time on all of its rows."
        )
    return seconds
