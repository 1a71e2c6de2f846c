"""Takes real counts from Belenos through `export` and `analyse`: `python benchmarks/real_counts.py FILE.npz`.

The counts are Team Qedi's (github.com/HUmutI/HPT-QRC, MIT licence), from July 2026.
Photons enter modes 0 and 1 of ten, and meet the unitary `first`, the (settings, 10) `phases` and the unitary `second`.
`counts` is (settings, 45), in the order of `numpy.triu_indices(10, 1)`, and `job` numbers each setting's job.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import perceval as pcvl
import torch

from qcnn_photonic import QCNNClassifier, QDense, QPhase
from qcnn_photonic.export import analyse, export

MODES = 10


def their_model(first: np.ndarray, second: np.ndarray) -> QCNNClassifier:
    """Their circuit as a `QPhase`. Only its probabilities matter here, so the readout stays untrained."""
    circuit = pcvl.Circuit(MODES) // pcvl.Unitary(pcvl.Matrix(first))
    for mode in range(MODES):
        circuit.add(mode, pcvl.PS(pcvl.P(f"x{mode}")))
    circuit //= pcvl.Unitary(pcvl.Matrix(second))
    return QCNNClassifier((1, MODES), 2, [QPhase(circuit, photons=(0, 1)), QDense(mesh=[], bunching=False)]).double()


def report(name: str, model: QCNNClassifier, phases: np.ndarray, counts: np.ndarray) -> None:
    pairs = np.transpose(np.triu_indices(MODES, 1))
    rows = [(setting, *pairs[pair], count) for (setting, pair), count in np.ndenumerate(counts)]
    with TemporaryDirectory() as scratch:
        folder, file = Path(scratch, "export"), Path(scratch, "counts.csv")
        export(model, torch.from_numpy(phases)[:, None, None], folder, "belenos", samples=int(counts.sum(1).mean()))
        np.savetxt(file, rows, "%d", ",", header="setting,first,second,count")
        found = analyse(folder, file).comparison
    measured, [fit] = found.measured, found.measured.fits
    inside = (measured.probabilities - found.simulated_probabilities).abs() <= 2 * measured.probability_errors
    print(
        f"{name}, {len(inside)} of {len(counts)} settings: mesh error {fit.mesh_error:.3f}, indistinguishability "
        f"{fit.indistinguishability:.3f} ± {fit.indistinguishability_error:.3f}, g2 {fit.g2:.3f} ± {fit.g2_error:.3f}, "
        f"{inside.double().mean():.1%} of the probabilities within two error bars"
    )


if __name__ == "__main__":
    data = np.load(sys.argv[1])
    theirs = their_model(data["first"], data["second"])
    for title, chosen in (("Job 0", data["job"] == 0), ("Job 1", data["job"] == 1), ("Both", data["job"] >= 0)):
        report(title, theirs, data["phases"][chosen], data["counts"][chosen])
