"""Joins the measurements of tiles into those of whole images."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from .measurement import Covariance, Measurement

_MAPS_AT_ONCE = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class JoinedMeasurement(Measurement):
    """A measurement of tiles, whose `probabilities`, `bias` and errors are those of whole images.

    Attributes:
        tiles: The measurement with a row for each tile, image after image.
        shares: (images, tiles), each tile's share of its image's probability.
    """

    tiles: Measurement
    shares: np.ndarray

    @classmethod
    def of(cls, tiles: Measurement, shares: np.ndarray) -> Self:
        figures = {field.name: getattr(tiles, field.name) for field in fields(tiles)}
        for name in ("probabilities", "bias"):
            figures[name] = (figures[name] * shares.reshape(-1, 1)).reshape(len(shares), -1)
        return cls(**figures, tiles=tiles, shares=shares)

    def random_errors(self, image: int) -> tuple["JoinedErrors", "JoinedErrors"]:
        return JoinedErrors(self, image, (self.shots,)), JoinedErrors(self, image, (self.mesh,))

    def common_errors(self, image: int) -> np.ndarray:
        return np.hstack([share * self.tiles.common_errors(row) for row, share in self.rows(image)])

    def errors(self, image: int) -> "JoinedErrors":
        return JoinedErrors(self, image, (self.shots, self.mesh), Covariance.of(self.common_errors(image)))

    def rows(self, image: int) -> list[tuple[int, float]]:
        """Return the row and the share of each of an image's tiles."""
        return list(enumerate(self.shares[image].tolist(), image * self.shares.shape[1]))


@dataclass(frozen=True, eq=False)
class JoinedErrors:
    """The covariance of one tiled image's probabilities.

    Settings err independently, but tiles need not, since under "probed" they share their settings. So a linear map of
    the probabilities is carried back to the settings' results, and the variances are summed there.

    Attributes:
        measurement: The measurement that holds the image.
        image: Its position there.
        sources: For each kind of random error to count, the covariances of the settings' results.
        common: The covariance of the errors that move all settings together, if those count.
    """

    measurement: JoinedMeasurement
    image: int
    sources: tuple[Covariance, ...]
    common: Covariance | None = None

    def variances(self, maps: np.ndarray | None = None) -> np.ndarray:
        """Return the variance of each probability, or of each of the (C, tiles · K) linear `maps` of them."""
        if maps is not None:
            parts = np.split(maps, range(_MAPS_AT_ONCE, len(maps), _MAPS_AT_ONCE))
            return np.concatenate([self.matrix(part).diagonal() for part in parts]).clip(min=0)
        tiles, rows = self.measurement.tiles, self.measurement.rows(self.image)
        each = [[share**2 * tiles.carried(source, row).variances() for row, share in rows] for source in self.sources]
        return np.sum(each, 0).ravel() + (0 if self.common is None else self.common.variances())

    def matrix(self, maps: np.ndarray) -> np.ndarray:
        """Return the (C, C) covariance matrix of the (C, tiles · K) linear `maps` of the probabilities."""
        settings, slopes = self._carried_back(maps)
        total = np.zeros((len(maps), len(maps))) if self.common is None else self.common.matrix(maps)
        for source in self.sources:
            left, right = (slopes @ rows[settings].mT for rows in (source.left, source.right))
            each = (slopes * source.diagonal[settings, None]) @ slopes.mT + left @ right.mT
            total += (each + each.mT).sum(0) / 2
        return total

    def _carried_back(self, maps: np.ndarray) -> tuple[slice, np.ndarray]:
        """Return the image's settings, and the (settings, C, K) slopes of the maps by those settings' results."""
        tiles, rows = self.measurement.tiles, self.measurement.rows(self.image)
        start, stop = tiles.terms[rows[0][0]][0].start, tiles.terms[rows[-1][0]][0].stop
        slopes = np.zeros((stop - start, len(maps), tiles.probabilities.shape[1]))
        for (row, share), own in zip(rows, np.split(maps, len(rows), axis=1), strict=True):
            settings, weights = tiles.terms[row]
            if tiles.totals is not None:  # The derivative of the division by the total.
                own = (own - (own @ tiles.probabilities[row])[:, None]) / tiles.divisor(row)
            slopes[settings.start - start : settings.stop - start] += np.multiply.outer(share * weights, own)
        return slice(start, stop), slopes
