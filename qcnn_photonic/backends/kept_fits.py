"""The fit that first corrected a job's counts stays with the job in the journal.

So buying more never changes an earlier result. That matters most where the result is the input of another photonic
layer, whose settings would move with it and be bought again.
"""

import json
from dataclasses import asdict

import numpy as np

from ..chip.hardware import Hardware
from ..cloud.records import Job
from ..cloud.shortfall import Purchases
from ..counts.diagnosis import ChipFit
from ..counts.readings import Readings
from .chip_pass import ChipPass
from .error_bars import fit_of


def fitted_readings(chip_pass: ChipPass, purchases: Purchases, chip: Hardware) -> list[Readings]:
    """Divide a forward pass's counts by the fit that corrects them, and add those fits to the pass.

    New jobs get the fit to all the pass's counts of their calibration, the earlier jobs' included.
    """
    groups: dict[str, list[Job]] = {}
    for jobs in purchases.calibrations():
        latest = ""
        if new := [job.name for job in jobs if job.fit is None]:
            fit = fit_of(chip_pass, purchases.readings(jobs, chip.noise.mesh_error), chip.modes)
            purchases.journal.keep_fit(new, latest := json.dumps(asdict(fit), default=lambda array: array.tolist()))
        for job in jobs:
            groups.setdefault(job.fit or latest, []).append(job)
    for figures in map(json.loads, groups):
        outputs = np.array(figures["output_efficiencies"])
        arrays = {"output_efficiencies": outputs, "deviations": np.reshape(figures["deviations"], (-1, len(outputs)))}
        chip_pass.fits.append(ChipFit(**figures | arrays))
    return [purchases.readings(jobs, chip.noise.mesh_error) for jobs in groups.values()]
