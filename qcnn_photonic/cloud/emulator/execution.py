"""Runs a job's settings: two single photons on the virtual chip's closed form, and anything else on Perceval."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import perceval as pcvl

from ...chip.coincidences import pair_chances
from ...chip.hardware import Hardware
from ...chip.to_perceval import slos
from .qpu import JobRequest, raw_hom, variant

Values = dict[str, float]


class _Chances(NamedTuple):
    states: list[Any]
    per_shot: np.ndarray
    """The chance that a shot is a sample of each state."""
    photons: int


@dataclass
class Chip:
    """The emulator's QPU for the time of one job.

    Attributes:
        mesh: The seed of this chip's mesh errors. With it, a setting has the same mesh error whenever it is run.
    """

    hardware: Hardware
    mesh: int
    rng: np.random.Generator

    def rows(self, request: JobRequest) -> Iterator[dict[str, Any]]:
        """The result of each iteration."""
        settings = [request.defaults["circuit_params"] | it.get("circuit_params", {}) for it in request.iterations]
        run = self._closed_form if _is_a_pair(request) else self._perceval
        for iteration, chances in zip(request.iterations, run(request, settings), strict=True):
            yield self._sample(request, iteration, chances)

    def _closed_form(self, request: JobRequest, settings: list[Values]) -> Iterator[_Chances]:
        modes = request.experiment.circuit_size
        for columns in _columns(request.experiment, settings):
            fixed = np.rint(columns.view(float) * 1e6).astype("<i8").tobytes()
            flaws = np.random.default_rng([self.mesh, int.from_bytes(hashlib.sha256(fixed).digest())])
            a, b = columns.T[:, None]
            chances = pair_chances(a, b, self.hardware, flaws)[0]
            yield _Chances(_pair_states(modes), chances[np.triu_indices(modes)], 2)

    def _perceval(self, request: JobRequest, settings: list[Values]) -> Iterator[_Chances]:
        """Simulate the settings on Perceval, without the mesh error, which is defined only for two photons."""
        probs, efficiencies = slos(self.hardware.noise), self.hardware.noise.efficiencies(request.experiment.m)
        for iteration, values in zip(request.iterations, settings, strict=True):
            experiment = variant(request.experiment, iteration)
            for name, parameter in experiment.get_circuit_parameters().items():
                parameter.set_value(values[name])
            exact, state = probs(experiment), experiment.input_state
            photons = state.n if isinstance(state, pcvl.BasicState) else state.n_max
            states = list(exact["results"].keys())
            chances = np.array(list(exact["results"].values())) * exact["global_perf"] / self._any_click(photons)
            if states and self.hardware.noise.output_efficiencies:
                chances = chances * (efficiencies ** np.array([list(each) for each in states])).prod(1)
            yield _Chances(states, chances, photons)

    def _any_click(self, photons: int) -> float:
        return 1 - (1 - self.hardware.noise.transmittance) ** photons

    def _sample(self, request: JobRequest, iteration: dict[str, Any], chances: _Chances) -> dict[str, Any]:
        """Take shots until there are `max_samples` samples or `max_shots` shots."""
        asked, total = request.defaults | iteration, float(chances.per_shot.sum())
        shots, rate = asked["max_shots"], min(1.0, total)
        wanted = asked["max_samples"] or shots
        samples = min(wanted, int(self.rng.binomial(shots, rate)))
        if samples == wanted:
            shots = min(shots, wanted + int(self.rng.negative_binomial(wanted, rate)))
        drawn = self.rng.multinomial(samples, chances.per_shot / total).tolist() if samples else []
        counts = {state: count for state, count in zip(chances.states, drawn, strict=False) if count}
        if request.command == "probs":
            results = pcvl.BSDistribution({state: count / samples for state, count in counts.items()})
        else:
            results = pcvl.BSCount(counts)
        noise = self.hardware.noise
        return {
            "results": results,
            "noise": pcvl.NoiseModel(**noise.source() | {"indistinguishability": raw_hom(noise)}),
            "global_perf": rate * self._any_click(chances.photons),
            "nb_shots_used": shots,
        }


def _is_a_pair(request: JobRequest) -> bool:
    """Whether every iteration sends two single photons through passive optics, and keeps just the coincidences."""
    experiment, state = request.experiment, request.experiment.input_state
    return (
        isinstance(state, pcvl.FockState)
        and sorted(state)[-2:] == [1, 1]
        and state.n == experiment.min_photons_filter == 2
        and experiment.is_unitary
        and not (experiment.has_feedforward or experiment.heralds or experiment.post_select_fn.has_condition)
        and all(iteration.keys() <= {"circuit_params", "max_shots", "max_samples"} for iteration in request.iterations)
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
