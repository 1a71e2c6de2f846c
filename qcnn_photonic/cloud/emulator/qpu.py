"""What the emulator's QPU publishes, and the jobs that it takes. The forms are those recorded from the real ones."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import perceval as pcvl
from perceval.runtime.command import CommandFactory
from perceval.runtime.contraint_checker import ConstraintChecker
from perceval.runtime.platform_specs import PlatformSpecs, serialize_specs_backward_compatibility
from perceval.serialization import deserialize

from ...chip.hardware import Hardware
from ...chip.to_perceval import add_detectors

_SWEPT = {"circuit_params", "max_shots", "max_samples"}


@dataclass(frozen=True)
class JobRequest:
    experiment: pcvl.Experiment
    iterations: list[dict[str, Any]]
    """Each has its `circuit_params`, `max_shots` and `max_samples`, or the job's where it gave none."""
    is_sweep: bool

    @property
    def photons(self) -> int:
        """The photons in the experiment's input, on which the rate of shots depends."""
        state = self.experiment.input_state
        return state.n if isinstance(state, pcvl.BasicState) else state.n_max

    @property
    def ceilings(self) -> list[int]:
        """The most shots that each iteration may take."""
        return [iteration["max_shots"] for iteration in self.iterations]


def _constraints(hardware: Hardware) -> dict[str, Any]:
    return {
        "min_mode_count": 1,
        "max_mode_count": hardware.modes,
        "min_photon_count": 1,
        "max_photon_count": hardware.modes // 2,
        "max_sample_count": None,
        "support_multi_photon": False,
    } | ({"accepted_state_kinds": ["FS", "SV"]} if hardware.superposed_input else {})


def platform_details(hardware: Hardware, source: dict[str, float], efficiencies: np.ndarray | None) -> dict[str, Any]:
    """The record of a QPU like `hardware` that publishes this source, and these (modes,) efficiencies or none."""
    perfs: dict[str, Any] = {
        "Clock (MHz)": hardware.clock_mhz,
        "HOM (%)": 100 * source["indistinguishability"],
        "g2 (%)": 100 * source["g2"],
        "Transmittance (%)": 100 * source["transmittance"],
        "Dark counts (detection/s)": [0.0] * hardware.modes,
    }
    if efficiencies is not None:
        perfs["Transmission per mode (%)"] = {
            "t_in": [100 * source["transmittance"] * (mode % 2 == 0) for mode in range(hardware.modes)],
            "t_out": (100 * efficiencies).tolist(),
        }
    return {"type": "qpu", "perfs": perfs, "specs": _specs(hardware)}


@lru_cache(maxsize=8)
def _specs(hardware: Hardware) -> dict[str, Any]:
    chip = pcvl.Experiment(hardware.modes)
    add_detectors(chip, hardware.detectors == "threshold")
    specs = PlatformSpecs(
        architecture=chip,
        available_commands=["probs", "samples", "sample_count", "entropy"],
        detector=hardware.detectors,
        connected_input_modes=list(range(0, hardware.modes, 2)),
        constraints=_constraints(hardware),
    )
    specs.commands = [CommandFactory.sample_count]
    return serialize_specs_backward_compatibility(specs) | {"pcvl_version": "1.3.0"}


def read_request(payload: dict[str, Any], hardware: Hardware) -> JobRequest:
    """Read a job's payload, or raise if a QPU like `hardware` would refuse it."""
    if "computation" not in payload:
        raise ValueError("The emulator reads only payload version 2.")
    work = deserialize(payload["computation"])
    experiment, sweep = work.experiment, getattr(work, "iterations", [])
    if payload["command"] != "sample_count" or any(iteration.keys() - _SWEPT for iteration in sweep):
        raise ValueError(f"The emulator runs only sample_count, and sweeps only {', '.join(sorted(_SWEPT))}.")
    if experiment.has_feedforward and not hardware.feed_forward:
        raise ValueError(f"{hardware.name} has no feed-forward.")
    if experiment.min_photons_filter is None:
        raise ValueError("min_detected_photons is not set.")
    ConstraintChecker.verify_experiment(_constraints(hardware), experiment)
    if hardware.detectors == "threshold" and any(
        d and d.type != pcvl.DetectionType.Threshold for d in experiment.detectors
    ):
        raise ValueError(f"{hardware.name} has threshold detectors only.")
    add_detectors(experiment, hardware.detectors == "threshold")
    experiment.noise = None  # A chip has the noise that it has.

    parameters = experiment.get_circuit_parameters()
    values = {name: float(parameter) for name, parameter in parameters.items() if parameter.defined}
    defaults = {"max_shots": payload["max_shots"], "max_samples": payload.get("max_samples")}
    iterations = [defaults | own | {"circuit_params": values | own.get("circuit_params", {})} for own in sweep or [{}]]
    for iteration in iterations:
        if unmatched := set(parameters) ^ set(iteration["circuit_params"]):
            raise ValueError(f"These parameters have no value, or do not exist: {sorted(unmatched)}.")
        if not iteration["max_shots"] > 0:
            raise ValueError("max_shots must be positive.")
    return JobRequest(experiment, iterations, bool(sweep))
