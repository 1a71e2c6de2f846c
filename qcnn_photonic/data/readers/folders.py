"""A tree of image files, whose folders name the classes and perhaps the training and test parts."""

import os
import re
from collections import defaultdict
from pathlib import Path

from ...errors import InputError
from ..assemble import Request, check_same_size, join
from ..dataset import Dataset
from ..labels import label_text, listed, natural_key
from ..pixels import check_room
from .names import PART, part_in
from .pictures import is_picture, read_picture

Route = tuple[str, ...]
"""The names of the folders between the source and one image."""

_STRAY_FOLDERS = ("__MACOSX", "@eaDir")


def pictures_in(folder: Path) -> list[Path]:
    """List the image files at any depth in natural order, leaving out hidden files and system folders."""

    def fail(error: OSError) -> None:
        raise InputError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error

    found = []
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        here = Path(parent)
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and name not in _STRAY_FOLDERS
            and not any((here / name).samefile(above) for above in (here, *here.parents))  # a link loop
        ]
        found += [here / name for name in files if not name.startswith(".") and is_picture(here / name)]
    return sorted(found, key=lambda path: natural_key(str(path)))


def read_picture_folder(folder: Path, paths: list[Path], request: Request) -> Dataset:
    """Read the `paths` under `folder`, where the folders between them name the part and the class."""
    if request.labelled:  # An image beside the class folders is a preview or an icon.
        paths = [path for path in paths if path.parent != folder] or paths
    routes = [path.parts[len(folder.parts) : -1] for path in paths]
    try:
        parts, labels = _parts_and_labels(folder, routes)
    except InputError:
        if request.labelled:
            raise
        parts, labels = [None] * len(paths), [""] * len(paths)
    if request.labelled and "" in labels:
        raise InputError(f"{paths[labels.index('')]} has no label. Put the images in one folder for each class.")

    pieces = [read_picture(paths[0], request, labels[0])]
    check_room(folder, len(paths), pieces[0].size, request.channels)
    for path, label in zip(paths[1:], labels[1:], strict=True):
        pieces.append(read_picture(path, request, label))
        check_same_size(pieces[0], pieces[-1])
    return join(pieces, parts)


def _parts_and_labels(folder: Path, routes: list[Route]) -> tuple[list[str | None], list[str]]:
    """Read each image's part and class from part/class, class/part or class alone. Deeper folders are ignored."""
    while all(len(route) > 1 and route[0] == routes[0][0] for route in routes):  # an archive's wrapper
        routes = [route[1:] for route in routes]
    parts: list[str | None] = [None] * len(routes)
    if _starts_with_parts(folder, set(routes)):
        parts = [part_in(route[0]) if route else None for route in routes]
        # Unpacking an archive for each part gives training_set/training_set/cats.
        unwrapped = {route[:1] for route in routes if route[1:2] != route[:1] or len(route) < 3}
        routes = [route[1:] if route[:1] in unwrapped else route[2:] for route in routes]
    elif all(len(route) > 1 for route in routes) and _are_parts({route[1] for route in routes}):
        parts = [part_in(route[1]) for route in routes]
        routes = [route[:1] + route[2:] for route in routes]
    _check_siblings(folder, set(routes))
    return parts, [route[0] if route else "" for route in routes]


def _are_parts(names: set[str]) -> bool:
    """Whether these names split a data set. "positive_test" and "negative_test" do not."""
    parts = set(map(part_in, names))
    return len(parts) > 1 and None not in parts


def _starts_with_parts(folder: Path, routes: set[Route]) -> bool:
    tops = {route[0] for route in routes if route}
    if _are_parts(tops):
        return True
    # Beside "car" and "bus", a folder "train" that holds only images is a class.
    nested = {route[0] for route in routes if route[1:] and part_in(route[0])}
    others = sorted(top for top in tops if not part_in(top))
    if others and (_are_parts(nested) or any(PART.fullmatch(top.casefold()) for top in nested)):
        raise InputError(
            f"{folder} has {others[0]!r} beside its train or test folder, so it is unclear which folders "
            "are classes. Move it, or give the folder that holds the classes."
        )
    return False


def _check_siblings(folder: Path, routes: set[Route]) -> None:
    """Refuse would-be classes that hold the same folders, since those are likelier to be the classes."""
    inside: dict[str, set[str]] = defaultdict(set)
    for route in routes:
        below = [name for name in route[1:] if name != route[0]]
        if below:
            inside[route[0]].add(label_text(below[0]))
    stems = {top: set(map(_stem, names)) for top, names in inside.items()}
    for first, names in sorted(inside.items()):
        for second in sorted(inside) if len(names) > 1 else ():
            shared = sorted((name for name in names if _stem(name) in stems[second]), key=natural_key)
            if first != second and len(shared) >= (1 if part_in(first) else 2):
                raise InputError(
                    f"In {folder}, {first!r} and {second!r} both hold {listed(shared)} or the like, so it is unclear "
                    "which folders are the classes, and which images are for testing. Rename the outer ones to "
                    "train and test, give one of them alone, or put each class's images directly in its folder."
                )


def _stem(name: str) -> str:
    """Drop what varies between two names for one class: "Cats", "cat_images" and "01-cat" all give "cat"."""
    words = re.sub(r"^\d+[\W_]+|[\W_]+|images|photos|pics", "", name.casefold())
    return re.sub(r"(ies|ves|e?s|[efy])$", "", words) or name
