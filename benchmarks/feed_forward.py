"""Circuits whose clicks choose the mesh, in Perceval and against the simulator: python benchmarks/feed_forward.py"""

import time

import torch

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.backends import PercevalBackend, Simulator
from qcnn_photonic.chip.hardware import Hardware, Noise


def chip(g2: float) -> Hardware:
    noise = Noise(indistinguishability=0.8, transmittance=0.05, g2=g2)
    return Hardware(name="single photons", modes=26, detectors="pnr", feed_forward=True, noise=noise)


CASES = {
    "`adaptive`, superposed": PercevalBackend("ideal"),
    "`adaptive`, single photons": PercevalBackend(chip(0.0)),
    "The same with a g2 of 0.02": PercevalBackend(chip(0.02)),
    "`folded`": PercevalBackend(chip(0.0), "folded"),
}


@torch.no_grad()
def cells(side: int, backend: PercevalBackend) -> str:
    """The total variation from the simulator for one random image, and the processor time that Perceval took."""
    torch.manual_seed(0)
    model = QCNNClassifier((side, side), 10, "QLoad(1), QConv(2, 2), QPool(2), QDense(per_click=True)").double()
    model.layers.QDense.px.uniform_(0, 2 * torch.pi)
    x, model.backend = torch.rand(1, 1, side, side).double(), Simulator(backend.indistinguishability)
    expected, model.backend, start = model.probabilities(x), backend, time.process_time()
    distance = (model.probabilities(x) - expected).abs().sum().item() / 2
    return f"{distance:.1e} | {time.process_time() - start:.2f}"


if __name__ == "__main__":
    print("| Circuit | 4×4, distance | Seconds | 8×8, distance | Seconds |\n|---|---|---|---|---|")
    for name, backend in CASES.items():
        print(f"| {name} | {cells(4, backend)} | {cells(8, backend)} |", flush=True)
