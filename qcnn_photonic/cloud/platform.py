"""What a platform says it is, and our settings in the form that Perceval sends."""

import math
import re
from types import SimpleNamespace
from typing import Any

import numpy as np
from perceval.providers.rpc_based_communication_layer import RPCBasedCommunicationLayer
from perceval.runtime import CommandFactory, Computation, ComputationIterator, PayloadGenerator
from perceval.runtime.contraint_checker import ConstraintChecker

from ..chip.circuit import Circuit, Sweep
from ..chip.hardware import Hardware, Noise, hardware_from
from ..chip.to_perceval import build_experiment
from ..errors import HardwareError, argument
from .connection import Connection
from .errors import CloudError, MaintenanceError
from .records import Order
from .replies import DARK, Constraints, Details, Perfs, Specs

_DOWN = ("unreachable", "unavailable", "offline", "retired", "decommissioned")
"""Not "maintenance": both QPUs have taken and queued jobs while they said that."""
_OLDEST_SERVER = (1, 3)
"""The first version of Perceval that reads payload version 2."""
_WIDEST = 4096


class Platform:
    """A platform as it is now. `config` fills in what it leaves out.

    Attributes:
        hardware: The chip that its record and the config describe. Its output efficiencies are the config's, and serve
            only to forecast: published ones have been far off, so each run fits its own.
        usual: The config, or `hardware` if there is none.
        calibration: The figures that it publishes, as JSON.
        calibrating: Whether it is being calibrated, in which case nothing is sent.
    """

    def __init__(self, connection: Connection, config: Hardware | None) -> None:
        self.name, self.config, self._quote = connection.platform, config, connection.quote
        details = connection.details()
        self._status, self._perfs, specs = details.status or "", details.perfs or Perfs(), details.specs or Specs()
        self.calibrating = "calibrat" in self._status.lower()
        self.calibration = self._perfs.model_dump_json(by_alias=True, exclude_none=True)
        self._constraints = specs.constraints or Constraints()
        self._version, self._offered = specs.pcvl_version or "", specs.available_commands
        self._most_samples = self._constraints.max_sample_count or math.inf
        try:
            self.hardware = self._hardware(details, config)
        except CloudError:
            self.require_running()  # A platform that is down may report nothing sensible.
            raise
        self.usual = config or self.hardware

    def _hardware(self, details: Details, config: Hardware | None) -> Hardware:
        values: dict[str, Any] = {} if config is None else config.model_dump()
        values |= _capabilities(details.specs or Specs()) | {"name": self.name}
        if self._perfs.clock is not None:
            values["clock_mhz"] = self._perfs.clock
        real = details.type == "qpu" if details.type else self.name.startswith("qpu:")
        lacking = {
            "specs.constraints.max_mode_count": "modes" not in values,
            "perfs.Transmittance (%)": real and config is None and self._perfs.transmittance is None,
        }
        if fields := [f"'{field}'" for field, lacks in lacking.items() if lacks]:
            raise CloudError(
                f"Cannot tell what {self.name} is: we need {' and '.join(fields)}, which its record lacks. "
                f"Give a config as {argument('hardware')} to fill that in, or run again later."
            )
        usual = Noise() if config is None else config.noise
        if not real:  # A chip's simulator has the chip's source, but neither its mesh nor its detectors.
            usual = Noise.model_validate(usual.source())
        noise = self._perfs.noise(usual)
        if len(noise.output_efficiencies or ()) != values["modes"]:  # The config is for a chip of another width.
            noise = noise.model_copy(update={"output_efficiencies": None})
        return hardware_from(values | {"noise": noise}, f"{self.name}'s record")

    def require_running(self) -> None:
        """Raise `MaintenanceError` unless a job may be sent now."""
        if self.calibrating or any(word in self._status.lower() for word in _DOWN):
            problem = f"its status is '{self._quote(self._status)}'"
        elif self._perfs.transmittance is not None and self._perfs.transmittance / 100 < DARK:
            problem = "its 'Transmittance (%)' is zero"
        else:
            return
        raise MaintenanceError(f"{self.name} is not running jobs: {problem}. Run again later; nothing is lost.")

    def check(self, sweep: Sweep) -> None:
        """Refuse a sweep that the platform would refuse, or whose counts would be of no use."""
        version = re.match(r"\D*(\d{1,9})\.(\d{1,9})", self._version)
        if version and (int(version[1]), int(version[2])) < _OLDEST_SERVER:
            raise CloudError(
                f"{self.name} runs Perceval {self._quote(self._version)}, and we need 1.3 or later: an older server "
                "cannot be told to return raw counts. Nothing was sent. Choose another platform."
            )
        if self._offered and "sample_count" not in self._offered:
            raise HardwareError(
                f"{self.name} has no sample_count among its 'available_commands'. Choose a platform that samples."
            )
        if sweep.samples is not None and sweep.samples.max() > self._most_samples:
            raise HardwareError(
                f"{self.name} gives {self._most_samples:,.0f} samples per setting at most, and "
                f"{sweep.samples.max():,} were asked. Lower {argument('samples')}."
            )
        limits = self._constraints.model_dump(exclude_none=True)
        limits["accepted_state_kinds"] = ["FS", "SV"] if self.hardware.superposed_input else ["FS"]
        try:
            ConstraintChecker.verify_experiment(limits, build_experiment(sweep.circuit, sweep.image))
        except RuntimeError as error:
            raise HardwareError(
                f"{self.name} cannot run this circuit: {self._quote(error)}. Try another lowering or model."
            ) from None

    def warning(self) -> str | None:
        """A warning if the day's figures lie well outside the usual drift around the config's, and else None."""
        day, usual = self.hardware.noise, self.usual.noise
        worse = {
            "indistinguishability": day.indistinguishability < usual.indistinguishability - 0.1,
            "g2": day.g2 > 2 * usual.g2 + 0.01,
            "transmittance": day.transmittance < usual.transmittance / 2,
        }
        figures = ", and ".join(
            f"{name} is {getattr(day, name):.1%} against {getattr(usual, name):.1%}" for name in worse if worse[name]
        )
        return f"{self.name} is far worse today than usual: {figures}. It may pay to wait." if figures else None

    def encode(self, name: str, circuit: Circuit, order: Order) -> dict[str, Any]:
        """The request that creates one job for `order`."""
        # Settings that are bought by shots must not stop early.
        samples = np.minimum(order.shots, self._most_samples).astype(np.int64) if circuit.conditional else order.samples
        # Version 2 takes time in the square of the objects that it writes, so equal angles share one float.
        distinct, places = np.unique(order.angles, return_inverse=True)
        angles = distinct.astype(object)[places.reshape(order.angles.shape)].tolist()
        work = ComputationIterator(Computation(CommandFactory.sample_count, build_experiment(circuit, order.image)))
        work.job_name = name
        # Not `add_iteration`, which searches the whole circuit for each name of each setting.
        work.iterations.extend(
            {"circuit_params": dict(zip(order.names, row, strict=True)), "max_samples": wanted, "max_shots": shots}
            for row, wanted, shots in zip(angles, samples.tolist(), order.shots.tolist(), strict=True)
        )
        work.add_params(max_samples=int(samples.max()), max_shots=int(order.shots.max()))
        # With mitigations unset, the platform may alter the counts and split the sweep.
        payload = PayloadGenerator.from_computation(work, mitigations=[])
        # "commands" makes Perceval write payload version 2. Real servers take that even when they lack the key.
        details = {"specs": {"commands": ["sample_count"]}}
        # With this in the place of its handler, Perceval's client hands the encoded job back unsent.
        handler = SimpleNamespace(name=self.name, fetch_platform_details=lambda: details, create_job=lambda body: body)
        return RPCBasedCommunicationLayer(handler).send(payload)


def _capabilities(specs: Specs) -> dict[str, Any]:
    found: dict[str, Any] = {}
    limits = specs.constraints or Constraints()
    if limits.max_mode_count is not None:
        found["modes"] = min(limits.max_mode_count, _WIDEST)
    if limits != Constraints():
        found["superposed_input"] = "SV" in (limits.accepted_state_kinds or ())
    if (detector := (specs.detector or "").lower()) in ("threshold", "pnr"):
        found["detectors"] = detector
    return found
