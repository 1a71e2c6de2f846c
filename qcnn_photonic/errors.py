"""Every error that the package raises on purpose. The command line prints these without a traceback."""

import reprlib
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from numbers import Integral

as_flag: ContextVar[Callable[[str, object], str | None]] = ContextVar("as_flag", default=lambda name, value: None)
"""Spells an argument and its value as the running command's flag. It gives None where there is no such flag."""


class QCNNError(Exception):
    """The root of the package's errors."""


class InputError(QCNNError, ValueError):
    """An argument, an image or a file's content is not what was expected."""


class InputTypeError(InputError, TypeError):
    """An argument has the wrong type."""


class HardwareError(InputError):
    """The hardware cannot run what was asked of it. The first argument says why, and any others what would work."""

    def __str__(self) -> str:
        return " ".join(self.args)


class SamplingError(InputError):
    """There are too few samples for an estimate."""


class GradientError(QCNNError, RuntimeError):
    """The back end cannot give the gradient that was asked of it."""


def argument(name: str, value: object = None) -> str:
    """Name an argument in a message as its reader would type it: in Python, or as the running command's flag.

    >>> argument("samples"), argument("size", (8, 6)), argument("preset", "belenos")
    ('`samples`', '`size=(8, 6)`', '`preset="belenos"`')
    """
    assigned = "" if value is None else f'="{value}"' if isinstance(value, str) else f"={value}"
    return as_flag.get()(name, value) or f"`{name}{assigned}`"


def brief(value: object) -> str:
    """Return a repr of `value` that is short enough for a message."""
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print a number of thousands of digits.
        return "a huge number"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Write a count with its noun, in the singular or the plural.

    >>> counted(1, "job"), counted(1200, "job"), counted(2, "class", "classes")
    ('1 job', '1,200 jobs', '2 classes')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 12, spell: Callable[[str], str] = brief) -> str:
    """List the first few names for a message, and count the rest."""
    shown = ", ".join(map(spell, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def check_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a `value` that is none of the `choices`, and list them."""
    if value not in (names := list(choices)):
        raise InputError(f"{what} must be {', '.join(names[:-1])} or {names[-1]}; got {brief(value)}.")


def whole_number(name: str, value: object, least: int, most: int) -> int:
    """Return `value` as a plain int, or say why it is not one from `least` to `most`."""
    name = as_flag.get()(name, None) or name
    expected = f"{name} must be a whole number from {least:,} to {most:,}; got {brief(value)}."
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputTypeError(expected)
    if not least <= int(value) <= most:
        raise InputError(expected)
    return int(value)
