"""Runs real circuits on this machine, with Perceval. It is the independent check of the closed form."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import perceval as pcvl
import torch

from ..chip.circuit import Circuit, Sweep
from ..chip.coincidences import mesh_noise, perturbed
from ..chip.to_perceval import add_detectors, build_experiment, slos
from ..counts.readings import Cells, Readings
from ..network.gates import push
from .chip_pass import ChipPass
from .simulated import SimulatedChip


class PercevalBackend(SimulatedChip):
    """Perceval's SLOS, with the hardware's detectors and all of its errors.

    It gives what `VirtualChip` gives, hundreds of times more slowly, and it alone runs "adaptive".

    Args:
        hardware: "ascella", "belenos", "ideal", the path of a config, or a `Hardware`.
        lowering: "adaptive", "routed", "probed" or "folded". The default is the model's, and else the chip's.
        samples: The two-photon events per image, or for the whole batch under "probed". None leaves shot noise
            out, but not the other errors.
        gradient: "shift", which is the default, "spsa" or "simulator".
        seed: Of the mesh error and the shot noise. If None, it is drawn from torch's generator.
    """

    def _count(self, chip_pass: ChipPass, shifted: bool) -> Iterator[Readings]:
        for sweep in chip_pass.sweeps(shifted):
            yield self._detect(chip_pass, self._rates(chip_pass, sweep), sweep.samples, shifted)

    def _rates(self, chip_pass: ChipPass, sweep: Sweep) -> np.ndarray:
        """The (settings, cells) rates for outputs of equal efficiency."""
        noise, cells = self.hardware.noise, chip_pass.cells
        probs, rows = slos(noise), []
        experiments = self._erring(chip_pass, sweep) if noise.mesh_error else _experiments(sweep, select=noise.g2 > 0)
        for experiment in experiments:
            found = probs(experiment)
            places = np.array([1 + _cell(cells, state) for state in found["results"].keys()], dtype=int)  # noqa: SIM118
            rows.append(np.bincount(places, list(found["results"].values()), len(cells) + 1)[1:] * found["global_perf"])
        return np.stack(rows) / noise.transmittance**sweep.circuit.photon_count

    def _erring(self, chip_pass: ChipPass, sweep: Sweep) -> Iterator[pcvl.Experiment]:
        """For each setting, an experiment whose unitary has the two columns that the mesh gets wrong."""
        circuit = sweep.circuit
        exact = [each.unitary_circuit().compute_unitary()[:, circuit.photons].T for each in _experiments(sweep, False)]
        columns = torch.from_numpy(np.stack(exact) * _lost_phases(chip_pass, sweep))
        errors = mesh_noise(self.hardware.noise.mesh_error, self.hardware.modes, len(sweep), chip_pass.mesh_rng)
        for wrong in perturbed(columns, errors).mT.numpy():
            # The light that leaks spans two idle modes at most, which keeps the Fock space small. The second
            # decomposition also makes the two columns orthonormal.
            leaked = np.linalg.qr(wrong[circuit.modes :], mode="r")
            unitary = np.linalg.qr(np.vstack([wrong[: circuit.modes], leaked]), mode="complete").Q
            experiment = pcvl.Experiment(len(unitary)).add(0, pcvl.Unitary(pcvl.Matrix(unitary)))
            experiment.with_input(pcvl.FockState([1, 1] + [0] * (len(unitary) - 2)))
            experiment.min_detected_photons_filter(2)
            _add_detection(experiment, circuit, select=True)
            yield experiment


def _experiments(sweep: Sweep, select: bool) -> Iterator[pcvl.Experiment]:
    """Yield one experiment again and again, with the values of each setting in turn."""
    experiment = build_experiment(sweep.circuit, sweep.image)
    _add_detection(experiment, sweep.circuit, select)
    by_name = experiment.get_circuit_parameters()
    parameters = [by_name[name] for name in sweep.circuit.parameters]
    for setting in sweep.values.tolist():
        for parameter, value in zip(parameters, setting, strict=True):
            parameter.set_value(value)
        yield experiment


def _add_detection(experiment: pcvl.Experiment, circuit: Circuit, select: bool) -> None:
    add_detectors(experiment, circuit.threshold)
    if select:  # Extra photons and leaks make many more patterns, all unusable, and each is slow to read.
        experiment.set_postselection(pcvl.PostSelect(f"{list(range(circuit.modes))} == {circuit.photon_count}"))


def _lost_phases(chip_pass: ChipPass, sweep: Sweep) -> np.ndarray:
    """The (settings, 2, 1) global phases that the loaders leave out, since no detector sees them.

    They matter once noise is added, so they are put back. One seed then gives the virtual chip equal errors.
    """
    circuit, phases = sweep.circuit, []
    values = dict(zip(circuit.parameters, sweep.values.T, strict=True))
    for photon, modes, loads in zip(circuit.photons, circuit.loaded, chip_pass.lowered.loads, strict=True):
        start = np.repeat(np.eye(circuit.modes)[photon][:, None], len(sweep), axis=1)
        prepared = push(circuit.gates[: circuit.loaders], start, values)[list(modes)].T
        phases.append(np.vecdot(prepared, np.resize(loads.detach().cpu().resolve_conj().numpy(), prepared.shape)))
    return np.exp(1j * np.angle(np.stack(phases, 1)))[..., None]


@lru_cache(maxsize=2**16)
def _cell(cells: Cells, state: pcvl.FockState) -> int:
    """The cell of a detection pattern, or -1. Perceval's states are slow to read, so each is read only once."""
    return int(cells.find(np.array([list(state)[: cells.circuit.modes]]))[0])
