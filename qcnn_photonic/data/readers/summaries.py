"""The rows that a spreadsheet adds to sum up the others, and that would pass for images."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ...errors import InputError

_SUMMARY = re.compile(
    r"((.+ )?totals?|sub-?totals?|sums?|average|avg|mean|median|min(imum)?|max(imum)?|count|std(ev)?) ?:?", re.I
)


def summary_word(cells: Iterable[str]) -> str:
    """The first cell that reads like "Total" or "Average", or ""."""
    return next((cell.strip() for cell in cells if _SUMMARY.fullmatch(cell.strip())), "")


def image_rows(pixels: np.ndarray, labels: Sequence[str], words: Sequence[str], origins: Sequence[str]) -> slice:
    """Select the rows of an (N, pixels) table that are images, given each row's `summary_word`.

    A first or last row that is called a total and is one is left out. A row with only one of those signs is
    refused, unless it belongs to a class that has other images.
    """
    ends = [row for row in (len(pixels) - 1, 0) if len(pixels) > 2 and _is_sum_of_the_rest(pixels, row)]
    rows = next((slice(row) if row else slice(1, None) for row in ends if words[row]), slice(None))
    sizes = Counter(labels)
    for row in range(len(pixels))[rows]:
        alone = not labels[row] or sizes[labels[row]] == 1 or words[row].casefold().startswith("sub")
        if alone and words[row]:
            raise InputError(
                f"{origins[row]} is called {words[row]!r}, so it seems to sum up other rows. "
                "Remove it, or rename it if it is an image."
            )
        if alone and row in ends and len(pixels) > 3:
            raise InputError(f"{origins[row]} is the sum of all the other rows, so it seems to be no image. Remove it.")
    return rows


def _is_sum_of_the_rest(pixels: np.ndarray, row: int) -> bool:
    """Whether a row is the sum of all the others, to within the rounding that a spreadsheet shows."""
    with np.errstate(all="ignore"):
        return bool(np.abs(pixels.sum(axis=0) - 2 * pixels[row]).max() < 0.02 * np.abs(pixels[row]).max())
