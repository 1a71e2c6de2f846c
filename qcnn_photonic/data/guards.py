"""What every reader does about files that are too large or damaged."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._support import limits
from ..errors import InputError


def check_bytes(what: object, count: int, advice: str = "Use fewer or smaller images.") -> None:
    """Refuse `what` if it would take `count` bytes and that is past the limit."""
    if count > limits.FILE_BYTES:
        raise InputError(f"{what} would take {count:,} bytes; the limit is {limits.FILE_BYTES:,}. {advice}")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Check the size of `path`, and report any failure to read it as an InputError."""
    try:
        check_bytes(path, path.stat().st_size)
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f'{path} holds text that is not UTF-8. Save it as UTF-8, such as "CSV UTF-8".') from error
    except MemoryError as error:
        raise InputError(f"Cannot read {path} as {kind}: it claims more memory than there is.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path} as {kind}: {error.strerror or error}.") from error
    except Exception as error:  # Decoders raise a dozen unrelated types for a damaged file.
        problem = f"{str(error).rstrip('.')}. Save or download it again."
        if re.search("Object arrays|Python objects", problem):  # numpy would advise allowing pickles.
            problem = "it holds Python objects, which could run code. Save images as floats and labels as str."
        raise InputError(f"Cannot read {path} as {kind}: {problem}") from error
