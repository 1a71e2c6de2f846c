"""What the name of an array, a file or a folder says: images or labels, and of which part."""

import functools
import re
from collections.abc import Collection, Iterable

from ...errors import InputError, listed

IDX_ENDING = r"(\.idx\d?|idx\d[-.]\w+|ubyte)(\.gz)?"
_PARTS = dict.fromkeys(("train", "training", "trainval"), "train") | dict.fromkeys(("test", "testing", "t10k"), "test")
_PARTS |= dict.fromkeys(("val", "valid", "validation"), "val")
_IMAGES = ("images", "image", "imgs", "x", "data", "features", "inputs")  # best first
_LABELS = ("y", "labels", "label", "targets", "target", "class")
_PARTNERS = {"x": "y", "images": "labels", "data": "target"}
_AFFIX = "|".join((*_IMAGES, *_LABELS, "public", "private", "(?:data)?sets?"))
_COMPOUND = re.compile(f"({_AFFIX})?({'|'.join(_PARTS)})(\\d*)({_AFFIX})?")


def _words(name: str) -> list[str]:
    """Split a name such as "x_train", "PublicTest" or "testset" into words. "contest" is one word."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(f"(?i){IDX_ENDING}$", "", name))
    matches = {word: _COMPOUND.fullmatch(word) for word in re.findall(r"[^\W_]+", spaced.casefold())}
    return [piece for word, match in matches.items() for piece in (match.groups() if match else [word]) if piece]


@functools.lru_cache
def part_in(name: str) -> str | None:
    """The one part of "train", "val" and "test" that a name mentions, if any."""
    parts = {_PARTS[word] for word in _words(name) if word in _PARTS}
    return parts.pop() if len(parts) == 1 else None


def are_parts(names: Iterable[str]) -> bool:
    """Whether these names split a data set. "positive_test" and "negative_test" do not."""
    parts = set(map(part_in, set(names)))
    return len(parts) > 1 and None not in parts


def _subject(name: str) -> set[str]:
    """The words of a name that do not mean images or labels. x_train.npy and train_labels.npy have the same."""
    return set(_words(name)).difference(_IMAGES, _LABELS)


def names_labels(name: str) -> bool:
    """Whether an array of this name holds labels."""
    return any(word in _LABELS for word in _words(name))


def labels_for(where: object, images: str, names: Collection[str]) -> str | None:
    """The one of `names` that holds the labels of `images`, if there is one. Of x and x.gz, either will do."""
    found = sorted(n for n in names if n != images and names_labels(n) and _subject(n) == _subject(images))
    partners = {_PARTNERS.get(word) for word in _words(images)}
    found = [name for name in found if not partners.isdisjoint(_words(name))] or found
    if rivals := [name for name in found if _words(name) != _words(found[0])]:
        raise InputError(f"{where}: both {found[0]} and {rivals[0]} could be the labels. Keep only one.")
    return found[0] if found else None


def image_arrays(where: object, names: Collection[str]) -> dict[str | None, str]:
    """Find the name of each part's array of images. A set that is not split is all "train"."""
    found: dict[str | None, str] = {}
    shortest_first = sorted((name for name in names if not names_labels(name)), key=lambda name: (len(name), name))
    for name in (name for word in _IMAGES for name in shortest_first if word in _words(name)):
        first = found.setdefault(part_in(name), name)
        if _subject(name) != _subject(first) and labels_for(where, name, names):  # Extras such as image_ids have none.
            raise InputError(f"{where}: both {first} and {name} could be the images. Keep only one.")
    if not found:
        raise InputError(f"{where}: expected arrays named like x, y or x_train; got {listed(sorted(names))}.")
    if None in found:  # x beside x_test is the training part, and beside x_train it is the whole again.
        found.setdefault("train", found.pop(None))
    return {part: found[part] for part in ("train", "val", "test") if part in found}
