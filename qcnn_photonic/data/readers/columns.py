"""Which row of a table is its header, and which columns are the label and the pixels."""

import math
import re
from pathlib import Path

from ...errors import InputError, brief
from ..assemble import Request
from .delimited import NUMBER, count_numbers

_DIGITS = re.compile("[0-9]+")
_LABELS = ("label", "class", "target")
_NOT_PIXELS = re.compile(r"|#|unnamed: \d+|row|sample|((image|img|sample|row)[ _-]?)?(id|index|idx|no\.?|number)")


def find_header(path: Path, head: list[list[str]], label: str | None) -> tuple[list[str], int]:
    """Find the column names, and the first row of `head` that is an image. Without a header, the names are 1, 2..."""
    counts = [count_numbers(row) for row in head]
    if not any(counts):
        raise InputError(f"{path}: expected rows of numbers, with one column per pixel; found none.")
    first = next(i for i, count in enumerate(counts) if 2 * count > max(counts))
    wanted = _LABELS if label is None else () if NUMBER.fullmatch(label) else (_plain(label),)

    def likeness(i: int) -> tuple[bool, int]:
        cells = [_plain(cell) for cell in head[i] if cell.strip()]
        return any(name in cells for name in wanted), len(cells)

    # A title above the table fills few cells; a header fills about as many as an image does.
    headers = [i for i in range(first) if 2 * likeness(i)[1] > max(counts)]
    if likeness(first)[0] or (not headers and _counts_up(head[first])):
        headers.append(first)
    header = max(headers, key=likeness, default=None)
    names = [cell.strip() for cell in head[first if header is None else header]]
    if names[0] == "#" and any(names[1:]) and len(names) > len(head[-1]):  # as numpy.savetxt writes
        del names[0]
    while not names[-1]:
        names.pop()
    if header is None:
        used = {i for row in head[first:] for i, cell in enumerate(row) if cell.strip()}
        return [str(i + 1) if i in used else "" for i in range(len(names))], first
    return names, header + 1


def label_column(path: Path, names: list[str], request: Request) -> int | None:
    """Find the position of the label column, if there is one."""
    wanted = _LABELS if request.label is None else (_plain(request.label),)
    found = [i for i, name in enumerate(names) if _plain(name) in wanted]
    # A file to predict may lack the model's label column. A number would then name a pixel, so the row must have room.
    usual = _plain(request.usual_label or "")
    has_room = sum(map(bool, names)) > math.prod(request.shape or ())
    if usual and request.label is None and (has_room or not NUMBER.fullmatch(usual)):
        found = found or [i for i, name in enumerate(names) if _plain(name) == usual]
    if len(found) > 1:
        first, second = (f"column {i + 1} ({names[i]!r})" for i in found[:2])
        raise InputError(f"{path}: both {first} and {second} could hold the labels. Remove one, or pass `label`.")
    if not found and (request.labelled or request.label is not None):
        called = "label, class or target" if request.label is None else repr(request.label)
        raise InputError(
            f"{path} has no column called {called}; its columns run from {brief(names[0])} to "
            f"{brief(names[-1])}. Pass `label` with the column's name, or its number if there is no header."
        )
    return found[0] if found else None


def pixel_columns(path: Path, names: list[str], label: int | None, rows: list[list[str]]) -> list[int]:
    """Find the pixel columns from their names and the first `rows`, and return their positions in reading order."""
    plain = {i: _plain(name) for i, name in enumerate(names) if i != label}
    plain = {i: name for i, name in plain.items() if name not in _LABELS and not _NOT_PIXELS.fullmatch(name)}
    numbers = {i: [float(n) for n in _DIGITS.findall(name)] for i, name in plain.items()}
    # Beside pixel0, pixel1... any other column is a note. Otherwise a column without numbers is one.
    pixels = [i for i in plain if numbers[i]]
    if 2 * len(pixels) <= len(plain):
        pixels = [i for i in plain if numbers[i] or any(count_numbers(row[i : i + 1]) for row in rows)]
    if not pixels:
        raise InputError(f"{path}: expected a column for each pixel; got only {brief(names)}.")
    # Sorting columns by name puts pixel10 before pixel2. But x0y0, x1y0... is in order already.
    one_pattern = len({_DIGITS.sub("0", plain[i]) for i in pixels}) == 1
    if one_pattern and pixels != sorted(pixels, key=lambda i: numbers[i][::-1]):
        pixels.sort(key=numbers.__getitem__)
    return pixels


def _plain(name: str) -> str:
    return name.strip().casefold().removeprefix("# ")  # numpy.savetxt starts its header with "# "


def _counts_up(row: list[str]) -> bool:
    """Whether the row's numbers are 0, 1, 2..., as pandas names columns, or 1, 2, 3..."""
    numbers = [cell.strip() for cell in row if NUMBER.fullmatch(cell)]
    return any(numbers == [str(n + start) for n in range(len(numbers))] for start in (0, 1))
