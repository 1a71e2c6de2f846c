"""What the two chips that are simulated on this machine share: their options, and their shot noise."""

import numpy as np

from ..chip.circuit import Circuit
from ..counts.readings import Cells, Readings, cells_of
from .base import choose_seed
from .chip import ChipBackend
from .chip_pass import ChipPass
from .config import HardwareSource
from .error_bars import PassResults


class SimulatedChip(ChipBackend):
    def __init__(
        self,
        hardware: HardwareSource,
        lowering: str | None = None,
        samples: int | None = None,
        gradient: str | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(hardware, lowering, samples, gradient)
        self.seed = choose_seed(seed)
        self._streams: dict[tuple[bool, bool], tuple[int, np.random.Generator]] = {}

    def __repr__(self) -> str:
        options = f"samples={self.samples}, gradient={self.gradient!r}, seed={self.seed}"
        return f"{type(self).__name__}({self.hardware.name!r}, {self.lowering!r}, {options})"

    def seek(self, step: int) -> None:
        super().seek(step)
        self._streams = {}

    def _cells(self, circuit: Circuit) -> Cells:
        # Rates need dumped events only to undo a server's balancing, and drawing them would take most of a step.
        return cells_of(circuit, dumps=not circuit.conditional)

    def _checked(self, found: PassResults) -> PassResults:
        return found  # A simulated chip loses just the light that it reports.

    def _stream(self, chip_pass: ChipPass, shifted: bool) -> np.random.Generator:
        """Each training step has shot noise of its own. Within a step, and in inference, each call draws afresh."""
        kind = chip_pass.trains, shifted
        if kind not in self._streams or self._streams[kind][0] != chip_pass.draw:
            self._streams[kind] = chip_pass.draw, np.random.default_rng([self.seed, chip_pass.draw, 1, *map(int, kind)])
        return self._streams[kind][1]

    def _detect(self, chip_pass: ChipPass, rates: np.ndarray, samples: np.ndarray | None, shifted: bool) -> Readings:
        """What the chip's uneven outputs count, at (settings, cells) `rates` for even ones."""
        outputs = self.hardware.noise.efficiencies(chip_pass.circuit.modes)
        counts = rates.clip(min=0) * chip_pass.cells.efficiency(outputs).numpy()
        if samples is not None and chip_pass.circuit.conditional:
            counts = self._stream(chip_pass, shifted).poisson(counts * samples[:, None])
        elif samples is not None:
            # Perceval's own sample_count adds clipped Gaussian noise, which biases rare outcomes.
            counts = self._stream(chip_pass, shifted).multinomial(samples, counts / counts.sum(1, keepdims=True))
        pairs = np.ones(len(rates)) if samples is None else samples
        return Readings(counts, pairs, outputs, np.zeros(len(rates), dtype=bool), self.hardware.noise)
