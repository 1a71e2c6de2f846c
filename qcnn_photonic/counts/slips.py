"""Checks that a lab's counts are those of its settings, and names the detectors that are swapped or dead."""

import numpy as np
from torch import Tensor

from ..chip.hardware import Hardware, Noise
from ..errors import InputError, SamplingError
from .diagnosis import ChipFit, fit_chip
from .efficiencies import normalised
from .readings import Cells, Readings

_MOST_DRIFT, _ODD_TOTAL = 0.2, 0.5
"""A source may move the totals by this share in root mean square, and a single one by this. More is unequal time."""

_MOST_MATCHED = 2**20  # The settings × pairs of detectors from which a swap is looked for.


def checked_counts(
    counts: np.ndarray, seconds: np.ndarray, cells: Cells, columns: Tensor, chip: Hardware, origin: str, mixed: bool
) -> tuple[Readings, ChipFit, dict[int, str]]:
    """Refuse counts that are not of these settings. Return their readings, their fit, and each odd setting's fault.

    Args:
        counts: (settings, chip modes, chip modes), with the pair of detectors (m, n) at [m, n] for m ≤ n.
        seconds: (settings,), each one's counting time, in any unit. It is 0 for a setting that was not counted.
        cells: The pairs that the circuit uses.
        columns: (settings, 2, modes), the amplitudes that the two photons should have.
        chip: The lab's chip.
        origin: Where the counts came from, for messages.
        mixed: Whether an input or tile adds up several settings. A lone one is divided by its own total.
    """
    table, misfit = counts[:, *cells.detectors.numpy()], f"The counts {origin} do not fit the phases that were given"
    fit = fit_chip(cells, Readings(table, seconds, chip.noise), lambda rows: columns[rows], chip.modes)
    even = expected_rates(cells, columns, fit.applied_to(chip.noise))
    counts = np.triu(counts, int(cells.circuit.threshold))
    if not counts.any():
        raise SamplingError(f"There is no coincidence in the counts {origin}. Count for longer.")
    if fault := _detector_fault(counts, even, cells, fit):
        raise InputError(f"{misfit}: {fault}. Check the cables, and that the numbers run from 0 and are not reversed.")
    rates = even * cells.efficiency(fit.output_efficiencies).numpy()
    if fit.broken or table.sum() < counts.sum() / 3 or _are_of_other_images(table[:512], rates[:512]):
        raise InputError(
            f"{misfit}. Check that they were taken for these phases, that settings and detectors are numbered from 0, "
            "that the photons enter the right modes, and that θ = π keeps a photon in its mode on your chip."
        )
    odd = dict.fromkeys(_not_dialled(table, rates).tolist(), "has counts that do not fit its phases")
    # No light is a result where rates are measured. Shares need an event, and do not depend on the totals.
    counted, drift = seconds > 0 if cells.circuit.conditional else table.any(1), np.zeros(len(table))
    if cells.circuit.conditional and not mixed:  # It may have been counted for any time, which its total then tells.
        seconds = counted * table.sum(1).clip(min=1) / rates.sum(1).clip(min=0.01)
    elif cells.circuit.conditional:
        drift[counted] = _drift(table.sum(1)[counted], rates.sum(1)[counted], seconds[counted], fit, origin)
    odd |= dict.fromkeys(np.flatnonzero(drift > _ODD_TOTAL).tolist(), "has a total that does not fit its counting time")
    odd |= dict.fromkeys(np.flatnonzero(~counted).tolist(), "has no counts")
    return Readings(table, seconds, chip.noise, drift=drift), fit, odd


