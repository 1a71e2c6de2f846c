"""How long a platform's settings really take, from the durations of the jobs that it has finished."""

from collections.abc import Sequence

import numpy as np

from ..chip.hardware import Hardware
from .records import Job

_JOBS_REMEMBERED = 20

_PRIOR_SECONDS = 10.0
"""The config weighs as much as a job of this many seconds, so one full job outweighs it."""

_CLOSE_ENOUGH = 0.05
"""A relative error of this size fits in each job's spare time, so a quote should not change for it."""


def learned(hardware: Hardware, jobs: Sequence[Job], job_seconds: float) -> Hardware:
    """Return `hardware` with the time per setting and the clock that fit the latest durations among `jobs`.

    A job's time is a·fixed + b·counting, where the config gives `fixed` for its settings and `counting` for its
    shots. a and b are fitted by least squares, and each stays at 1 unless the jobs tell otherwise.
    """
    jobs = [job for job in jobs if job.duration][-_JOBS_REMEMBERED:]
    # Under feed-forward the rate of shots depends on a circuit's spare photons, which the journal does not keep.
    if not jobs or (hardware.feed_forward and hardware.clock_mhz):
        return hardware
    rates = [hardware.model_copy(update={"noise": job.read_noise()}).shots_per_second for job in jobs]
    expected = np.array([(job.settings * hardware.seconds_per_setting, job.shots) for job in jobs], dtype=float)
    expected[:, 1] /= rates
    taken = np.array([job.duration or 0 for job in jobs]) - hardware.seconds_per_job
    # A whole second is allowed for, since durations are reported in those.
    if (abs(taken - expected.sum(1)) <= _CLOSE_ENOUGH * expected.sum(1) + 1).all():
        return hardware
    clock = hardware.clock_mhz
    if hardware.seconds_per_setting:
        prior = _PRIOR_SECONDS * np.eye(2)
        factors = np.linalg.lstsq(np.vstack([expected, prior]), np.append(taken, prior.diagonal()))[0]
        fixed, counting = factors.clip(0.1, 100).tolist()
        each, clock = hardware.seconds_per_setting * fixed, clock and clock / counting
    else:  # Nothing is known of this platform, so there is no figure to scale.
        each = max(0.0, float((taken - expected[:, 1]).sum()) / sum(job.settings for job in jobs))
    # One job that stalled must not lead to the belief that no setting fits a job, which no later job could correct.
    each = min(each, max(hardware.seconds_per_setting, job_seconds / 3))
    return hardware.model_copy(update={"seconds_per_setting": each, "clock_mhz": clock})
