"""Runs a model on a lab's own chip, through one function of the lab's that dials phases and counts."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._support import limits
from ..chip.clements import phases_for
from ..chip.hardware import load_hardware
from ..chip.shots import FEWEST_SAMPLES
from ..counts.diagnosis import ChipFit
from ..counts.readings import Readings
from ..counts.slips import PairCounts, expected_rates, numbering_fault, surprising_totals, times_differ
from ..errors import HardwareError, InputError, InputTypeError, SamplingError, brief, counted
from ..lowerings import ROUNDING, Lowered
from ..simulator import State
from .base import choose_seed
from .chip import ChipBackend
from .chip_pass import ChipPass
from .config import HardwareSource
from .error_bars import PassResults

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
        super().__init__(chip, lowering, samples, gradient)
        self.seed = choose_seed(seed)
        self.fits: tuple[ChipFit, ...] = ()
        self._measure = measure

    def __repr__(self) -> str:
        return f"LabBackend({self.hardware.name!r}, {self.lowering!r}, samples={self.samples})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # A copied model runs on the same bench.

    def _tolerance(self, state: State) -> float:
        return ROUNDING

    def _allocate(self, lowered: Lowered) -> np.ndarray:
        """Give every setting the mean of their samples. Even without `samples` they are counts, and not exact rates."""
        by_weight = super()._allocate(lowered)
        return np.full(len(lowered), FEWEST_SAMPLES if by_weight is None else math.ceil(by_weight.mean()))

    def _read(self, chip_pass: ChipPass, shifted: bool) -> Iterator[Readings]:
        rows, angles, rule = torch.arange(len(chip_pass.lowered)), chip_pass.angles, chip_pass.rule
        if not shifted:
            yield self._count(chip_pass, chip_pass.columns(rows, angles), None)
            return
        done = 0
        for shifts in torch.from_numpy(rule.shifts).split(max(1, _SETTINGS_PER_CALL // len(rows))):
            moved = (angles.index_add(0, torch.tensor(rule.angles), shift) for shift in shifts)
            columns = torch.cat([chip_pass.columns(rows, each) for each in moved])
            yield self._count(chip_pass, columns, done + np.arange(len(columns)))
            done += len(columns)

    def _count(self, chip_pass: ChipPass, columns: Tensor, shifted_positions: np.ndarray | None) -> Readings:
        """Have the lab count the settings that send the photons to these (settings, 2, modes) amplitudes."""
        chip, cells, columns = self.hardware, chip_pass.cells, columns.detach().cpu()
        assert chip_pass.samples is not None
        inputs = chip.input_modes or chip_pass.circuit.photons
        theta, phi = phases_for(columns.resolve_conj().numpy(), chip.modes, inputs, chip_pass.mesh_rng)
        reply = self._measure(theta, phi, None if self.samples is None else int(chip_pass.samples[0]))
        counts = _checked_reply(reply, len(columns), chip.modes)
        table = counts.table(cells, len(columns))
        if not self.fits and shifted_positions is None and len(counts.count):
            fault = numbering_fault(counts, cells, lambda rows: columns[rows], len(columns), chip)
            if fault is not None:
                raise InputError(f"The counts from `measure` do not fit the phases that it was given. {fault}")
        empty = ~table.any(1)
        if empty.all() if chip_pass.circuit.conditional else empty.any():
            settings = counted(len(table), "setting")
            raise SamplingError(f"`measure` gave no coincidence for {empty.sum():,} of {settings}. Count for longer.")
        # The time may differ from one call to the next, so each call's exposure is taken from its own total.
        pairs = table.sum() / expected_rates(cells, columns, chip.noise, np.ones(cells.circuit.modes)).sum()
        return Readings(table, np.full(len(table), pairs), chip.noise, shifted_positions)

    def _forward(self, chip_pass: ChipPass) -> PassResults:
        found = super()._forward(chip_pass)
        [readings], [fit] = found.readings, found.fits
        if fit.broken:
            raise InputError(
                f"The counts from `measure` are mostly noise: they fit a mesh error of {fit.mesh_error:.2f}. "
                "Check the chip's calibration."
            )
        if chip_pass.circuit.conditional:
            columns = chip_pass.columns(torch.arange(len(chip_pass.lowered)), chip_pass.angles).detach().cpu()
            rates = expected_rates(chip_pass.cells, columns, readings.noise, fit.output_efficiencies)
            if times_differ(surprising_totals(readings, rates, fit)):
                raise InputError(
                    "The totals from `measure` show that it counted some settings for longer than others. "
                    "This network needs rates, so count every setting of a call for the same time."
                )
        self.fits = found.fits
        return found


def _checked_reply(reply: ArrayLike, settings: int, modes: int) -> PairCounts:
    expected = f"Expected `measure` to return counts of the shape {(settings, modes, modes)}"
    try:
        array = np.asarray(reply.detach().cpu() if isinstance(reply, Tensor) else reply)
    except ValueError:
        raise InputError(f"{expected}; got rows of different lengths.") from None
    if array.dtype.kind not in "iuf":
        raise InputTypeError(f"{expected}; got {brief(reply)}.")
    if array.shape != (settings, modes, modes):
        raise InputError(f"{expected}; got the shape {array.shape}.")
    places = np.triu(array).nonzero()
    values = array[places].astype(float)
    if not (right := (values > 0) & (values <= limits.SAMPLES) & (values == values.round())).all():
        place = [int(axis[right.argmin()]) for axis in places]
        raise InputError(
            f"Expected `measure` to return raw counts, which are whole numbers from 0; got {array[*place]} at {place}."
        )
    setting, first, second = places
    return PairCounts(setting, first, second, values.astype(np.int64))
