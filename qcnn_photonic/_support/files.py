"""Writing files so that a crash or a full disk leaves the previous content whole."""

import csv
import io
import os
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


def refuse_overwrite(path: Path, *, allowed: bool) -> None:
    """Raise an error if `path` is a folder, or is a file that the caller is not `allowed` to replace."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; expected the name of a file to write.")
    if path.exists() and not allowed:
        raise InputError(
            f"{path} already exists. Choose another name, or pass {argument('force', True)} to replace it."
        )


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
