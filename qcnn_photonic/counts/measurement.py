"""Probabilities with their errors, to first order. All of it is float64 numpy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from .diagnosis import ChipFit
from .tally import Tally


class Errors(Protocol):
    """What can be asked about the errors of an image's probabilities. `Covariance` documents it."""

    def variances(self, maps: np.ndarray | None = None) -> np.ndarray: ...
    def matrix(self, maps: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance matrix of K outcomes, kept as diag(`diagonal`) plus the symmetric part of `left`ᵀ `right`.

    The shapes are (K,), (rows, K) and (rows, K). With one more axis in front, it holds one for each setting.
    """

    diagonal: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, deviations: np.ndarray) -> "Covariance":
        """Return the covariance of a sum of independent errors: a standard normal times each row of `deviations`."""
        return cls(np.zeros(deviations.shape[:-2] + deviations.shape[-1:]), deviations, deviations)

    def __add__(self, other: "Covariance") -> "Covariance":
        left, right = np.concatenate([self.left, other.left], -2), np.concatenate([self.right, other.right], -2)
        return Covariance(self.diagonal + other.diagonal, left, right)

    def mixed(self, settings: slice, weights: np.ndarray) -> "Covariance":
        """Return the covariance of a weighted sum of independent settings."""
        squares, shape = weights**2, (-1, self.diagonal.shape[-1])
        left = self.left[settings] * squares[:, None, None]
        return Covariance(squares @ self.diagonal[settings], left.reshape(shape), self.right[settings].reshape(shape))

    def divided(self, shares: np.ndarray, total: float) -> "Covariance":
        """Return the covariance of `shares` = x / `total`, where this is the covariance of x and `total` is Σ x."""
        left, right = ((rows - rows.sum(1, keepdims=True) * shares) / total for rows in (self.left, self.right))
        diagonal = self.diagonal / total**2
        return Covariance(
            diagonal, np.vstack([left, diagonal.sum() * shares - 2 * diagonal]), np.vstack([right, shares])
        )

    def variances(self, maps: np.ndarray | None = None) -> np.ndarray:
        """Return the variance of each outcome, or of each of the (C, K) linear `maps` of the outcomes."""
        if maps is None:
            return (self.diagonal + (self.left * self.right).sum(0)).clip(min=0)
        parts = np.array_split(maps, 1 + len(maps) * len(self.left) // 2**22)
        rest = np.concatenate([((part @ self.left.T) * (part @ self.right.T)).sum(1) for part in parts])
        return (maps**2 @ self.diagonal + rest).clip(min=0)

    def matrix(self, maps: np.ndarray) -> np.ndarray:
        """Return the (C, C) covariance matrix of the (C, K) linear `maps` of the outcomes."""
        rest = (maps @ self.left.T) @ (self.right @ maps.T)
        return (maps * self.diagonal) @ maps.T + (rest + rest.T) / 2


def shot_noise(tally: Tally, conditional: bool, sampled: bool) -> Covariance:
    """Return the covariance that shot noise gives each setting's `Tally.results`.

    With d for `squares`, a rate has the variance d / pairs². Shares R of the total X have the covariance
    (diag d - d Rᵀ - R dᵀ + Σd R Rᵀ) / X², in which Σd counts the events with no outcome too.
    """
    sums, squares, events, pairs = (each.numpy() for each in (tally.sums, tally.squares, tally.events, tally.pairs))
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

    Attributes:
        lowering: The name of the lowering that ran.
        probabilities: (images, K).
        terms: For each image, its settings and their weights.
        shots: The covariance of each setting's results that is due to shot noise.
        mesh: The covariance of each setting's results that is due to the mesh error, and to a drifting source.
        bias: (images, K), how far g2 and the mesh error move the probabilities on average.
        doubt: The effect of errors in the fitted efficiencies. None if nothing was fitted.
        totals: (images,), what conditional probabilities were divided by.
        fits: The fit of the chip for each calibration in the run.
        counts: (settings, cells), a chip's raw counts. None without shot noise.
        detector_pairs: (cells, 2), the two outputs of each cell. None if the cells are outcomes.
        indistinguishability: The chip's when it took the counts. None for the simulator, which has only its own.
    """

    lowering: str
    probabilities: np.ndarray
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
    def of_counts(cls, counts: np.ndarray, sampled: bool) -> "Measurement":
        """Build the simulator's measurement from (images, K) counts, or from probabilities if not `sampled`."""
        sums = torch.from_numpy(np.pad(counts.astype(float), ((0, 0), (0, 1))))
        events = sums.sum(1, keepdim=True)
        shots = shot_noise(Tally(sums, sums, events, events), False, sampled)
        terms = [(slice(image, image + 1), np.ones(1)) for image in range(len(counts))]
        zeros = np.zeros(counts.shape)
        found = counts / events.numpy().clip(min=1) if sampled else counts
        return cls("simulator", found, terms, shots, Covariance.of(zeros[:, None][:, :0]), zeros)

    def random_errors(self, image: int) -> tuple[Errors, Errors]:
        """Return the covariances of one image's probabilities that shot noise and the mesh error cause."""
        return self.carried(self.shots, image), self.carried(self.mesh, image)

    def carried(self, source: Covariance, image: int) -> Covariance:
        """Carry the covariances of the settings' results to that of one image's probabilities."""
        mixed = source.mixed(*self.terms[image])
        return mixed if self.totals is None else mixed.divided(self.probabilities[image], self.divisor(image))

    def divisor(self, image: int) -> float:
        """Return an image's total. Where next to no light was seen, it may well have been as large as its own noise."""
        assert self.totals is not None
        settings, weights = self.terms[image]
        return max(self.totals[image], np.sqrt((weights**2 @ self.shots.diagonal[settings]).sum())) or 1.0

    def common_errors(self, image: int) -> np.ndarray:
        """Return the (rows, K) deviations that move all images of a run together: the bias, and the fit's doubt.

        A row stands for the same random variable in every image.
        """
        if self.doubt is None:
            return self.bias[image][None]
        return np.vstack([self.bias[image], self.doubt.mixed(*self.terms[image], conditional=self.totals is not None)])

    def errors(self, image: int) -> Errors:
        """Return the mean square error of one image's probabilities against the simulator's, biases included."""
        shots, mesh = self.carried(self.shots, image), self.carried(self.mesh, image)
        return shots + mesh + Covariance.of(self.common_errors(image))
