"""The rows that a spreadsheet adds to sum up the others, and that would pass for images."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...errors import InputError

_SUMMARY = re.compile(
    r"((.+ )?totals?|sub-?totals?|sums?|average|avg|mean|median|min(imum)?|max(imum)?|count|std(ev)?) ?:?", re.I
)
_SAMPLE = 1000


def summary_word(cells: Iterable[str]) -> str:
    """The first cell that reads like "Total" or "Average", or ""."""
    return next((cell.strip() for cell in cells if _SUMMARY.fullmatch(cell.strip())), "")


def image_rows(pixels: np.ndarray, labels: Sequence[str], words: Sequence[str], origins: Sequence[str]) -> list[int]:
    """Select the rows of an (N, pixels) table that are images, given each row's `summary_word`.

    A row is left out if its numbers sum up the others and its name sets it apart, as a label that no other row has
    does in any language. A row with only one of those signs is refused.
    """
    sizes = Counter(labels)
    alone = [row for row, label in enumerate(labels) if label and sizes[label] == 1]
    summaries = {
        *_summaries(pixels, [0], pixels[1:], (np.sum, np.mean)),
        *_summaries(pixels, [len(pixels) - 1], pixels[:-1], (np.sum, np.mean)),
    }
    if alone:  # One such row could be a real image that is the brightest in every pixel.
        statistics = (np.sum, np.mean, np.median, np.std, *((np.min, np.max) if len(alone) > 1 else ()))
        summaries |= {*_summaries(pixels, alone, np.delete(pixels, alone, axis=0), statistics)}
    for row, (label, word) in enumerate(zip(labels, words, strict=True)):
        if row in summaries and not (word or sizes[label] == 1):
            raise InputError(f"{origins[row]} is the sum or mean of the other rows, so it seems no image. Remove it.")
        if row not in summaries and word and (not label or sizes[label] == 1 or word.casefold().startswith("sub")):
            raise InputError(
                f"{origins[row]} is called {word!r}, so it seems to sum up other rows. "
                "Remove it, or rename it if it is an image."
            )
    return [row for row in range(len(pixels)) if row not in summaries]


@np.errstate(all="ignore")
def _summaries(pixels: np.ndarray, rows: list[int], others: np.ndarray, statistics: Sequence[Any]) -> Iterator[int]:
    """Yield the `rows` that are ten times as close to a statistic of the `others` as any of those is."""
    for statistic in statistics if len(others) > 1 else ():
        values = statistic(others, axis=0)
        tolerance = np.abs(others[:_SAMPLE] - values).max(axis=1).min() / 10
        yield from (row for row in rows if np.abs(pixels[row] - values).max() < tolerance)
