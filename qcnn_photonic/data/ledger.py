"""The account of a source's files, arrays, rows and columns, by which none can be left out unsaid."""

import os
from collections.abc import Iterable
from pathlib import Path


class Ledger:
    """What a source holds that has not been read.

    Whatever lists a folder, an archive or a table enters all of it here. An image is struck off only when it turns up
    in the finished data set, so whatever a reader forgets is reported as left out.
    """

    def __init__(self) -> None:
        self._kinds: dict[str, str] = {}

    def enter(self, kind: str, names: Iterable[object]) -> None:
        """Enter things under what they are if nothing reads them, such as "masks". A later entry replaces the kind."""
        self._kinds |= dict.fromkeys(map(str, names), kind)

    def strike(self, *names: object) -> None:
        """Note that these were read."""
        for name in names:
            self._kinds.pop(str(name), None)

    def left_out(self, source: Path) -> dict[str, list[str]]:
        """List what remains by its kind, under names that do not repeat that of the source."""
        kinds: dict[str, list[str]] = {}
        for name, kind in self._kinds.items():
            kinds.setdefault(kind, []).append(name.removeprefix(f"{source}, ").removeprefix(f"{source}{os.sep}"))
        return kinds
