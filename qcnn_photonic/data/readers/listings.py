"""CSV files that name image files and give their labels."""

import re
from collections import defaultdict
from pathlib import Path, PureWindowsPath

from ...errors import InputError, brief
from ..labels import label_text
from .delimited import listed_numbers
from .names import are_parts, part_in
from .pictures import is_picture
from .tables import Table, plain

Entries = dict[Path, tuple[str, str | None]]
"""The label and the part of each image file."""

_NAMES_IMAGES = re.compile("image|img|file|path|photo|picture")
_NAMES_ANYTHING = re.compile(r"name$|(\b|_)id\b")


def name_columns(table: Table, ids: bool = True) -> list[int]:
    """Find the columns that may name image files, by their cells' endings or by their header."""
    return [
        i
        for i, (name, cells) in enumerate(zip(map(plain, table.names), table.sample, strict=False))
        if any(map(is_picture, cells)) or _NAMES_IMAGES.search(name) or (ids and _NAMES_ANYTHING.search(name))
        if i != table.label and not any(map(listed_numbers, cells))
    ]


def listed_entries(folder: Path, paths: list[Path], tables: list[Table], strict: bool) -> Entries:
    """Read those `tables` that name some of the image files under `folder`.

    A name is only looked up among these `paths`, with or without its ending, so it cannot lead anywhere else.
    If `strict`, a table of labels and image names is also read, and so refused, where none of its images is found.
    """
    by_name: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for path in paths if any(map(name_columns, tables)) else ():
        for whole in (_steps(str(path.absolute().with_name(name))) for name in (path.name, path.stem)):
            for start in range(len(whole)):
                by_name[whole[start:]].append(path)
    columns: dict[Table, int] = {}
    for table in tables:
        hits = {i: sum(_steps(cell) in by_name for cell in set(table.sample[i])) for i in name_columns(table)}
        has_endings = any(is_picture(cell) for i in hits for cell in table.sample[i])
        if any(hits.values()) or (strict and has_endings and table.label is not None):
            columns[table] = max(hits, key=hits.__getitem__)
    tables = [table for table in columns if table.label is not None] or list(columns)
    if len(tables) > 1 and not are_parts(table.path.stem for table in tables):
        raise InputError(f"Both {tables[0].path} and {tables[1].path} name images. Give one of them as the source.")
    entries: Entries = {}
    for table in tables:
        table.check_label(" If the folders are the classes, move this file away.")
        rows, others = dict(table.rows()), [i for i in range(len(table.names)) if i != columns[table]]
        labels, parts = table.labels_and_parts([{i: row[i] for i in others} for row in rows.values()])
        for (origin, row), label, part in zip(rows.items(), labels, parts, strict=True):
            name, part = row[columns[table]], part or part_in(table.path.stem)
            path = _one_file(folder, by_name.get(_steps(name), []), f"{origin}: {brief(name)}", label, part)
            if path not in entries:
                table.request.ledger.strike(origin, table.path)
            if entries.setdefault(path, (label, part)) != (label, part):
                raise InputError(f"{origin} gives {path} another label or part than an earlier row. Keep only one.")
    tops = {path: str(path.parent.relative_to(folder)) for path in entries}
    if are_parts(tops.values()) and len({part for _, part in entries.values()}) == 1:
        return {path: (label, part_in(tops[path])) for path, (label, _) in entries.items()}
    return entries


def _steps(name: str) -> tuple[str, ...]:
    return PureWindowsPath(label_text(name).casefold()).parts  # Windows takes both kinds of slash.


def _one_file(folder: Path, found: list[Path], what: str, label: str, part: str | None) -> Path:
    """Pick the file that a row means. Where folders number their files alike, its label and part say which."""
    found = [path for path in found if label in path.parts] or found
    found = [path for path in found if part and part in map(part_in, path.parts)] or found
    if len(found) != 1 or not found[0].resolve().is_relative_to(folder.resolve()):
        problem = f"could be {found[0]} or {found[1]}" if found[1:] else f"is no image inside {folder}"
        raise InputError(f"{what} {problem}. Give the image's path within that folder, or remove the row.")
    return found[0]
