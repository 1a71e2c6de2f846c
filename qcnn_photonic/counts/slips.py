"""Checks that a lab's counts are those of the settings that it was given, and names the slip if they are not."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..chip.hardware import Hardware, Noise
from .diagnosis import ChipFit, fit_chip
from .readings import Cells, Readings

Columns = Callable[[np.ndarray], Tensor]
"""Maps positions of settings to the (settings, 2, modes) amplitudes that their two photons should have."""

UNEXPLAINED = (
    "No usual slip in the numbering explains them. Check that they were taken for these phases, with the photons "
    "in the right modes, and that θ = π keeps a photon in its mode on your chip."
)

_JUDGED_SETTINGS = 64
_MOST_STRAY = 0.6
"""The share of coincidences that may fall outside the circuit. Even a barely usable mesh leaks less."""


@dataclass(frozen=True, eq=False)
class PairCounts:
    """Coincidences as a list: in `setting`, the detectors `first` and `second` clicked together `count` times."""

    setting: np.ndarray
    first: np.ndarray
    second: np.ndarray
    count: np.ndarray

    def select(self, rows: np.ndarray) -> "PairCounts":
        return PairCounts(self.setting[rows], self.first[rows], self.second[rows], self.count[rows])

    def within(self, settings: int, modes: int) -> np.ndarray:
        """Say for each entry whether its setting and both of its detectors exist."""
        low, high = np.minimum(self.first, self.second), np.maximum(self.first, self.second)
        return (self.setting >= 0) & (self.setting < settings) & (low >= 0) & (high < modes)

    def table(self, cells: Cells, settings: int) -> np.ndarray:
        """Add up the (settings, cells) counts. Pairs that the circuit does not use are left out."""
        modes, (first, second) = cells.circuit.modes, cells.detectors.numpy()
        own, place = self.select(self.within(settings, modes)), np.full((modes, modes), len(cells))
        place[first, second] = place[second, first] = np.arange(len(cells))
        table = np.zeros((settings, len(cells) + 1), np.int64)
        np.add.at(table, (own.setting, place[own.first, own.second]), own.count)
        return table[:, :-1]


class _Verdict(NamedTuple):
    misfit: float
    """The mesh error that the counts would need, with the light outside the circuit counted against them."""
    fits: bool
    slip: str


def numbering_fault(counts: PairCounts, cells: Cells, columns: Columns, settings: int, chip: Hardware) -> str | None:
    """Say why the counts are not those of these settings, and which usual slip would explain it. None if they are."""
    judged = np.random.default_rng(0).permutation(np.unique(counts.setting))[:_JUDGED_SETTINGS]
    sample = counts.select(np.isin(counts.setting, judged))
    verdicts = {}
    for slips in product((False, True), repeat=3):
        if _renumbered(counts, chip.modes, *slips).within(settings, chip.modes).all():
            misfit, fits = _judge(_renumbered(sample, chip.modes, *slips), cells, columns, chip)
            words = "the settings are numbered from 1", "the detectors are numbered from 1", "the modes are reversed"
            verdicts[slips] = _Verdict(
                misfit, fits, " and ".join(word for word, made in zip(words, slips, strict=True) if made)
            )
    as_given = verdicts.pop((False, False, False), _Verdict(math.inf, False, ""))
    best = min((each for each in verdicts.values() if each.fits), default=None)
    # A symmetric circuit may fit its mirror image about as well, which is no slip.
    if best is not None and as_given.misfit > max(0.3, 1.5 * best.misfit):
        return f"They fit if {best.slip}. Number them as the mesh's outputs and the settings are, from 0."
    return None if as_given.fits else UNEXPLAINED


def _renumbered(counts: PairCounts, modes: int, settings_from_1: bool, modes_from_1: bool, reverse: bool) -> PairCounts:
    first, second = counts.first - modes_from_1, counts.second - modes_from_1
    if reverse:
        first, second = modes - 1 - first, modes - 1 - second
    return PairCounts(counts.setting - settings_from_1, first, second, counts.count)


def _judge(counts: PairCounts, cells: Cells, columns: Columns, chip: Hardware) -> tuple[float, bool]:
    settings, own = np.unique(counts.setting, return_inverse=True)
    table = replace(counts, setting=own).table(cells, len(settings))
    fit = fit_chip(cells, Readings(table, table.sum(1), chip.noise), lambda rows: columns(settings[rows]), chip.modes)
    outside = counts.count[(counts.first != counts.second) & ~counts.within(settings.max() + 1, cells.circuit.modes)]
    stray = outside.sum() / max(1, outside.sum() + table.sum())
    return math.hypot(fit.assumed_mesh_error, stray), not fit.broken and stray <= _MOST_STRAY


def expected_rates(cells: Cells, columns: Tensor, noise: Noise, efficiencies: np.ndarray) -> np.ndarray:
    """Return the (settings, cells) coincidences per photon pair that a perfect mesh with those outputs gives."""
    rates = [cells.rates(block, noise).numpy() for block in columns.split(max(1, 2**20 // len(cells)))]
    return np.concatenate(rates).clip(min=0) * cells.efficiency(efficiencies).numpy()


def are_of_other_images(counts: np.ndarray, rates: np.ndarray, kinds: np.ndarray) -> bool:
    """Whether (settings, cells) counts fail to change from image to image as their expected `rates` do.

    Like images have like settings, so the counts of other images can pass for those of a poor mesh. But among the
    settings of one kind, such as every image's first, the measured shares follow the expected ones with a slope near 1.
    A barely usable mesh lowers it to about a half, and for other images it is 0.
    """
    measured, expected = _shares(counts), _shares(rates)
    for kind in np.unique(kinds):
        for shares in (measured, expected):
            shares[kinds == kind] -= shares[kinds == kind].mean(0)
    # Each setting gives its measured change along its expected one, so that no single unusual image decides.
    wanted = np.linalg.norm(expected, axis=1)
    seen, freedom = np.vecdot(measured, expected) / wanted.clip(min=1e-9), len(kinds) - len(np.unique(kinds)) - 1
    if freedom < 5 or wanted.sum() < 1e-6:
        return False
    slope = seen.sum() / wanted.sum()
    error = np.linalg.norm(seen - slope * wanted) / wanted.sum() * math.sqrt(len(kinds) / freedom)
    return bool(error < 0.3 and slope + 2.5 * error < 0.55)


def unlike_their_settings(counts: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Mark the settings whose counts lie far further from their `rates` than the rest, as if they were not dialled."""
    distances = 1 - np.sqrt(_shares(counts) * _shares(rates)).sum(1)  # This is the squared Hellinger distance.
    shot_noise = counts.shape[1] / 2 / counts.sum(1).clip(min=1)  # This is four times its usual part of that.
    # Where the photons nearly always share a detector, the few coincidences are mostly the mesh's errors.
    return (distances > 0.05 + 5 * np.median(distances) + shot_noise) & (rates.sum(1) > 0.25)


