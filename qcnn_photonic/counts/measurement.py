"""Probabilities with their errors, to first order. All of it is float64 numpy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from .diagnosis import ChipFit
from .tally import Tally

_MAPS_AT_ONCE = 32

Image = int | tuple[int, ...]
"""An image's place in a Measurement. Several places in a row stand for one image that has all their tiles."""


@dataclass(frozen=True, eq=False)
class Covariance:
    """For each setting, the covariance of its K results: diag(`diagonal`) plus the symmetric part of `left`ᵀ `right`.

    The shapes are (settings, K), (settings, rows, K) and (settings, rows, K). Settings err independently.
    """

    diagonal: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, deviations: np.ndarray) -> "Covariance":
        """Return the covariance of a sum of independent errors: a standard normal times each row of `deviations`."""
        return cls(np.zeros((len(deviations), deviations.shape[2])), deviations, deviations)

    def variances(self, settings: slice, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return the variance of each outcome of x - `shares` Σ x, where x is a weighted sum of the settings."""
        own, with_total = (weights**2 @ each[settings] for each in self._moments)
        return own - 2 * shares * with_total + shares**2 * with_total.sum()

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """(settings, K) each: the variance of a result, and its covariance with the sum of its setting's results."""
        left, right = self.left, self.right
        with_total = (np.einsum("srk,sr->sk", left, right.sum(2)) + np.einsum("srk,sr->sk", right, left.sum(2))) / 2
        return self.diagonal + np.einsum("srk,srk->sk", left, right), self.diagonal + with_total

    def matrix(self, settings: slice, slopes: np.ndarray) -> np.ndarray:
        """Return the (C, C) covariance of sums over the settings' results, with (settings, K, C) `slopes`."""
        flat = slopes.reshape(-1, count := slopes.shape[2])
        left, right = ((rows[settings] @ slopes).reshape(-1, count) for rows in (self.left, self.right))
        total = (flat.T * self.diagonal[settings].ravel()) @ flat + left.T @ right
        return (total + total.T) / 2


def shot_noise(tally: Tally, conditional: bool, sampled: bool) -> Covariance:
    """Return the covariance that shot noise gives each setting's `Tally.results`.

    With d for `squares`, a rate has the variance d / pairs². Shares R of the total X have the covariance
    (diag d - d Rᵀ - R dᵀ + Σd R Rᵀ) / X², in which Σd counts the events with no outcome too.
    """
    sums, squares, events, pairs = (each.numpy() for each in tally)
    nothing = np.zeros((len(sums), 0, sums.shape[1] - 1))
    if not sampled:
        return Covariance.of(nothing)
    # One pseudocount, spread evenly, keeps an outcome that was never seen from looking certain. Rates take only
    # half of one, since at the fewest samples an image keeps just two or three real ones.
    pseudocount = 1 / sums.shape[1]
    if conditional:
        return Covariance((squares[:, :-1] + pseudocount / 2) / pairs**2, nothing, nothing)
    sums, squares = sums + pseudocount, squares + pseudocount
    totals = sums.sum(1, keepdims=True)
    spread = squares / totals**2 * (events + 1) / np.maximum(events - 1, 1)
    shares, own = sums[:, :-1] / totals, spread[:, :-1]
    return Covariance(own, (spread.sum(1, keepdims=True) * shares - 2 * own)[:, None], shares[:, None])


@dataclass(frozen=True, eq=False)
class EfficiencyDoubt:
    """How the errors of the fitted efficiencies move the results. They move all settings of a calibration together.

    If the log efficiencies are ε too low, the result R[s, o] is too high by R[s, o] (`photons`[o] - `clicks`[s]) · ε.

    Attributes:
        deviations: (calibrations, modes, modes), each fit's `ChipFit.deviations`.
        shares: (calibrations, settings), each calibration's share of a setting's counts.
        results: (settings, K), the expected R.
        clicks: (settings, modes), each output's clicks per event in the total that R is divided by, if there is one.
        photons: (K, modes), each outcome's photons in each output.
    """

    deviations: np.ndarray
    shares: np.ndarray
    results: np.ndarray
    clicks: np.ndarray
    photons: np.ndarray

    def mixed(self, settings: slice, weights: np.ndarray, conditional: bool) -> np.ndarray:
        """Return the (calibrations · modes, K) deviations of a weighted sum of settings, normalised if conditional."""
        results, parts = self.results[settings], (self.shares[:, settings] * weights)[:, None]
        slopes = self.photons.T * (parts @ results) - (self.clicks[settings].T * parts) @ results
        rows = (self.deviations @ slopes).reshape(-1, results.shape[1])
        if not conditional:
            return rows
        mixed = weights @ results
        total = mixed.sum() or 1.0
        return (rows - rows.sum(1, keepdims=True) * mixed / total) / total


@dataclass(frozen=True, eq=False)
class Measurement:
    """The probabilities that a back end found for some images, with their errors.

    Each tile has a row, image after image, and an image without tiles is one tile.

    Attributes:
        tiles: (rows, K), each tile's probabilities.
        shares: (images, tiles), each tile's share of its image's probability. None if there are no tiles.
        terms: For each row, its settings and their weights. Under "probed" all rows share their settings.
        shots: The covariance of each setting's results that is due to shot noise.
        mesh: The covariance of each setting's results that is due to the mesh error, and to a drifting source.
        bias: (rows, K), how far g2 and the mesh error move the probabilities on average.
        doubt: The effect of errors in the fitted efficiencies. None if nothing was fitted.
        totals: (rows,), what conditional probabilities were divided by.
        fits: The fit of the chip for each calibration in the run.
        counts: (settings, cells), a chip's raw counts. None without shot noise.
        detector_pairs: (cells, 2), the two outputs of each cell. None if the cells are outcomes.
        indistinguishability: The chip's when it took the counts, as fitted. None for the simulator.
    """

    tiles: np.ndarray
    shares: np.ndarray | None
    terms: Sequence[tuple[slice, np.ndarray]]
    shots: Covariance
    mesh: Covariance
    bias: np.ndarray
    doubt: EfficiencyDoubt | None = None
    totals: np.ndarray | None = None
    fits: tuple[ChipFit, ...] = ()
    counts: np.ndarray | None = None
    detector_pairs: np.ndarray | None = None
    indistinguishability: float | None = None

    @classmethod
    def of_counts(cls, counts: np.ndarray, shares: np.ndarray | None, sampled: bool) -> "Measurement":
        """Build the simulator's measurement from (rows, K) counts, or from probabilities if not `sampled`."""
        sums = torch.from_numpy(np.pad(counts.astype(float), ((0, 0), (0, 1))))
        events, zeros = sums.sum(1, keepdim=True), np.zeros(counts.shape)
        shots = shot_noise(Tally(sums, sums, events, events), False, sampled)
        terms = [(slice(row, row + 1), np.ones(1)) for row in range(len(counts))]
        found = counts / events.numpy().clip(min=1) if sampled else counts
        return cls(found, shares, terms, shots, Covariance.of(zeros[:, None][:, :0]), zeros)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(images, tiles · K)."""
        shares = self.shares
        return self.tiles if shares is None else (self.tiles * shares.reshape(-1, 1)).reshape(len(shares), -1)

    def variances(self, image: Image, maps: np.ndarray | None = None) -> np.ndarray:
        """Return the mean square error against the simulator of each probability, or of (C, tiles · K) linear maps."""
        common = self.common_errors(image)
        if maps is None:
            own = [self.shots.variances(*tile) + self.mesh.variances(*tile) for tile in self._linearised(image)]
        else:
            parts = np.split(maps, range(_MAPS_AT_ONCE, len(maps), _MAPS_AT_ONCE))
            own, common = [self.random_errors(image, part).sum(0).diagonal() for part in parts], common @ maps.T
        return np.concatenate(own).clip(min=0) + np.square(common).sum(0)

    def random_errors(self, image: Image, maps: np.ndarray) -> np.ndarray:
        """Return the (2, C, C) covariances that shot noise and the mesh error give (C, tiles · K) linear maps.

        Tiles may share settings, so the maps are carried back to the settings' results, which err independently.
        """
        tiles = self._linearised(image)
        start, stop = tiles[0][0].start, tiles[-1][0].stop
        slopes = np.zeros((stop - start, self.tiles.shape[1], len(maps)))
        for (settings, weights, shares), own in zip(tiles, np.split(maps, len(tiles), axis=1), strict=True):
            centred = np.ascontiguousarray(own.T) - own @ shares
            slopes[settings.start - start : settings.stop - start] += np.multiply.outer(weights, centred)
        return np.stack([source.matrix(slice(start, stop), slopes) for source in (self.shots, self.mesh)])

    def common_errors(self, image: Image) -> np.ndarray:
        """Return the (variables, tiles · K) deviations that move all images together: the bias, then the doubt."""
        tiles, conditional = [], self.totals is not None
        for row, share in self._rows(image):
            doubt = [] if self.doubt is None else [self.doubt.mixed(*self.terms[row], conditional)]
            tiles.append(share * np.vstack([self.bias[row], *doubt]))
        return np.hstack(tiles)

    def _rows(self, image: Image) -> list[tuple[int, float]]:
        """Return the row and the share of each of an image's tiles."""
        tiles = 1 if self.shares is None else self.shares.shape[1]
        rows = [each * tiles + tile for each in np.atleast_1d(image) for tile in range(tiles)]
        return [(row, 1.0 if self.shares is None else self.shares.flat[row]) for row in rows]

    def _linearised(self, image: Image) -> list[tuple[slice, np.ndarray, np.ndarray]]:
        """Return each tile's settings, weights and p. If their weighted sum errs by x, the tile does by x - p Σ x."""
        tiles = []
        for row, share in self._rows(image):
            (settings, weights), p = self.terms[row], np.zeros(self.tiles.shape[1])
            if self.totals is not None:  # Where next to no light was seen, it may have been as much as its own noise.
                noise = np.sqrt((weights**2 @ self.shots.diagonal[settings]).sum())
                share, p = share / (max(self.totals[row], noise) or 1.0), self.tiles[row]
            tiles.append((settings, share * weights, p))
        return tiles
