"""The fit that first corrected a job's counts stays with the job in the journal.

So buying more never changes an earlier result. That matters most where the result is the input of another photonic
layer, whose settings would move with it and be bought again.
"""

import json
from dataclasses import asdict

import numpy as np

from ..cloud.records import Job
from ..cloud.shortfall import Purchases
from ..counts.diagnosis import ChipFit
from ..counts.readings import Readings
from .chip_pass import ChipPass
from .error_bars import fit_of


def fitted_readings(chip_pass: ChipPass, purchases: Purchases) -> list[Readings]:
    """Divide a forward pass's counts by the fit that corrects them, and add those fits to the pass.

    New jobs get the fit to all the pass's counts of their calibration, the earlier jobs' included. If they add to every
    setting, there is no earlier result left to keep, and that fit serves all the jobs.
    """
    readings, groups = purchases.readings, dict[str, list[Job]]()
    for jobs in purchases.calibrations():
        whole, latest = readings(jobs), jobs[-1].fit or ""
        if new := [job.name for job in jobs if job.fit is None]:
            latest = json.dumps(asdict(fit_of(chip_pass, whole)), default=lambda array: array.tolist())
            purchases.journal.keep_fit(new, latest)
        topped_up = len(readings([job for job in jobs if job.fit in (None, latest)]).counts) == len(whole.counts)
        for job in jobs:
            groups.setdefault(latest if topped_up else job.fit or latest, []).append(job)
    for figures in map(json.loads, groups):
        outputs = np.array(figures["output_efficiencies"])
        arrays = {"output_efficiencies": outputs, "deviations": np.reshape(figures["deviations"], (-1, len(outputs)))}
        chip_pass.fits.append(ChipFit(**figures | arrays))
    return [readings(jobs) for jobs in groups.values()]
