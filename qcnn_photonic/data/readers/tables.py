"""CSV files: their header, which columns hold the input, the label and the part, and their rows."""

import itertools
import math
import re
import statistics
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError, argument, brief, counted, listed
from ..assemble import Request, assemble, with_parts
from ..axes import are_pixels
from ..dataset import Dataset
from ..pixels import check_bytes
from .delimited import HEAD_ROWS, NUMBER, DecimalMarks, count_numbers, find_separator, listed_numbers, table_rows
from .names import part_in
from .pictures import is_picture

TABLE_ENDINGS = (".csv", ".tsv", ".txt")
_LABELS = ("label", "class", "target")
_IDS = re.compile(
    r"#|unnamed: \d+|split|fold|name|.+[ _-]id|((image|img|sample|row)[ _-]?)?(id|index|idx|no\.?|number)?"
)
# A column of amounts, such as "1 234" or "12%", is refused at its first cell, and not left out as text.
_NUMERIC = re.compile(rf"{NUMBER.pattern}|\W?\d{{1,3}}([\s.,']\d{{3}})*([.,]\d+)?\W{{0,2}}")
_TOTAL = re.compile(r"((.+ |sub-?)?totals?|sums?|average|avg|mean) ?:?")
_SUMMARY = re.compile(rf"{_TOTAL.pattern}|totals? .+|(median|min(imum)?|max(imum)?|count|std(ev)?) ?:?")


def plain(name: str) -> str:
    """Spell a column's name as it is compared."""
    return name.strip().casefold().removeprefix("# ")  # numpy.savetxt starts its header with "# "


