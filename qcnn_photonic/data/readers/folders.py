"""A tree of image files, whose classes and parts are given by a table or by its folders."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from ...errors import InputError, brief, listed
from ..assemble import Ledger, Request, join
from ..dataset import Dataset
from ..labels import label_text, natural_key
from .delimited import count_numbers
from .names import are_parts, names_labels, part_in
from .pictures import is_picture, read_picture
from .tables import TABLE_ENDINGS, Table, plain

_Entries = dict[Path, tuple[str, str | None]]  # The label and the part of each image file.

_IMAGES = re.compile("(image|img|file|path|photo|picture)s?[ _-]?(id|name)?$")
_MASK = "(masks?|seg|segmentations?|gt|anno|annotations?|labels?)"
_HIDDEN = re.compile(r"\..*|__MACOSX|@eaDir")
_IMAGE_WORDS = re.compile("(?<![^/])(image|img)s?(/|[ _-](?=[^/]*$))|[ _-](image|img|sat)$")
_MASK_FOLDER = rf"(?<![^/])({_MASK}|[^/]*[ _-]masks)/|[ _-]gt(?=/)"
_MASK_WORDS = re.compile(
    rf"{_MASK_FOLDER}|(?<![^/])mask[ _-](?=[^/]*$)|(\.[a-z]+)?([ _.-]|(?<=\d)){_MASK}([ _-]?\d+)?$"
)


def files_in(folder: Path, ledger: Ledger) -> list[Path]:
    """List the files at any depth in natural order, but for hidden ones."""
    found, errors = [], list[OSError]()
    for parent, folders, files in os.walk(folder, onerror=errors.append, followlinks=True):
        here = Path(parent)
        hidden = set(filter(_HIDDEN.fullmatch, folders + files))
        loops = {name for name in folders if any((here / name).samefile(above) for above in (here, *here.parents))}
        ledger.enter("hidden files", (here / name for name in sorted(hidden)))
        ledger.enter("links to an outer folder", (here / name for name in sorted(loops)))
        folders[:] = sorted(set(folders) - hidden - loops)
        found += [here / name for name in files if name not in hidden]
    ledger.enter("unreadable folders", (error.filename for error in errors))
    ledger.enter("other files", found := sorted(found, key=lambda path: natural_key(str(path))))
    return found


def read_listed_pictures(table: Table) -> Dataset | None:
    """Read the images under a table's folder that it names. The answer is None for a table that names none."""
    folder, request, inputs = table.path.parent, table.request, table.inputs
    if request.columns or not any(is_clear or not inputs for is_clear in _name_columns(table).values()):
        return None
    # The folder is not the source, so its other files are not reported.
    paths = _images(folder, files_in(folder, Ledger()), Ledger())
    if not (entries := _listed_entries(folder, paths, [table], strict=not inputs)):
        return None
    request.ledger.enter("images without a label", paths)
    return _read(table.path, entries, request, request.label)


def read_picture_folder(folder: Path, files: list[Path], request: Request) -> Dataset:
    """Read the images among a folder's `files`. Where labels are optional, they are given for all images or none."""
    paths = _images(folder, files, request.ledger)
    texts = [file for file in files if file.suffix.lower() in TABLE_ENDINGS and file.is_file()]
    tables = [file for file in texts if file.suffix.lower() != ".txt" or names_labels(file.stem)]
    try:
        from_tables = _listed_entries(folder, paths, [Table(file, request) for file in tables], strict=True)
        entries = from_tables or _folder_entries(folder, paths)
    except InputError:
        if request.labelled or request.label is not None:
            raise
        entries = from_tables = {}
    if not request.labelled and len(entries) < len(paths):
        request.ledger.enter("other files", tables)
        entries = dict.fromkeys(paths, ("", None))
    return _read(folder, entries, request, request.label if from_tables else None)


def _images(folder: Path, files: list[Path], ledger: Ledger) -> list[Path]:
    """Pick the image files but for masks, such as 1_mask.png or masks/1.png beside 1.png or images/1.png."""
    stems = {file: file.relative_to(folder).with_suffix("").as_posix() for file in files if is_picture(file.name)}
    places = {file: _IMAGE_WORDS.sub("", stem.casefold()) for file, stem in stems.items()}
    masked = {file: _IMAGE_WORDS.sub("", _MASK_WORDS.sub("", place)) for file, place in places.items()}
    present = set(places.values())
    images = [file for file in places if masked[file] == places[file] or masked[file] not in present]
    ledger.enter("masks", places)
    ledger.enter("images without a label", images)
    return images


def _read(source: Path, entries: _Entries, request: Request, label_column: str | None) -> Dataset:
    pieces = (read_picture(path, request, label) for path, (label, _) in entries.items())
    return replace(join(source, pieces, [part for _, part in entries.values()]), label_column=label_column)


