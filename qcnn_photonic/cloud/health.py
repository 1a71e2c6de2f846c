"""Checks each job's counts for a broken chip, since a platform can publish normal figures and return noise."""

from collections.abc import Callable

import numpy as np

from ..chip.circuit import Circuit
from ..chip.hardware import Hardware
from ..counts.diagnosis import ChipFit, judge_job
from ..counts.readings import cells_of
from .journal import Journal
from .records import weighted_noise

_MOST_POOLED = 8
"""A job with too few counts to show a broken chip is judged together with at most this many like it."""


def check_new_jobs(
    journal: Journal, key_of: Callable[[int], str], draw: int, circuit: Circuit, hardware: Hardware
) -> bool:
    """Fit the mesh error of each job of `draw` that has unchecked counts. Return whether one of them is broken.

    The journal keeps each verdict. It does not keep circuits, so a job is checked by the first run that uses `circuit`.
    Each training step is a draw with a key of its own, which `key_of` gives, so small jobs are pooled across keys.
    """
    if not circuit.passive:  # Only a passive circuit has a closed form to compare its counts with.
        return False
    broken = False
    for name in [job.name for job in journal.with_counts([key_of(draw)]) if job.broken is None]:
        keys = [key_of(step) for step in range(max(draw - _MOST_POOLED, 0), draw + 1)]
        inconclusive = [job.name for job in journal.with_counts(keys) if job.broken is False and job.mesh_error is None]
        names, earlier = [name], inconclusive[-_MOST_POOLED:]
        while not (fit := _judge(journal, names, circuit, hardware)).conclusive and earlier:
            names.append(earlier.pop())
        for judged in names if fit.conclusive else [name]:
            journal.update(judged, mesh_error=fit.mesh_error if fit.conclusive else None, broken=fit.broken)
        broken |= fit.broken
    return broken


def _judge(journal: Journal, names: list[str], circuit: Circuit, hardware: Hardware) -> ChipFit:
    parts = [
        (journal.order(job.name).angles[each.rows], each.by_cell(cells_of(circuit)), each.noise, each.shots)
        for job, each in list(journal.results(names))
    ]
    angles, counts, figures, shots = map(np.concatenate, zip(*parts, strict=True))
    return judge_job(circuit, angles, counts, weighted_noise(figures, shots, hardware.noise.mesh_error), hardware.modes)