class Table:
    """A CSV file, of which only the top has been read.

    Attributes:
        names: The columns' names. Without a header they are 1, 2 and so on.
        header: The number of the header's row, if there is one.
        sample: The cells of each column in the first rows below it.
        label: The position of the label column, if there is one.
        inputs: The position of the column that holds each of an input's values, in reading order.
    """

    def __init__(self, path: Path, request: Request) -> None:
        self.path, self.request = path, request
        self._wanted = _LABELS if request.label is None else (plain(request.label),)
        self.separator = find_separator(path, self._wanted)
        head = dict(itertools.islice(table_rows(path, self.separator), HEAD_ROWS))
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
        self.inputs, self.holds_pixels = _input_columns(self)

    def _find_header(self, head: dict[int, list[str]]) -> tuple[int | None, int]:
        """Give the numbers of the header, if there is one, and of the first row of data."""
        values = {n: count_numbers(row) + sum(map(is_picture, row)) for n, row in head.items()}
        filled = {n: len([cell for cell in row if cell.strip()]) for n, row in head.items()}
        first = next((n for n in head if 2 * values[n] > max(values.values())), max(head, default=0) + 1)
        # A title above the table fills few cells; a header fills about as many as a row of data does.
        full = [n for n in head if 2 * filled[n] > statistics.median(filled.values())]
        words = {name for name in self._wanted if not NUMBER.fullmatch(name)}
        named = [n for n in full if words & set(map(plain, head[n])) and (n <= first or not values[n])]
        top, columns = head.get(first, []), {*map(plain, self.request.columns or [""])}  # Those may be numbers too.
        is_header = _counts_up(top) or columns <= {*map(plain, top)} - {""}
        above = [n for n in full if n < first] or [first] * is_header
        header = max(named or above, key=filled.__getitem__, default=None)
        return header, first if header is None else header + 1

    def _find_label(self) -> int | None:
        wanted = set(self._wanted) - {*map(plain, self.request.columns or ())}
        found = [i for i, name in enumerate(self.names) if plain(name) in wanted]
        # A file to predict may lack the model's label column. A number then names a value, unless the row has room.
        usual = plain(self.request.usual_label)
        width = sum(len(listed_numbers(cells[0])) or 1 for cells in self.sample if any(cells))
        has_room = width > math.prod(self.request.shape or ())
        if usual and self.request.label is None and (not NUMBER.fullmatch(usual) or (has_room and not found)):
            found = [i for i, name in enumerate(self.names) if plain(name) == usual] or found
        if len(found) > 1:
            first, second = (f"column {i + 1} ({self.names[i]!r})" for i in found[:2])
            raise InputError(f"{self.path}: {first} and {second} could both be labels. Keep only one.")
        return found[0] if found else None

    def _name_of(self, row: list[str]) -> str:
        """A row's label, unless its first cell calls it a total."""
        first = plain(next(filter(str.strip, row)))
        return first if _TOTAL.fullmatch(first) else "" if self.label is None else plain("".join(row[self.label :][:1]))

    def rows(self, columns: list[int]) -> Iterator[tuple[str, list[str]]]:
        """Yield the origin of each row of data, and its cells in these `columns`. The others are kept for `labels`."""
        if self.label is None and (self.request.labelled or self.request.label is not None):
            called = "label, class or target" if self.request.label is None else repr(self.request.label)
            raise InputError(
                f"{self.path} has no column called {called}; its columns are {listed(self.names) or 'missing'}. Pass "
                f"{argument('label')} with its name or number, or move the file away if folders are the classes."
            )
        self.origins, width, sizes = list[str](), len(self.names), Counter[str]()
        self._others: dict[int, list[str]] = {i: [] for i in sorted({*range(width)} - {*columns})}
        for number, row in table_rows(self.path, self.separator):
            origin = f"{self.path}, row {number}"
            if number != self.header:
                self.request.ledger.enter("rows above the table" if number < self._start else "rows", [origin])
            if number < self._start:
                continue
            if _SUMMARY.fullmatch(name := self._name_of(row)):
                sizes = sizes or Counter(self._name_of(each) for _, each in table_rows(self.path, self.separator))
                if sizes[name] == 1 or "sub" in name:  # Several rows that are called "total" or "average" are a class.
                    self.request.ledger.enter("totals", [origin])
                    continue
            if len(row) < width or any(map(str.strip, row[width:])):
                raise InputError(f"{origin} has {counted(len(row), 'cell')} where the table has {width}. Correct it.")
            for i, cells in self._others.items():
                cells.append(row[i].strip())
            self.origins.append(origin)
            yield origin, [row[i] for i in columns]
        if not (self.origins and columns):
            raise InputError(f"{self.path}: expected rows of numbers, or of names of images in its folder; found none.")

    def labels(self) -> tuple[list[str], list[str | None]]:
        """Give the label and the part of each row that was read. Any other column is left out."""
        columns, blank = dict(self._others), [""] * len(self.origins)
        labels = blank if self.label is None else columns.pop(self.label)
        split = next((i for i in columns if _holds_parts(self.names[i], columns[i])), None)
        cells = blank if split is None else columns.pop(split)
        parts = list(map(part_in, cells))
        if split is not None and None in parts:
            raise InputError(
                f"{self.path}, column {self.names[split]!r}: expected train, val or test; "
                f"got {brief(cells[parts.index(None)])}. Give each row one of those, or remove the column."
            )
        left = (f"{self.path}, {self.names[i] or f'column {i + 1}'}" for i in columns if any(columns[i]))
        self.request.ledger.enter("columns", left)
        return [re.sub(r"^(-?\d+),(0+)$", r"\1.\2", label) for label in labels], parts


def _holds_parts(name: str, cells: list[str]) -> bool:
    """Whether a column gives the split: it is called so and names a part, or most of its cells name several."""
    parts = list(filter(None, map(part_in, cells)))
    return bool(parts) if plain(name) in ("split", "usage") else 2 * len(parts) > len(cells) and len(set(parts)) > 1


