"""Checks each job's counts for a broken chip, since a platform can publish normal figures and return noise."""

from ..chip.circuit import Circuit
from ..chip.hardware import Hardware
from ..counts.diagnosis import judge_job
from ..counts.readings import cells_of
from .journal import Journal
from .records import weighted_noise


def check_new_jobs(journal: Journal, key: str, circuit: Circuit, hardware: Hardware) -> bool:
    """Fit the mesh error of each job under `key` that has unchecked counts. Return whether one of them is broken.

    The journal keeps each verdict. It does not keep circuits, so a job is checked by the first run that uses `circuit`.
    """
    if not circuit.passive:  # Only a passive circuit has a closed form to compare its counts with.
        return False
    broken = False
    for job, results in list(journal.results(journal.unchecked(key))):
        angles = journal.order(job.name).angles[results.rows]
        noise = weighted_noise(results.noise, results.shots, hardware.noise.mesh_error)
        fit = judge_job(circuit, angles, results.by_cell(cells_of(circuit)), noise, hardware.modes)
        journal.record_check(job.name, fit.mesh_error, fit.broken)
        broken |= fit.broken
    return broken