def _folder_entries(folder: Path, paths: list[Path]) -> _Entries:
    """Read each image's class and part from part/class, class/part or class alone. Deeper folders are the class's."""
    paths = [path for path in paths if path.parent != folder] or paths  # An image beside the classes is a preview.
    routes = [path.parts[len(folder.parts) : -1] for path in paths]
    # Unpacking an archive gives one outer folder, or one for each part, as in training_set/training_set/cats.
    while all(len(route) > 1 and route[0] == routes[0][0] for route in routes):
        routes = [route[1:] for route in routes]
    routes = [route[1:] if route[2:] and route[0] == route[1] else route for route in routes]
    parts: list[str | None] = [None] * len(routes)
    for depth in (0, 1):
        if not any(parts) and are_parts(names := ["".join(route[depth : depth + 1]) for route in routes]):
            parts, routes = list(map(part_in, names)), [route[:depth] + route[depth + 1 :] for route in routes]
    if () in routes:
        raise InputError(
            f"{paths[routes.index(())]} has no label. Put the images in one folder for each class, "
            "or beside a CSV file with the columns image and label."
        )
    _check_classes(folder, set(routes))
    return {path: (route[0], part) for path, route, part in zip(paths, routes, parts, strict=True)}


def _check_classes(folder: Path, routes: set[tuple[str, ...]]) -> None:
    """Refuse would-be classes that hold other classes, or the same folders, since those are likelier to be classes."""
    loose = {name: name.casefold().removesuffix("s") for route in routes for name in route}
    inside: dict[str, set[str]] = {route[0]: set() for route in sorted(routes)}
    for outer, *inner in routes:
        inside[outer] |= {loose[name] for name in inner} - {loose[outer], "image"}
    for outer, held in inside.items():
        for other in (name for name in inside if name != outer) if held else ():
            is_part = part_in(outer) and not part_in(other) and len(held) > 1
            if is_part or loose[other] in held or len(held & inside[other]) > 1:
                raise InputError(
                    f"{folder} has {other!r} beside {outer!r}, which holds {listed(sorted(held))}, so it is "
                    "unclear which folders are the classes. Move one of them away, give the folder that holds the "
                    "classes, or call the outer folders train and test."
                )


def _name_columns(table: Table) -> dict[int, bool]:
    """Find the columns that may name image files, and say of each whether its header or its endings make that clear."""
    names = {} if table.holds_pixels else {i: plain(n) for i, n in enumerate(table.names) if i != table.label}
    clear = {i: any(map(is_picture, table.sample[i])) or bool(_IMAGES.search(names[i])) for i in names}
    ids = [i for i in names if clear[i] or names[i].endswith(("id", "name")) or not count_numbers(table.sample[i])]
    return {i: clear[i] for i in ids if not re.search(rf"(\b|_){_MASK}(\b|_)", names[i])}


def _listed_entries(folder: Path, paths: list[Path], tables: list[Table], strict: bool) -> _Entries:
    """Read those `tables` that name some of the image files under `folder`.

    A name is only looked up among these `paths`, with or without its ending, so it cannot lead anywhere else.
    If `strict`, a table of labels and image names is also read, and so refused, where none of its images is found.
    """
    by_name: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for path in paths if tables else ():
        for whole in (_steps(str(path.absolute().with_name(name))) for name in (path.name, path.stem)):
            for start in range(len(whole)):
                by_name[whole[start:]].append(path)
    columns: dict[Table, int] = {}
    for table in tables:
        ranks = {i: (len({*map(_steps, table.sample[i])} & by_name.keys()), c) for i, c in _name_columns(table).items()}
        if any(found or (clear and strict and table.label is not None) for found, clear in ranks.values()):
            columns[table], *rivals = (i for i in ranks if ranks[i] == max(ranks.values()))
            stems = {i: [PureWindowsPath(name).stem for name in table.sample[i]] for i in (columns[table], *rivals)}
            if any(stems[i] != stems[columns[table]] for i in rivals):
                both = listed([table.names[i] for i in stems])
                raise InputError(f"{table.path}: the columns {both} could each name the images. Call only one image.")
    tables = [table for table in columns if table.label is not None] or list(columns)
    names = [str(table.path.relative_to(folder)) for table in tables]
    if len(tables) > 1 and not are_parts(names):
        raise InputError(f"Both {tables[0].path} and {tables[1].path} name images. Give one of them as the source.")
    entries: _Entries = {}
    for table, table_part in zip(tables, map(part_in, names), strict=True):
        rows = list(table.rows([columns[table]]))
        for (origin, (name,)), label, part in zip(rows, *table.labels(), strict=True):
            part = part or table_part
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
    unpadded = re.sub(r"(?<![^/\\])0+(?=\d+$)", "", label_text(name))  # A spreadsheet turns 0001 into 1.
    return PureWindowsPath(unpadded.casefold()).parts  # Windows takes both kinds of slash.


def _one_file(folder: Path, found: list[Path], what: str, label: str, part: str | None) -> Path:
    """Pick the file that a row means. Where folders number their files alike, its label and part say which."""
    found = [path for path in found if label in path.parts] or found
    found = [path for path in found if part and part in map(part_in, path.parts)] or found
    if len(found) != 1 or not found[0].resolve().is_relative_to(folder.resolve()):
        problem = f"could be {found[0]} or {found[1]}" if found[1:] else f"is no image inside {folder}"
        raise InputError(f"{what} {problem}. Give the image's path within that folder, or remove the row.")
    return found[0]
