"""CSV files whose rows hold the inputs themselves: an image's pixels, or a table's values."""

import math
import re
from array import array
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError, brief
from ..assemble import Request, assemble, with_parts
from ..axes import are_pixels
from ..dataset import Dataset
from ..guards import check_bytes
from ..labels import listed
from .delimited import DecimalMarks, count_numbers
from .tables import LABELS, Table, plain

_SAMPLE = 1000
_DIGITS = re.compile("[0-9]+")
_NOT_INPUTS = re.compile(
    r"|#|unnamed: \d+|row|sample|split|fold|.+[ _-]id|((image|img|sample|row)[ _-]?)?(id|index|idx|no\.?|number)"
)
_TOTAL = re.compile(r"(.+ |sub-?)?totals? ?:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(sums?|average|avg|mean|median|min(imum)?|max(imum)?|count|std(ev)?) ?:?", re.IGNORECASE)


def read_rows(path: Path, request: Request) -> Dataset:
    """Read a CSV file with one input in each row."""
    table = Table(path, request, lists=True)
    table.check_label()
    columns, _ = input_columns(table)
    if not columns:
        raise InputError(f"{path}: expected columns of numbers, or of the names of images in its folder; found none.")
    others, marks = sorted(set(range(len(table.names))) - set(columns)), DecimalMarks(table.separator)
    values, origins, called, unread = array("d"), [], [], []
    for origin, row in table.rows():
        first = next(filter(None, map(str.strip, row)))
        name = first if table.label is None or _TOTAL.fullmatch(first) else row[table.label].strip() or first
        try:
            values.extend(map(float, marks.with_points([row[column] for column in columns], origin)))
        except ValueError:
            column = columns[len(values) % len(columns)]
            if not _is_summary(name):
                raise InputError(
                    f"{origin}, column {table.names[column]!r}: expected a number; got "
                    f"{brief(row[column]) if row[column].strip() else 'an empty cell'}. "
                    "Correct the cell, or remove the row or the column."
                ) from None
            values.extend([math.nan] * (len(columns) - len(values) % len(columns)))
        origins.append(origin)
        called.append(name)
        unread.append({column: row[column] for column in others})
        check_bytes(f"{origin}, with the rows above it,", 4 * len(values) + 256 * len(origins))
    marks.check()
    # Several rows that are called "total" or "average" are a class.
    sizes = Counter(called)
    kept = [
        i for i, name in enumerate(called) if not (_is_summary(name) and (sizes[name] == 1 or "sub" in plain(name)))
    ]
    if not kept:
        raise InputError(f"{path}: expected rows of numbers below its header; found none.")
    request.ledger.enter("totals", origins)
    rows, origins = np.asarray(values).reshape(-1, len(columns))[kept], [origins[i] for i in kept]
    labels, parts = table.labels_and_parts([unread[i] for i in kept])
    _check_no_summary(rows, labels, origins)
    names = [table.names[column] if table.header else "" for column in columns]
    what = f"{path}, columns {table.names[columns[0]]!r} to {table.names[columns[-1]]!r}"
    data = assemble(what, rows, labels, request, origins, names)
    return replace(with_parts(data, parts), label_column=None if table.label is None else table.names[table.label])


def input_columns(table: Table) -> tuple[list[int], bool]:
    """Find the positions of the input's columns in reading order, and say whether they are an image's numbered ones."""
    names, wanted = {i: plain(name) for i, name in enumerate(table.names) if i != table.label}, table.request.columns
    if wanted and table.header and len({*map(plain, wanted)} - {""}) == len(wanted):
        found = {name: [i for i in names if names[i] == plain(name)] for name in wanted}
        if wrong := [name for name in wanted if len(found[name]) != 1]:
            raise InputError(
                f"{table.path} needs exactly one column of each of these names: {listed(wrong)}. "
                f"Its columns are {listed(table.names)}. Add or rename them."
            )
        return [found[name][0] for name in wanted], False
    patterns = {i: _DIGITS.sub("0", name) for i, name in names.items()}
    commonest, _ = max(Counter(patterns.values()).items(), key=lambda item: item[1], default=("", 0))
    inputs = [i for i in names if names[i] not in LABELS and not _NOT_INPUTS.fullmatch(names[i])]
    series = [i for i in inputs if patterns[i] == commonest and "0" in commonest]
    inputs = [i for i in inputs if count_numbers(table.sample[i]) or (patterns[i] == commonest and len(series) > 2)]
    # Sorting columns by name puts pixel10 before pixel2. But x0y0, x1y0... is in order already.
    numbers = {i: [float(n) for n in _DIGITS.findall(names[i])] for i in series}
    if series != sorted(series, key=lambda i: numbers[i][::-1]):
        series.sort(key=numbers.__getitem__)
    expected = {math.prod(sides) for sides in (table.request.shape, table.request.size) if sides}
    for pixels in (series, [i for i in inputs if "0" in patterns[i]]):
        is_image = len(pixels) in expected or (are_pixels([names[i] for i in pixels]) and len(inputs) not in expected)
        if set(pixels) == set(inputs) or (is_image and 2 * len(pixels) > len(inputs)):
            return pixels, is_image
    return inputs, False


def _is_summary(name: str) -> bool:
    return bool(_TOTAL.fullmatch(name) or _STATISTIC.fullmatch(name))


@np.errstate(all="ignore")
def _check_no_summary(rows: np.ndarray, labels: list[str], origins: list[str]) -> None:
    """Refuse a first, last or singly labelled row that is ten times as near the others' sum or mean as they are."""
    sizes = Counter(labels)
    for suspects in ([0], [len(rows) - 1], [i for i, label in enumerate(labels) if sizes[label] == 1]):
        others = np.delete(rows, suspects, axis=0)
        for summary in (others.sum(axis=0), others.mean(axis=0)) if suspects and len(others) > 2 else ():
            tolerance = np.abs(others[:_SAMPLE] - summary).max(axis=1).min() / 10
            for i in (i for i in suspects if np.abs(rows[i] - summary).max() < tolerance):
                raise InputError(f"{origins[i]} is the sum or mean of the other rows. Remove it, or label it Total.")