def expected_rates(cells: Cells, columns: Tensor, noise: Noise) -> np.ndarray:
    """Return the (settings, cells) coincidences per photon pair that a perfect mesh with even outputs gives."""
    rates = [cells.rates(block, noise).numpy() for block in columns.split(max(1, 2**20 // len(cells)))]
    return np.concatenate(rates).clip(min=0)


def _is_clear(gains: np.ndarray) -> bool:
    """Whether a rival's separate gains in fit add up to three standard errors. That takes ten of them."""
    return bool(gains.sum() > 3 * np.linalg.norm(gains) + 1e-9)


def _detector_fault(counts: np.ndarray, rates: np.ndarray, cells: Cells, fit: ChipFit) -> str | None:
    """Name the detectors that count another mode's light, or none, given the `rates` of the circuit's cells."""
    rows, modes = slice(None, None, 1 + counts.size // _MOST_MATCHED), np.arange(counts.shape[1])
    sample, light = counts[rows], np.zeros(counts[rows].shape)
    light[:, *cells.detectors.numpy()] = rates[rows]
    seen, light = normalised(sample + sample.mT, (1, 2)), normalised(light + light.mT, (1, 2))
    leak = (min(fit.assumed_mesh_error, 0.3) / len(modes)) ** 2  # Swapped cables inflate the fitted mesh error.
    wanted = (light + leak + 1e-12) * sample.any((1, 2), keepdims=True)
    order, given = modes, _misfit(seen, wanted, modes)
    for rival in _rival_orders(seen, wanted):
        matched, changed = _misfit(seen, wanted, rival), rival != order
        if given[:, changed].sum() > 1.5 * matched[:, changed].sum() and _is_clear(np.triu(given - matched)):
            order, given = rival, matched
    # A mode outside the circuit has no light to be known by.
    if moved := modes[(order != modes) & (light.sum((0, 1)) > 0)[order]].tolist():
        if len(pair := sorted({*moved, *order[moved]})) == 2:
            return f"detectors {pair[0]} and {pair[1]} are swapped"
        return ", ".join(f"detector {detector} has the light of mode {order[detector]}" for detector in moved)
    clicks, due = counts.sum((0, 1)) + counts.sum((0, 2)), 2 * counts.sum((1, 2)) @ normalised(rates @ cells.photons)
    dead = np.flatnonzero(50 * (clicks[: len(due)] + 1) < due)
    return ", ".join(f"detector {detector} is dead or dark" for detector in dead) or None


def _rival_orders(seen: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two guesses at each detector's mode: the best single swap, and the best match of all, from each one's clicks.

    A swap leaves the other detectors in place, so the coincidences with them tell it from very few settings.
    """
    from scipy.optimize import linear_sum_assignment  # It is slow to import, and only a lab needs it.

    wanted, swapped = normalised(wanted, (0, 2)), np.arange(seen.shape[1])
    likeness = np.tensordot(np.sqrt(seen), np.sqrt(wanted), ((0, 2), (0, 2))) ** 2
    gains = likeness - likeness.diagonal()[:, None]
    first, second = divmod((gains + gains.T).argmax(), len(gains))
    swapped[[first, second]] = second, first
    return swapped, linear_sum_assignment((np.sqrt(seen.sum(2)).T @ np.sqrt(wanted.sum(2))) ** 2, maximize=True)[1]


def _misfit(seen: np.ndarray, wanted: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each pair's squared error with the modes in that order and fitted efficiencies. Roots make the noise even."""
    model = wanted[:, order][..., order]
    for _ in range(4):  # Each detector's factor acts on its partners too, so a full step would overshoot.
        factors = (seen.sum((0, 1)) / normalised(model, (1, 2)).sum((0, 1)).clip(min=1e-30)) ** 0.75
        model = model * np.outer(factors, factors)
    return np.square(np.sqrt(seen) - np.sqrt(normalised(model, (1, 2))))


def _are_of_other_images(counts: np.ndarray, rates: np.ndarray) -> bool:
    """Whether the mean of the settings most like it fits each setting's shares better than it does itself.

    Like images have like settings, so the counts of other images could else pass for those of a poor mesh.
    """
    seen, wanted = normalised(counts), normalised(rates)
    nearest = np.argsort(np.square(wanted).sum(1) - 2 * wanted @ wanted.T)[:, :8]
    return _is_clear((np.square(seen - wanted) - np.square(seen - wanted[nearest].mean(1))).sum(1) * seen.any(1))


def _not_dialled(counts: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Return the settings whose counts lie far further from their `rates` than the rest."""
    distances = 1 - np.sqrt(normalised(counts) * normalised(rates)).sum(1)  # This is the squared Hellinger distance.
    shot_noise = counts.shape[1] / 2 / counts.sum(1).clip(min=1)  # This is four times its usual part of that.
    # Where the photons nearly always share a detector, the few coincidences are mostly the mesh's errors.
    far = distances > 0.05 + 5 * np.median(distances[counts.any(1)]) + shot_noise
    return np.flatnonzero(far & (rates.sum(1) > 0.25))


def _drift(totals: np.ndarray, rates: np.ndarray, seconds: np.ndarray, fit: ChipFit, origin: str) -> np.ndarray:
    """Return each setting's `Readings.drift`: the totals' spread beyond noise, or an odd total's own error."""
    bright = rates >= rates.mean() / 2
    pairs = seconds * max(np.quantile((totals / seconds)[bright] / rates[bright], [0.25, 0.75]).mean(), 1e-30)
    scale = pairs * rates.clip(min=0.5)  # A dim setting's total is mostly the mesh's error, and not its time.
    errors = np.abs(totals - pairs * rates) / scale
    # The mesh error changes how often both photons reach one detector.
    noise = 1 / scale + 2 * fit.assumed_mesh_error**2 / len(fit.output_efficiencies)
    excess = np.mean(errors.clip(max=_ODD_TOTAL) ** 2 - noise)
    if excess > _MOST_DRIFT**2 + 4 * noise.mean() / np.sqrt(len(totals)):
        raise InputError(
            f"The totals {origin} differ by more than a source drifts, and this network needs rates. "
            "Count every setting for the same time or, in a file, give each setting's time as `seconds`."
        )
    return np.where(errors > _ODD_TOTAL + 4 * np.sqrt(noise), errors, np.sqrt(max(excess, 0)))
