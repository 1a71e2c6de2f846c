"""Class names: one spelling and one order for each, whatever file they came from."""

import re
import unicodedata

# Leading zeros are left out on purpose: "007" is a name, not the number 7.
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,14})(\.[0-9]*)?([eE][+-][0-9]{1,2})?")


def label_text(value: object) -> str:
    """Spell a label as text, so that 3, 3.0 and " 3" are all "3". A missing label is ""."""
    if value != value:  # NaN
        return ""
    text = value.decode() if isinstance(value, bytes) else str(value)
    text = unicodedata.normalize("NFC", text).strip()  # macOS decomposes the accents in folder names
    if _NUMBER.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def natural_key(name: str) -> tuple[object, ...]:
    """Sort numbers by value and before words, and "cell2" before "cell10"."""
    if _NUMBER.fullmatch(name):
        return (0, float(name), name)
    pieces = re.split(r"([0-9]+)", name.casefold())
    return (1, [float(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name)
