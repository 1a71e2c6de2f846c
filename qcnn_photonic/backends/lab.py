"""Runs a model on a lab's own chip, through one function of the lab's that dials phases and counts."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._support import limits
from ..chip.circuit import Sweep
from ..chip.clements import phases_for
from ..chip.hardware import load_hardware
from ..chip.shots import FEWEST_SAMPLES
from ..counts.readings import Readings
from ..counts.slips import checked_counts, expected_rates
from ..errors import HardwareError, InputError, InputTypeError, brief
from ..lowerings import ROUNDING, Lowered
from ..simulator import State
from .chip import ChipBackend
from .chip_pass import ChipPass
from .config import HardwareSource

_SETTINGS_PER_CALL = 4096
"""A backward pass is cut into calls of `measure` of about this many settings, which bounds their memory."""


class LabBackend(ChipBackend):
    """A passive chip on your own bench. Its counts go through the same estimator as the cloud's.

    Args:
        hardware: The path of the chip's config, or a `Hardware`. Its `input_modes` say where the two photons enter.
        measure: Your function `measure(theta, phi, samples)`. The phases are two (settings, interferometers) arrays, in
            the order of an export's phases.csv. `samples` is the coincidences wanted of a setting, or None. It counts
            every setting for the same time, and returns (settings, modes, modes) whole numbers, with the pair of
            detectors (m, n) at [m, n] for m ≤ n.
        lowering: "routed", "probed" or "folded". The default is the model's, or else "routed".
        samples: The two-photon events per image, or for the whole batch under "probed". They are shared equally among
            the settings. None leaves the counting time to `measure`.
        gradient: "shift", "spsa" or "simulator".
        seed: Of SPSA's directions and of the phases that the network leaves free. If None, torch's generator draws it.

    Attributes:
        fits: What the counts of the last forward pass showed of the chip.
    """

    def __init__(
        self,
        hardware: HardwareSource,
        measure: Callable[[np.ndarray, np.ndarray, int | None], ArrayLike],
        lowering: str | None = None,
        samples: int | None = None,
        gradient: str = "shift",
        seed: int | None = None,
    ) -> None:
        chip = load_hardware(hardware).model_copy(update={"feed_forward": False})
        if not callable(measure):
            raise InputTypeError(f"Expected a function of theta, phi and samples as `measure`; got {brief(measure)}.")
        if chip.modes > limits.MESH_MODES:
            raise HardwareError(f"A lab's mesh may have {limits.MESH_MODES} modes; {chip.name} has {chip.modes:,}.")
        super().__init__(chip, lowering, samples, gradient, seed)
        self._measure = measure

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # A copied model runs on the same bench.

    def _tolerance(self, state: State) -> float:
        return ROUNDING

    def _distinct(self, sweeps: list[Sweep]) -> list[Sweep]:
        return sweeps  # A lab dials every one.

    def _allocate(self, lowered: Lowered) -> np.ndarray:
        """Give every setting the mean of their samples. Even without `samples` they are counts, and not exact rates."""
        by_weight = super()._allocate(lowered)
        return np.full(len(lowered), FEWEST_SAMPLES if by_weight is None else math.ceil(by_weight.mean()))

    def _read(self, chip_pass: ChipPass, shifted: bool) -> Iterator[Readings]:
        rows = torch.arange(len(chip_pass.lowered))
        if not shifted:
            yield self._count(chip_pass, chip_pass.columns(rows, chip_pass.angles), None)
            return
        for shifts in torch.arange(len(chip_pass.rule.shifts)).split(max(1, _SETTINGS_PER_CALL // len(rows))):
            moved = map(chip_pass.shifted_angles, torch.from_numpy(chip_pass.rule.shifts)[shifts])
            columns = torch.cat([chip_pass.columns(rows, angles) for angles in moved])
            yield self._count(chip_pass, columns, (shifts[:, None] * len(rows) + rows).flatten().numpy())

    def _count(self, chip_pass: ChipPass, columns: Tensor, shifted_positions: np.ndarray | None) -> Readings:
        """Have the lab count the settings that send the photons to these (settings, 2, modes) amplitudes."""
        chip, cells, columns = self.hardware, chip_pass.cells, columns.detach().cpu()
        assert chip_pass.samples is not None
        inputs = chip.input_modes or chip_pass.circuit.photons
        theta, phi = phases_for(columns.resolve_conj().numpy(), chip.modes, inputs, chip_pass.mesh_rng)
        reply = self._measure(theta, phi, None if self.samples is None else int(chip_pass.samples[0]))
        counts = _checked_reply(reply, len(columns), chip.modes)
        table = counts[:, *cells.detectors.numpy()]
        # The time may differ from one call to the next, so each call's exposure is taken from its own total.
        pairs = np.full(len(table), table.sum() / expected_rates(cells, columns, chip.noise).sum())
        if shifted_positions is not None:
            return Readings(table, pairs, chip.noise, shifted_positions)
        readings, fit, _ = checked_counts(counts, pairs, cells, columns, chip, "from `measure`", mixed=True)
        chip_pass.fits.append(fit)
        return readings


def _checked_reply(reply: ArrayLike, settings: int, modes: int) -> np.ndarray:
    expected = f"Expected `measure` to return counts of the shape {(settings, modes, modes)}"
    try:
        array = np.asarray(reply.detach().cpu() if isinstance(reply, Tensor) else reply)
    except ValueError:
        raise InputError(f"{expected}; got rows of different lengths.") from None
    if array.dtype.kind not in "iuf":
        raise InputTypeError(f"{expected}; got {brief(reply)}.")
    if array.shape != (settings, modes, modes):
        raise InputError(f"{expected}; got the shape {array.shape}.")
    counts = np.triu(array).astype(float)
    for place in np.argwhere(~((counts >= 0) & (counts <= limits.SAMPLES) & (counts == counts.round())))[:1].tolist():
        raise InputError(f"{expected}: raw counts, which are whole numbers from 0; got {array[*place]} at {place}.")
    return counts.astype(np.int64)
