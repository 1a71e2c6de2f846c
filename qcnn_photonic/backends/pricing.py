"""The `Plan` for a forward pass and its backward pass."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..chip.circuit import Circuit
from ..chip.cost import Packing, Plan, Price
from ..chip.hardware import Hardware
from ..chip.shots import shots_needed


@dataclass(frozen=True, eq=False)
class Pricing:
    """Settings to price.

    Attributes:
        lowering: The lowering's name.
        circuit: Its circuit.
        hardware: The chip.
        job_seconds: The time limit for one job.
        runs: The lengths of the runs of settings that share one allowance of samples.
        shifts: How often the backward pass, which has jobs of its own, runs them all again.
        together: Whether a run must stay in one job.
    """

    lowering: str
    circuit: Circuit
    hardware: Hardware
    job_seconds: int
    runs: np.ndarray
    shifts: int
    together: bool

    def counted(self, samples: int) -> Plan:
        """With `samples` for each run, in equal shares. Those take the most shots, but for a rounding of one each."""
        shots = self._shots(samples / self.runs) + ((samples > 0) & (self.runs > 1))

        def price(packing: Packing, repeats: int) -> Price:
            return packing.count(self.runs, shots, self.together, repeats)

        return self._plan(samples * len(self.runs), int(self.runs @ shots), price)

    def exact(self, samples: np.ndarray) -> Plan:
        """With these (settings,) samples."""
        shots = self._shots(samples)

        def price(packing: Packing, repeats: int) -> Price:
            labels = np.repeat(np.arange(len(self.runs) * repeats), np.tile(self.runs, repeats))
            return packing.price(np.tile(shots, repeats), labels if self.together else None)

        return self._plan(int(samples.sum()), int(shots.sum()), price)

    def _shots(self, samples: np.ndarray) -> np.ndarray:
        return shots_needed(samples, self.circuit, self.hardware.noise.transmittance)

    def _plan(self, samples: int, shots: int, price: Callable[[Packing, int], Price]) -> Plan:
        packing = Packing(self.hardware, len(self.circuit.parameters), self.job_seconds)
        settings = int(self.runs.sum())
        forward, backward = (
            Plan(self.lowering, self.circuit.modes, settings * n, samples * n, shots * n, *price(packing, n))
            for n in (1, self.shifts)
        )
        return forward + backward
