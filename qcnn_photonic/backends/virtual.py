"""A chip that errs like the real one, in closed form."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.utils.checkpoint
from torch import Tensor

from .._support.display import tracked
from .._support.recording import abandon, unrecorded
from ..chip.coincidences import mesh_noise
from ..counts.readings import Readings
from ..counts.tally import corrected
from ..lowerings import LOWERINGS
from ..simulator import State
from .base import Backend
from .chip_pass import ChipPass
from .config import RunConfig
from .simulated import SimulatedChip
from .simulator import Simulator

_PIECE = 2**23
"""The most settings × cells that are held at once, unless one image has more."""

_KEPT_BLOCKS = 4
"""Back-propagation keeps the closed form's tables for this many blocks of settings. With more, it makes them again."""


class VirtualChip(SimulatedChip):
    """Runs the settings that the cloud would, through the same estimator, with all of a chip's modelled errors.

    Those are indistinguishability, g2, loss, the detectors, each output's efficiency and the mesh error. As on the
    cloud, all but the loss are then fitted from the counts of each call. Back-propagation takes them as known.

    Args:
        hardware: "ascella", "belenos", "ideal", the path of a config, or a `Hardware`.
        lowering: "routed", "probed" or "folded". The default is the model's, and else "routed". "adaptive" needs
            `PercevalBackend`.
        samples: The two-photon events per image, or for the whole batch under "probed". None leaves shot noise
            out, but not the other errors.
        gradient: "backprop", the default, is exact for this chip and its errors. "shift", "spsa" and "simulator"
            rehearse what a real chip would do.
        seed: Of the mesh error and the shot noise. If None, it is drawn from torch's generator.

    Examples:
        >>> from qcnn_photonic import QCNNClassifier
        >>> model = QCNNClassifier((8, 8), 10)
        >>> model.backend = VirtualChip("belenos", "probed", samples=10**7, seed=0)
        >>> model.estimate(torch.rand(3, 1, 8, 8)).logit_errors.shape
        torch.Size([3, 10])
    """

    _virtual = True

    def _needs_no_fit(self, gradient: bool) -> bool:
        """Back-propagation sees the chip's insides anyway, so it takes what the fit of a long run would find."""
        return (gradient and self.gradient == "backprop") or super()._needs_no_fit(gradient)

    def _passes(self, state: State, gradient: bool) -> Iterator[ChipPass]:
        most = _PIECE // len(self._fit(state).cells)
        if self._lowering.shared or state.batch * self._lowering.settings(state.program) <= most:
            yield self.prepare(state, gradient)
            return
        pieces = np.cumsum(self._lowering.count(state, self._tolerance(state))) // most
        first = None
        for start, stop in tracked([*pairwise([0, *(np.flatnonzero(np.diff(pieces)) + 1), state.batch])], "Settings"):
            chip_pass = self.prepare(state.select(slice(start, stop)), gradient)
            first = first or chip_pass
            yield replace(chip_pass, mesh_rng=first.mesh_rng, fits=first.fits)

    def _count(self, chip_pass: ChipPass, shifted: bool) -> Iterator[Readings]:
        for shift in torch.from_numpy(chip_pass.rule.shifts) if shifted else [None]:
            angles = chip_pass.angles if shift is None else chip_pass.shifted_angles(shift)
            for rows in chip_pass.blocks():
                with torch.no_grad():
                    rates = self._rates(chip_pass, rows, angles, *self._errors(rows, chip_pass.mesh_rng))
                yield self._detect_rows(chip_pass, rates, rows, shifted)

    def _probabilities(self, chip_pass: ChipPass) -> Tensor:
        """Back-propagate, if that is the gradient.

        `fit` records a step and repeats it with this same pass, whose tensors then hold the later step's values. So
        the random numbers are drawn by `unrecorded` functions, for whichever step the back end is then at.
        """
        if not (chip_pass.trains and self.gradient == "backprop"):
            return super()._probabilities(chip_pass)
        lowered, blocks, results = chip_pass.lowered, chip_pass.blocks(), []
        if len(blocks) > 1:  # The blocks share one stream of errors, and have too much arithmetic to gain.
            abandon()

        def errors(rows: Tensor) -> list[Tensor]:
            return self._errors(rows, chip_pass.mesh_rng if self.step == chip_pass.draw else self._mesh_rng(self.step))

        def counted(rows: Tensor, rates: Tensor, *_: object) -> list[Tensor]:
            self._fit(lowered.state)  # It refuses angles that have diverged.
            now = replace(chip_pass, draw=self.step, samples=self._allocate(lowered))
            tally = corrected(now.cells, self._detect_rows(now, rates, rows, False), now.fits[0])
            return [tally.results(now.circuit.conditional, sampled=True).to(rates)]

        for rows in blocks:
            arguments: tuple[Any, ...] = chip_pass, rows, torch.cat(lowered.state.angles), *unrecorded(errors, rows)
            if len(blocks) <= _KEPT_BLOCKS:
                rates = self._rates(*arguments)
            else:
                rates = torch.utils.checkpoint.checkpoint(self._rates, *arguments, use_reentrant=False)
            exact = chip_pass.results(rates)
            if chip_pass.samples is not None:
                [found] = unrecorded(counted, rows, rates.detach(), lowered.coefficients, lowered.state.shares)
                exact = exact + (found - exact.detach())
            results.append(exact)
        return chip_pass.probabilities(torch.cat(results))

    def _errors(self, rows: Tensor, rng: np.random.Generator) -> list[Tensor]:
        """The mesh noise of those settings, if the chip has any."""
        error = self.hardware.noise.mesh_error
        return [mesh_noise(error, self.hardware.modes, len(rows), rng)] if error else []

    def _rates(self, chip_pass: ChipPass, rows: Tensor, angles: Tensor, *errors: Tensor) -> Tensor:
        return chip_pass.rates(chip_pass.columns(rows, angles), self.hardware.noise, *errors)

    def _detect_rows(self, chip_pass: ChipPass, rates: Tensor, rows: Tensor, shifted: bool) -> Readings:
        samples = None if chip_pass.samples is None else chip_pass.samples[rows.numpy()]
        return self._detect(chip_pass, rates.cpu().numpy(), samples, shifted)


class CalibratedChip(VirtualChip):
    """A virtual chip that takes its errors as known. It shows on a few images what a long run would give."""

    def _needs_no_fit(self, gradient: bool) -> bool:
        return True


def stand_in(config: RunConfig, seed: int, kind: type[VirtualChip] = VirtualChip) -> Backend:
    """A free and quick back end for a run. Feed-forward runs the network as it is defined, so the simulator does."""
    if LOWERINGS[config.lowering].feed_forward:
        return Simulator(config.hardware.noise.indistinguishability, config.samples, seed)
    return kind(config.hardware, config.lowering, config.samples, config.gradient, seed)
