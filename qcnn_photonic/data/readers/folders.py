"""A tree of image files, whose classes and parts are given by a table or by its folders."""

import os
import re
from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from ..assemble import Request, check_same_size, join
from ..dataset import Dataset
from ..labels import listed, natural_key
from ..ledger import Ledger
from ..pixels import check_room
from .listings import Entries, listed_entries, name_columns
from .names import are_parts, part_in
from .pictures import is_picture, read_picture
from .rows import input_columns
from .tables import Table

_HIDDEN = re.compile(r"\..*|__MACOSX|@eaDir")
_MASK = re.compile(r"[ _.-](mask|seg|segmentation|gt)([ _-]?\d+)?$|^mask[ _-]", re.IGNORECASE)


def files_in(folder: Path, ledger: Ledger, strict: bool = True) -> list[Path]:
    """List the files at any depth in natural order, but for hidden ones. If `strict`, every folder must be readable."""

    def fail(error: OSError) -> None:
        raise InputError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error

    found = []
    for parent, folders, files in os.walk(folder, onerror=fail if strict else None, followlinks=True):
        here = Path(parent)
        hidden = set(filter(_HIDDEN.fullmatch, folders + files))
        loops = {name for name in folders if any((here / name).samefile(above) for above in (here, *here.parents))}
        ledger.enter("hidden files", (here / name for name in sorted(hidden)))
        ledger.enter("links to an outer folder", (here / name for name in sorted(loops)))
        folders[:] = sorted(set(folders) - hidden - loops)
        found += [here / name for name in files if name not in hidden]
    found.sort(key=lambda path: natural_key(str(path)))
    ledger.enter("other files", found)
    return found


def read_listed_pictures(path: Path, request: Request) -> Dataset | None:
    """Read the images under a table's folder that it names. The answer is None for a table that names none."""
    table = Table(path, request)
    inputs, are_pixels = input_columns(table) if request.columns is None else ([], True)
    if are_pixels or not name_columns(table, ids=not inputs):
        return None
    # The folder is not the source, so its other files are not reported.
    paths = _images(files_in(path.parent, Ledger(), strict=False), Ledger())
    if not (entries := listed_entries(path.parent, paths, [table], strict=not inputs)):
        return None
    request.ledger.enter("images without a label", paths)
    return _read(path, entries, request)


def read_picture_folder(folder: Path, files: list[Path], request: Request) -> Dataset:
    """Read the images among a folder's `files`. Where labels are optional, they are given for all images or none."""
    paths = _images(files, request.ledger)
    tables = [file for file in files if file.suffix.lower() in (".csv", ".tsv") and file.is_file()]
    try:
        entries = listed_entries(folder, paths, [Table(file, request) for file in tables], strict=True)
        entries = entries or _folder_entries(folder, paths)
    except InputError:
        if request.labelled or request.label is not None:
            raise
        entries = {}
    if not request.labelled and len(entries) < len(paths):
        request.ledger.enter("other files", tables)
        entries = dict.fromkeys(paths, ("", None))
    return _read(folder, entries, request)


def _images(files: list[Path], ledger: Ledger) -> list[Path]:
    """Pick the image files but for masks, such as 1_mask.png beside 1.png, or masks/1.png beside images/1.png."""
    stems = {file: (str(file.parent).casefold(), file.stem) for file in files if is_picture(file.name)}
    present, images = set(stems.values()), []
    for file, (folder, stem) in stems.items():
        masked = re.sub(r"\bmasks$", "images", folder), _MASK.sub("", stem)
        is_mask = masked != (folder, stem) and masked in present
        ledger.enter("masks" if is_mask else "images without a label", [file])
        if not is_mask:
            images.append(file)
    return images


def _read(source: Path, entries: Entries, request: Request) -> Dataset:
    pieces: list[Dataset] = []
    for path, (label, _) in entries.items():
        pieces.append(read_picture(path, request, label))
        check_room(source, len(entries), pieces[0].size, request.channels)
        check_same_size(pieces[0], pieces[-1])
    return replace(join(pieces, [part for _, part in entries.values()]), label_column=request.label)


def _folder_entries(folder: Path, paths: list[Path]) -> Entries:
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
    plain = {name: name.casefold().removesuffix("s") for route in routes for name in route}
    inside: dict[str, set[str]] = {route[0]: set() for route in sorted(routes)}
    for route in routes:
        inside[route[0]] |= {plain[route[-1]]} - {plain[route[0]]}
    for outer, held in inside.items():
        for other in (name for name in inside if name != outer) if held else ():
            is_part = part_in(outer) and not part_in(other) and len(held) > 1
            if is_part or plain[other] in held or len(held & inside[other]) > 1:
                raise InputError(
                    f"{folder} has {other!r} beside {outer!r}, which holds {listed(sorted(held))}, so it is "
                    "unclear which folders are the classes. Move one of them away, give the folder that holds the "
                    "classes, or call the outer folders train and test."
                )
