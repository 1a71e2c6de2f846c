"""Writing files so that a crash or a full disk leaves the previous content whole."""

import csv
import io
import os
import tempfile
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..errors import InputError, argument


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Put every file on disk under a temporary name, and only then move them into place, in order."""
    staged = {Path(os.path.realpath(path)): data for path, data in contents.items()}
    drafts = {path: path.with_name(f".{uuid.uuid4().hex}.tmp") for path in staged}
    try:
        for path, data in staged.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafts[path].open("xb") as draft:
                draft.write(data)
                draft.flush()
                os.fsync(draft.fileno())
            if path.exists():
                drafts[path].chmod(path.stat().st_mode)
        for path, temporary in drafts.items():
            temporary.replace(path)
    finally:
        for temporary in drafts.values():
            temporary.unlink(missing_ok=True)


def check_output(path: Path, *, replace: bool) -> None:
    """Fail before the work, and before any purchase, if `path` could not be written afterwards."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; expected the name of a file to write.")
    if path.exists() and not replace:
        raise InputError(
            f"{path} already exists. Choose another name, or pass {argument('force', True)} to replace it."
        )
    folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(bytes(4096))
    except OSError as error:
        raise InputError(f"{path} cannot be written in {folder}: {error.strerror}. Choose another place.") from None


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Encode a CSV table in which no text cell can run as a spreadsheet formula."""
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in (header, *rows))
    return text.getvalue().encode(errors="backslashreplace")


def _inert(cell: object) -> object:
    if not isinstance(cell, str) or cell.removeprefix("-").isdecimal():
        return cell
    risky = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
