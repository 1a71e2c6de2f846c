"""Class names: one spelling and one order for each, whatever file they came from."""

import re
import unicodedata
from collections.abc import Iterable

from ..errors import InputError, listed

# Leading zeros are left out on purpose: "007" is a name, not the number 7.
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,14})(\.[0-9]*)?([eE][+-][0-9]{1,2})?")


def label_text(value: object) -> str:
    """Spell a label as text, so that 3, 3.0 and " 3" are all "3". A missing label is ""."""
    if value != value:  # NaN
        return ""
    text = value.decode() if isinstance(value, bytes) else str(value)
    text = text.encode(errors="backslashreplace").decode()  # a folder's name need not be valid UTF-8
    text = unicodedata.normalize("NFC", text).strip()  # macOS decomposes the accents in folder names
    number = unicodedata.normalize("NFKC", text)  # full-width digits
    if _NUMBER.fullmatch(number) and float(number).is_integer():
        return str(int(float(number)))
    return text


def check_trained_on(train: Iterable[str], other: Iterable[str], part: str) -> None:
    """Refuse another part's labels if some are not among the training part's."""
    trained = set(map(str, train))
    known, missing = (sorted(labels, key=natural_key) for labels in (trained, set(map(str, other)) - trained))
    if missing:
        raise InputError(
            f"There is no training image of {listed(missing)}, which the {part} part holds. The training part "
            f"holds {listed(known)}. Give each class the same name in both, or remove the classes that are not needed."
        )


def natural_key(name: str) -> tuple[object, ...]:
    """Sort numbers by value and before words, and "cell2" before "cell10"."""
    if _NUMBER.fullmatch(name):
        return (0, float(name), name)
    pieces = re.split(r"([0-9]+)", name.casefold())
    return (1, [float(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name)
