"""What the two chips that are simulated on this machine share: their detectors, and their shot noise."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..chip.circuit import Circuit
from ..counts.diagnosis import ChipFit
from ..counts.readings import Cells, Readings, cells_of
from ..counts.tally import Tally
from ..simulator import State
from .chip import ChipBackend
from .chip_pass import ChipPass


class SimulatedChip(ChipBackend):
    def seek(self, step: int) -> None:
        super().seek(step)
        self._streams: dict[tuple[bool, bool], tuple[int, np.random.Generator]] = {}

    def _cells(self, circuit: Circuit) -> Cells:
        # Rates need no dumped events, and drawing them would take most of a step.
        return cells_of(circuit, dumps=not circuit.conditional)

    def prepare(self, state: State, gradient: bool = False) -> ChipPass:
        chip_pass = super().prepare(state, gradient)
        if self._needs_no_fit(gradient):
            chip_pass.fits.append(ChipFit.known(self.hardware.noise, chip_pass.circuit.modes))
        return chip_pass

    def _needs_no_fit(self, gradient: bool) -> bool:
        """Whether the config's efficiencies stand in for a fit: there is nothing to find, or it would be exact."""
        noise = self.hardware.noise
        return not noise.mesh_error and (self.samples is None or noise.output_efficiencies is None)

    def _check(self, tally: Tally, circuit: Circuit) -> None:
        """Refuse nothing, since a simulated chip loses just the light that it reports."""

    @abstractmethod
    def _count(self, chip_pass: ChipPass, shifted: bool) -> Iterator[Readings]:
        """Run `chip_pass.sweeps(shifted)` in order, in blocks of any size."""

    def _read(self, chip_pass: ChipPass, shifted: bool) -> Iterator[Readings]:
        blocks, first = self._count(chip_pass, shifted), 0
        if not shifted:  # The chip never drifts, so all the blocks make one calibration.
            counts, pairs = zip(*((each.counts, each.pairs) for each in blocks), strict=True)
            # As on the cloud, the fit is not told the config's efficiencies.
            noise = self.hardware.noise.model_copy(update={"output_efficiencies": None})
            yield Readings(np.concatenate(counts), np.concatenate(pairs), noise)
            return
        for block in blocks:
            yield replace(block, settings=first + block.positions)
            first += len(block.counts)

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
        return Readings(counts, pairs, self.hardware.noise)
