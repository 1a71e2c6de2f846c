"""A chip back end that knows only a description of its chip, as the cloud's and a lab's do."""

import numpy as np

from qcnn_photonic.backends import load_hardware
from qcnn_photonic.backends.chip import ChipBackend
from qcnn_photonic.chip.coincidences import pair_chances
from qcnn_photonic.counts.readings import Readings
from qcnn_photonic.network.gates import push

BELENOS = load_hardware("belenos")


def changed(chip, **noise):
    return chip.model_copy(update={"noise": chip.noise.model_copy(update=noise)})


UNEVEN = changed(BELENOS, g2=0.0, mesh_error=0.0)
UNKNOWN = changed(BELENOS, output_efficiencies=None)


def random_chip(mesh_error, seed, like=BELENOS):
    """Its efficiencies have a spread of 30%, and a mean of 1."""
    outputs = np.exp(0.3 * np.random.default_rng(seed).normal(size=like.modes))
    return changed(like, mesh_error=mesh_error, output_efficiencies=tuple((outputs / outputs.mean()).tolist()))


def count(sweep, cells, real, rng):
    """The (settings, cells) counts that the chip `real` gives for a sweep."""
    circuit, t = sweep.circuit, real.noise.transmittance
    inputs = np.repeat(np.eye(circuit.modes)[:, circuit.photons, None], len(sweep), 2)
    columns = push(circuit.components, inputs, dict(zip(circuit.parameters, sweep.values.T, strict=True)))
    chances = pair_chances(*columns.transpose(1, 2, 0), real, rng)[:, *cells.detectors.numpy()]
    return rng.poisson(chances * sweep.samples[:, None] * (2 - t) / t)


class CountingChip(ChipBackend):
    """`hardware` is what the estimator is told, and `real` is what counts."""

    def __init__(self, hardware, lowering, samples, seed, real=None):
        super().__init__(hardware, lowering, samples, "shift", seed)
        self.real, self.rng = real or hardware, np.random.default_rng(seed)

    def _read(self, chip_pass, shifted):
        [sweep] = chip_pass.sweeps(shifted)
        return [Readings(count(sweep, chip_pass.cells, self.real, self.rng), sweep.samples, self.hardware.noise)]