def _shares(table: np.ndarray) -> np.ndarray:
    return table / table.sum(1, keepdims=True).clip(min=1e-300)


def surprising_totals(readings: Readings, rates: np.ndarray, fit: ChipFit) -> np.ndarray:
    """Return by how many standard deviations each setting's total lies from what its counting time should give.

    Beside shot noise, a total may move by a twentieth for the source's drift, with the doubt of the
    efficiencies, and with the mesh error, which changes how often both photons reach one detector.
    """
    totals, expected = readings.counts.sum(1), rates.sum(1)
    bright = expected >= expected.mean() / 2
    pairs = readings.pairs * max(np.median((totals / readings.pairs)[bright] / expected[bright]), 1e-300)
    bunching = 2 * fit.assumed_mesh_error / math.sqrt(len(fit.output_efficiencies))
    usual = (0.05 + bunching + fit.efficiency_errors.mean()) * expected.clip(min=0.5) * pairs
    return (totals - expected * pairs) / np.sqrt(expected * pairs + 1 + usual**2)


def times_differ(surprises: np.ndarray) -> bool:
    """Whether the `surprising_totals` show unequal counting times throughout, and not just a few odd settings."""
    return math.sqrt(np.mean(surprises.clip(-4, 4) ** 2)) > 1.1 + 3 / math.sqrt(len(surprises))
