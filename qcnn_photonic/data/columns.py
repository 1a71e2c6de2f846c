"""Which row of a table is its header, and which columns are the label and the pixels."""

import re
import reprlib
from pathlib import Path

from ..errors import InputError
from .assemble import Request

NUMBER = re.compile(r"\s*[+-]?(\d+([.,]\d+)?|\.\d+)([eE][+-]?\d+)?\s*")

_LABELS = ("label", "class", "target")
_NOT_PIXELS = re.compile(
    r"|#|unnamed: \d+|((image|img|sample|row)[ _-]?)?(id|index|idx|no\.?|number)"
    r"|row|sample|name|file[ _-]?(name|path)?|path"
)


def count_numbers(row: list[str]) -> int:
    """How many of the cells are numbers."""
    return sum(NUMBER.fullmatch(cell) is not None for cell in row)


def find_header(path: Path, head: list[list[str]], label: str | None) -> tuple[list[str], int]:
    """The column names, and where in `head` the images start. Without a header, columns are 1, 2, 3..."""
    counts = [count_numbers(row) for row in head]
    if not any(counts):
        raise InputError(f"{path}: expected rows of numbers, one column a pixel; found none.")
    first = next(i for i, count in enumerate(counts) if 2 * count > max(counts))
    wanted = {name for name in _wanted(label) if not NUMBER.fullmatch(name)}

    def likeness(i: int) -> tuple[bool, int]:
        cells = [_plain(cell) for cell in head[i] if cell.strip()]
        return not wanted.isdisjoint(cells), len(cells)

    # A title above the table fills few cells; a header fills about as many as an image does.
    headers = [i for i in range(first) if 2 * likeness(i)[1] > max(counts)]
    if likeness(first)[0] or (not headers and _counts_up(head[first])):
        headers.append(first)
    header = max(headers, key=likeness, default=None)
    names = [cell.strip() for cell in head[first if header is None else header]]
    while not names[-1]:
        names.pop()
    if header is None:
        return [str(number) if name else "" for number, name in enumerate(names, 1)], first
    return names, header + 1


def pick_columns(path: Path, names: list[str], request: Request) -> tuple[int | None, list[int]]:
    """The position of the label column, if any, and those of the pixels in reading order."""
    plain = [_plain(name) for name in names]
    labels = [i for i, name in enumerate(plain) if name in _wanted(request.label)]
    if len(labels) > 1:
        raise InputError(
            f"{path}: both column {labels[0] + 1} ({names[labels[0]]!r}) and column {labels[1] + 1} "
            f"({names[labels[1]]!r}) could hold the labels. Remove one, or choose with --label NAME."
        )
    if not labels and (request.labelled or request.label is not None):
        called = "label, class or target" if request.label is None else repr(request.label)
        raise InputError(
            f"{path} has no column called {called}; its columns run from {reprlib.repr(names[0])} to "
            f"{reprlib.repr(names[-1])}. Pass --label with the label column's name, "
            "or its number if the file has no header."
        )
    pixels = [
        i
        for i, name in enumerate(plain)
        if i not in labels and name not in _LABELS and not _NOT_PIXELS.fullmatch(name)
    ]
    if not pixels:
        raise InputError(f"{path}: expected a column for each pixel; got only {reprlib.repr(names)}.")
    # A tool that sorts columns by name puts pixel10 before pixel2.
    numbered = {i: match for i in pixels if (match := re.fullmatch(r"(\D*)(\d{1,9})", plain[i]))}
    if len(numbered) == len(pixels) and len({match[1] for match in numbered.values()}) == 1:
        pixels.sort(key=lambda i: int(numbered[i][2]))
    return (labels[0] if labels else None), pixels


def _plain(name: str) -> str:
    return name.strip().casefold().removeprefix("# ")  # numpy.savetxt starts its header with "# "


def _wanted(label: str | None) -> tuple[str, ...]:
    return _LABELS if label is None else (_plain(label),)


def _counts_up(row: list[str]) -> bool:
    """Whether the row's numbers are 0, 1, 2..., as pandas names columns, or 1, 2, 3..."""
    numbers = [cell.strip() for cell in row if NUMBER.fullmatch(cell)]
    return any(numbers == [str(n + start) for n in range(len(numbers))] for start in (0, 1))
