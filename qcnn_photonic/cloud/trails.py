"""Goes when backends/cloud.py calls `Journal.retrace`."""

import numpy as np

from .journal import Journal

Trail = int


def follow(journal: Journal, last: Trail | None, run: str, step: int, values: np.ndarray) -> tuple[Trail, np.ndarray]:
    return step, journal.retrace(run, step, values)
