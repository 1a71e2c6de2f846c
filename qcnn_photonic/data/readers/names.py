"""What the name of an array, a file or a folder says: images or labels, and of which part."""

import re
from collections.abc import Collection

from ...errors import InputError
from ..labels import listed

PART = re.compile(r"(?P<train>train(ing)?)|(?P<test>test(ing)?|t10k)|(?P<val>val(id(ation)?)?)")
_IMAGES = ("images", "image", "imgs", "x", "data", "features", "inputs")  # best first
_LABELS = ("y", "labels", "label", "targets", "target", "class")
_PARTNERS = {"x": "y", "images": "labels", "data": "target"}


def _part_named(word: str) -> str | None:
    """Which of "train", "val" and "test" a word means, if any."""
    match = PART.fullmatch(word.casefold())
    return match.lastgroup if match else None


def part_in(folder: str) -> str | None:
    """The one part that a name such as "Train", "test_set" or "valImages" mentions. "contest" mentions none."""
    words = re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder).casefold())
    parts = {_part_named(re.sub(r"(data)?(sets?)?$|images$", "", word)) for word in words} - {None}
    return parts.pop() if len(parts) == 1 else None


def _words(name: str) -> list[str]:
    spaced = PART.sub(r" \g<0> ", re.sub(r"idx\d", "", name.casefold()))
    return re.findall(r"[^\W_]+", spaced)


def _subject(name: str) -> list[str]:
    """The words of a name that do not mean images or labels. x_train.npy and train_labels.npy have the same."""
    return sorted(word for word in _words(name) if word not in _IMAGES + _LABELS)


def names_labels(name: str) -> bool:
    """Whether an array of this name holds labels."""
    return any(word in _LABELS for word in _words(name))


def labels_for(where: object, images: str, names: Collection[str]) -> str | None:
    """The one of `names` that holds the labels of `images`, if there is one."""
    found = sorted(n for n in names if n != images and names_labels(n) and _subject(n) == _subject(images))
    partners = {_PARTNERS.get(word) for word in _words(images)}
    found = [name for name in found if not partners.isdisjoint(_words(name))] or found
    if len(found) > 1:
        raise InputError(f"{where}: both {found[0]} and {found[1]} could be the labels. Keep only one.")
    return found[0] if found else None


def image_arrays(where: object, names: Collection[str]) -> dict[str | None, str]:
    """Find the name of each part's array of images. The key None stands for a set that is not split."""
    found: dict[str | None, str] = {}
    for word in _IMAGES:
        for name in sorted(names, key=lambda name: (len(name), name)):
            if word not in _words(name) or names_labels(name):
                continue
            part = next(filter(None, map(_part_named, _words(name))), None)
            first = found.setdefault(part, name)
            # Extras such as image_ids have no labels; a copy such as x.gz adds only a suffix.
            rival = _subject(name) not in (_subject(first), sorted([*_subject(first), "gz"]))
            if rival and labels_for(where, name, names):
                raise InputError(f"{where}: both {first} and {name} could be the images. Keep only one.")
    if not found:
        raise InputError(
            f"{where}: expected arrays named like x and y, images and labels, or x_train, y_train, "
            f"x_test and y_test; got {listed(sorted(names))}. Rename them."
        )
    return {part: found[part] for part in ("train", "val", "test") if part in found} or found
