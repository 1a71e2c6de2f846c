"""Every error that the package raises on purpose. The command line prints these without a traceback."""

import reprlib
from numbers import Integral


class QCNNError(Exception):
    """The root of the package's errors."""


class InputError(QCNNError, ValueError):
    """An argument, an image or a file's content is not what was expected."""


class InputTypeError(InputError, TypeError):
    """An argument has the wrong type."""


class HardwareError(InputError):
    """The hardware cannot run what was asked of it."""


class SamplingError(InputError):
    """There are too few samples for an estimate."""


class GradientError(QCNNError, RuntimeError):
    """The back end cannot give the gradient that was asked of it."""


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


def whole_number(name: str, value: object, least: int, most: int) -> int:
    """Return `value` as a plain int, or say why it is not one from `least` to `most`."""
    expected = f"{name} must be a whole number from {least:,} to {most:,}; got {brief(value)}."
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputTypeError(expected)
    if not least <= int(value) <= most:
        raise InputError(expected)
    return int(value)
