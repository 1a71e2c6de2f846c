"""CSV files with one row per image and its pixels in a column each or all in one cell."""

import itertools
import re
from array import array
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError, brief, counted
from ..assemble import Request, assemble
from ..axes import row_shape
from ..dataset import Dataset
from ..guards import check_bytes
from .columns import find_header, label_column, pixel_columns
from .delimited import HEAD_ROWS, DecimalMarks, Rows, count_numbers, listed_numbers, table_rows
from .summaries import image_rows, summary_word


def read_table(path: Path, request: Request) -> Dataset:
    """Read a CSV file. Rows are numbered as a spreadsheet numbers them."""
    with table_rows(path) as (separator, rows):
        return _read(path, _unpacked(path, rows), DecimalMarks(separator), request)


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
        if number >= first or len(row) == len(example):  # A shorter row above the images is a title.
            yield number, [*row[:column], "", *row[column + 1 :], *pixels]


def _read(path: Path, rows: Rows, marks: DecimalMarks, request: Request) -> Dataset:
    head = list(itertools.islice(rows, HEAD_ROWS))
    names, start = find_header(path, [row for _, row in head], request.label)
    label_at = label_column(path, names, request)
    columns = pixel_columns(path, names, label_at, [row for _, row in head[start:]])
    span = f"{path}, columns {names[columns[0]]!r} to {names[columns[-1]]!r}"
    row_shape(span, len(columns), request.hint(len(columns)))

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
    data = assemble(str(path), table[kept], [labels[i] for i in kept], request, [origins[i] for i in kept])
    return replace(data, label_column=None if label_at is None else names[label_at])
