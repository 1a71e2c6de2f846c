"""Keeps export.json, whose digests say which files of a folder an export wrote, and that they are unchanged."""

import hashlib
import json
from pathlib import Path
from typing import Any

from .._support.files import check_output, write_files
from .contents import json_bytes

FORMAT_VERSION = 4
MANIFEST, SETTINGS, IMAGES, MODEL = "export.json", "settings.npz", "images.npz", "exported.safetensors"
_FORMAT = "qcnn_photonic export"


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """Return the content of the folder's export.json, or None if it has none of ours."""
    try:
        about = json.loads((folder / MANIFEST).read_bytes())
        ours = about["format"] == _FORMAT and isinstance(about["format_version"], int)
        return about if ours and isinstance(about["files"], dict) else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def is_unchanged(path: Path, about: dict[str, Any]) -> bool:
    """Whether the export that `about` describes wrote this file, and nobody has edited it since."""
    if path.name not in about["files"] or not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == about["files"][path.name]


def write_folder(folder: Path, files: dict[str, bytes], facts: dict[str, Any], force: bool) -> dict[str, Any]:
    """Write the files and their manifest in place of an earlier export's, and return the manifest's content."""
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    about = {"format": _FORMAT, "format_version": FORMAT_VERSION, **facts, "files": digests}
    files, ours = files | {MANIFEST: json_bytes(about)}, set()
    if previous := read_manifest(folder):
        ours = {MANIFEST, *(path.name for path in folder.iterdir() if is_unchanged(path, previous))}
    for name in files:
        check_output(folder / name, replace=force or name in ours)
    write_files({folder / name: data for name, data in files.items()})
    for name in ours - set(files):
        (folder / name).unlink()
    return about
