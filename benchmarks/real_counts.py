"""Fits real two-photon counts from Belenos: `python benchmarks/real_counts.py FILE.npz`.

The counts are Team Qedi's (github.com/HUmutI/HPT-QRC, MIT licence), from July 2026.
Photons enter modes 0 and 1 of ten, and meet the unitary `first`, the (settings, 10) `phases` and the unitary `second`.
`counts` is (settings, 45), in the order of `numpy.triu_indices(10, 1)`, and `job` numbers each setting's job.
"""

import sys

import numpy as np
import torch

from qcnn_photonic.backends import load_hardware
from qcnn_photonic.chip.circuit import Circuit
from qcnn_photonic.counts.diagnosis import fit_chip
from qcnn_photonic.counts.efficiencies import normalised
from qcnn_photonic.counts.mesh_error import MeshModel
from qcnn_photonic.counts.readings import Readings, cells_of

CELLS = cells_of(Circuit((), (0, 1), (), tuple(range(10)), threshold=True, bunching=False, loaded=((0,), (1,))))


def report(name: str, counts: np.ndarray, columns: torch.Tensor, **told: float) -> None:
    noise = load_hardware("belenos").noise.model_copy(update={"output_efficiencies": None, **told})
    fit = fit_chip(CELLS, Readings(counts, counts.sum(1), noise), lambda rows: columns[rows], 24)
    efficiency, inside = CELLS.efficiency(fit.output_efficiencies).numpy(), []
    for row, own in zip(counts, columns, strict=True):
        drawn = normalised(MeshModel(CELLS, own[None], fit.applied_to(noise), 24).drawn(fit.mesh_error) * efficiency)
        errors = np.sqrt(drawn.var(0) + drawn.mean(0) / row.sum())
        inside.append(np.abs(normalised(row) - drawn.mean(0)) <= 2 * errors)
    print(
        f"{name}, told {told or 'the config'}: mesh error {fit.mesh_error:.3f}, indistinguishability "
        f"{fit.indistinguishability:.3f} ± {fit.indistinguishability_error:.3f}, g2 {fit.g2:.3f} ± {fit.g2_error:.3f}, "
        f"{np.mean(inside):.1%} of cells within two bars, stops a purchase: {fit.broken or fit.has_collapsed(0.9)}"
    )


if __name__ == "__main__":
    data = np.load(sys.argv[1])
    unitaries = data["second"] @ (np.exp(1j * data["phases"])[..., None] * data["first"])
    photons = torch.from_numpy(unitaries[..., :2]).mT
    for title, chosen in (("job 0", data["job"] == 0), ("job 1", data["job"] == 1), ("both", data["job"] >= 0)):
        for source in ({}, {"indistinguishability": 1.0, "g2": 0.18}, {"indistinguishability": 0.5}):
            report(title, data["counts"][chosen], photons[chosen], **source)