def _counts_up(row: list[str]) -> bool:
    """Whether the row's numbers are 0, 1, 2..., as pandas names columns, or 1, 2, 3..."""
    numbers = [cell.strip() for cell in row if NUMBER.fullmatch(cell)]
    return len(numbers) > 2 and any(numbers == [str(n + start) for n in range(len(numbers))] for start in (0, 1))


def _input_columns(table: Table) -> tuple[list[int], bool]:
    """Find a table's `inputs`, and say whether they are surely an image's pixels."""
    names, wanted = {i: plain(name) for i, name in enumerate(table.names) if i != table.label}, table.request.columns
    if wanted and table.header and len({*wanted} - {""}) == len(wanted):
        spelt = plain if len({*map(plain, wanted)}) == len(wanted) else str.strip  # Only their case tells R from r.
        places = {name: [i for i in names if spelt(table.names[i]) == spelt(name)] for name in wanted}
        if wrong := [name for name in wanted if len(places[name]) != 1]:
            raise InputError(
                f"{table.path} needs exactly one column of each of these names: {listed(wrong)}. "
                f"Its columns are {listed(table.names)}. Add or rename them."
            )
        return [place for [place] in places.values()], False
    patterns = {i: re.sub("[0-9]+", "0", n) for i, n in names.items() if n not in _LABELS and not _IDS.fullmatch(n)}
    inputs = [i for i in patterns if any(map(_NUMERIC.fullmatch, table.sample[i]))]
    count, column = max(((len(listed_numbers(cell)), i) for i in names for cell in table.sample[i]), default=(0, 0))
    if count > len(inputs):  # A list beside as many single numbers is a note.
        return [column] * count, True
    commonest = statistics.mode([patterns[i] for i in inputs if "0" in patterns[i]] or [""])
    series = [i for i in patterns if patterns[i] == commonest]
    # Sorting columns by name puts pixel10 before pixel2. But x0y0, x1y0... is in order already.
    numbers = {i: [float(n) for n in re.findall("[0-9]+", names[i])] for i in series}
    if series != sorted(series, key=lambda i: numbers[i][::-1]):
        series.sort(key=numbers.__getitem__)
    expected = {math.prod(sides) for sides in (table.request.shape, table.request.size) if sides}
    is_image = len(series) in expected or (are_pixels([names[i] for i in series]) and len(inputs) not in expected)
    is_image = is_image and 2 * len(series) > len(inputs)
    return series if is_image or (expected and set(series) == set(inputs)) else inputs, is_image


def read_rows(table: Table) -> Dataset:
    """Read a CSV file with one input in each row."""
    names, is_list = [table.names[i] for i in table.inputs], len(set(table.inputs)) < len(table.inputs)
    values, marks = array("d"), DecimalMarks(table.separator)
    for origin, row in table.rows(table.inputs):
        if len(cells := listed_numbers(row[0]) if is_list else row) != len(names):
            raise InputError(f"{origin} has no list of {len(names):,} pixels, as another has. Correct it.")
        try:
            values.extend(map(float, marks.with_points(cells, origin)))
        except ValueError:
            name, cell = names[len(values) % len(cells)], brief(cells[len(values) % len(cells)])
            raise InputError(f"{origin}, column {name!r}: expected a number; got {cell}. Correct it.") from None
        check_bytes(f"{origin}, with the rows above it,", 4 * len(values) + 256 * len(table.origins))
    marks.check()
    what, rows = f"{table.path}, columns {names[0]!r} to {names[-1]!r}", np.asarray(values).reshape(-1, len(names))
    labels, parts = table.labels()
    data = assemble(what, rows, labels, table.request, table.origins, names if table.header and not is_list else ())
    if len(rows) > 3 and rows[-1].any() and np.allclose(rows[-1], rows[:-1].sum(axis=0), rtol=1e-3, atol=0):
        raise InputError(f"{table.origins[-1]} is the sum of the other rows. Remove it, or label it Total.")
    return replace(with_parts(data, parts), label_column=None if table.label is None else table.names[table.label])
