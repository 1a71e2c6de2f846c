"""Runs a job's settings: two single photons on the virtual chip's closed form, and anything else on Perceval."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import perceval as pcvl

from ...chip.coincidences import pair_chances
from ...chip.hardware import Hardware
from ...chip.to_perceval import slos
from .qpu import JobRequest

Values = dict[str, float]
Chances = tuple[list[Any], np.ndarray]
"""Fock states, and the chance that a shot is a sample of each."""


@dataclass
class Chip:
    """The emulator's QPU for the time of one job.

    Attributes:
        mesh: The seed of this chip's mesh errors. With it, a setting has the same mesh error whenever it is run.
    """

    hardware: Hardware
    request: JobRequest
    mesh: int
    rng: np.random.Generator

    def chances(self) -> Iterator[Chances]:
        """The outcomes of each iteration."""
        settings = [iteration["circuit_params"] for iteration in self.request.iterations]
        return self._closed_form(settings) if _is_a_pair(self.request.experiment) else self._perceval(settings)

    def _closed_form(self, settings: list[Values]) -> Iterator[Chances]:
        modes = self.request.experiment.circuit_size
        for columns in _columns(self.request.experiment, settings):
            fixed = np.rint(columns.view(float) * 1e6).astype("<i8").tobytes()
            flaws = np.random.default_rng([self.mesh, int.from_bytes(hashlib.sha256(fixed).digest())])
            a, b = columns.T[:, None]
            yield _pair_states(modes), pair_chances(a, b, self.hardware, flaws)[0][np.triu_indices(modes)]

    def _perceval(self, settings: list[Values]) -> Iterator[Chances]:
        """Simulate the settings on Perceval, without the mesh error, which is defined only for two photons."""
        experiment, noise = self.request.experiment, self.hardware.noise
        probs, efficiencies = slos(noise), noise.efficiencies(experiment.m)
        for values in settings:
            for name, parameter in experiment.get_circuit_parameters().items():
                parameter.set_value(values[name])
            exact = probs(experiment)
            states = list(exact["results"].keys())
            chances = np.array(list(exact["results"].values())) * exact["global_perf"] / self._any_click
            if states and noise.output_efficiencies:
                chances = chances * (efficiencies ** np.array([list(each) for each in states])).prod(1)
            yield states, chances

    @property
    def _any_click(self) -> float:
        return 1 - (1 - self.hardware.noise.transmittance) ** self.request.photons

    def row(self, chances: Chances, max_samples: int | None, shots: int) -> dict[str, Any]:
        """The result of taking shots until there are `max_samples` samples or that many `shots`."""
        (states, per_shot), wanted = chances, max_samples or shots
        rate = min(1.0, float(per_shot.sum()))
        samples = min(wanted, int(self.rng.binomial(shots, rate)))
        if samples == wanted:
            shots = min(shots, wanted + int(self.rng.negative_binomial(wanted, rate)))
        drawn = self.rng.multinomial(samples, per_shot / per_shot.sum()).tolist() if samples else []
        return {
            "results": pcvl.BSCount({state: count for state, count in zip(states, drawn, strict=False) if count}),
            "global_perf": rate * self._any_click,
            "nb_shots_used": shots,
        }


def _is_a_pair(experiment: pcvl.Experiment) -> bool:
    """Whether two single photons go through passive optics, and just the coincidences are kept."""
    state = experiment.input_state
    return (
        isinstance(state, pcvl.FockState)
        and sorted(state)[-2:] == [1, 1]
        and state.n == experiment.min_photons_filter == 2
        and experiment.is_unitary
        and not (experiment.has_feedforward or experiment.heralds or experiment.post_select_fn.has_condition)
    )


def _columns(experiment: pcvl.Experiment, settings: list[Values]) -> np.ndarray:
    """(settings, modes, 2): where each photon goes, by Perceval's own matrix for each component."""
    lit = np.flatnonzero(list(experiment.input_state))
    columns = np.tile(np.eye(experiment.circuit_size, dtype=complex)[:, lit], (len(settings), 1, 1))
    for modes, component in experiment.flatten():
        parameters = component.get_parameters()
        values = [tuple(setting[parameter.name] for parameter in parameters) for setting in settings]
        matrices = {}
        for distinct in set(values):
            for parameter, value in zip(parameters, distinct, strict=True):
                parameter.set_value(value)
            matrices[distinct] = np.asarray(component.compute_unitary(), dtype=complex)
        span = slice(modes[0], modes[-1] + 1)
        columns[:, span] = np.array([matrices[each] for each in values]) @ columns[:, span]
    return np.ascontiguousarray(columns)


@lru_cache(maxsize=4)
def _pair_states(modes: int) -> list[Any]:
    """The Fock states of two photons, in the order of `np.triu_indices`."""
    patterns = np.eye(modes, dtype=int)[np.array(np.triu_indices(modes))].sum(0)
    return [pcvl.FockState(pattern) for pattern in patterns.tolist()]
