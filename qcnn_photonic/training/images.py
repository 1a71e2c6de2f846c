"""A classifier's images, encoded once and handed out with noise."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, normalize

from ..model import QCNNClassifier
from ..model.preparation import Prepared
from ..simulator import Factors
from .recipe import NOISE_OFFSETS

PIXEL_NOISE = 0.15
"""The norm of the noise on each training image, whose own norm is 1."""

NOISE_PER_GAP = 0.35
"""Where images differ little, the noise is only this share of the distance between classes."""

VALUE_NOISE = 0.15
"""Under a `QPhase`, the noise on each training value, in units of its spread."""

MOST_TABLE_NOISE = 0.5
"""In a table it is √(columns / rows), up to this: the fewer rows there are for each column, the less they can tell."""

_GAP_SAMPLE = 256
_FAINTEST = 1e-6  # A term of no weight keeps its vectors.


class EncodedImages:
    """The images `x` as `model` encodes them, one in each row of a table.

    An SVD takes longer than a step, so under `QLoad` a row has s·u, s·v and s for each term of the image or its
    tiles. To first order, noise on the pixels adds noise of its own size to those.

    Attributes:
        noise: The norm of the noise on each image: `strength` times the usual one for the (N,) `classes`.
    """

    def __init__(self, model: QCNNClassifier, x: Tensor, classes: Tensor, strength: float) -> None:
        images = model.prepared(x)  # All at once, so that a bad image is reported by its index in the whole set.
        self._program, self._shape = model.program, x.shape[1:]
        if model.program.rank is None:
            self._table = images.flatten(1)
        else:
            piece = max(1, 2**22 // (model.program.tiles * math.prod(model.program.registers)))
            self._table = torch.cat([_row_of(model.factors(part)) for part in x.split(piece)])
        self._units = model.get_buffer("layers.QPhase.spread") if model.program.phases else None
        if model.program.phases:
            values = x[0].numel()
            each = min(math.sqrt(values / len(x)), MOST_TABLE_NOISE) if model.program.takes_table else VALUE_NOISE
            self.noise = strength * each * math.sqrt(values)
        else:
            self.noise = strength and strength * min(PIXEL_NOISE, NOISE_PER_GAP * _class_gap(images, classes))

        # Drawing noise at each step would take a tenth of the step, and another device would draw other numbers.
        width = self._table.shape[1]
        normal = torch.from_numpy(np.random.default_rng(0).standard_normal(NOISE_OFFSETS + width))
        self._noises = (normal * self.noise / math.sqrt(x[0].numel())).to(images).unfold(0, width, 1)

    def take(self, rows: Tensor, offsets: Tensor | None) -> Prepared:
        """Return the images in `rows`, with the noise at `offsets`."""
        table, program = embedding(rows, self._table), self._program
        if offsets is not None and self.noise:
            noise = embedding(offsets, self._noises)
            table += noise if self._units is None else noise * self._units
        if program.rank is None:
            return Prepared(table.view(-1, *self._shape))
        terms = (program.rank,) if program.tiling is None else (program.tiles, program.rank)
        *vectors, singular = table.view(len(rows), *terms, -1).split([*program.registers, 1], -1)
        left, right = (vector / torch.linalg.vector_norm(vector, dim=-1, keepdim=True) for vector in vectors)
        return Prepared(Factors(left, singular.squeeze(-1).abs(), right))


def _row_of(factors: Prepared) -> Tensor:
    left, singular, right = factors.inputs
    singular = singular[..., None]
    return torch.cat([torch.cat([left, right], -1) * singular.clamp(min=_FAINTEST), singular], -1).flatten(1)


def _class_gap(images: Tensor, labels: Tensor) -> float:
    """Estimate the median distance from a unit image to the nearest one of another class, or to its negative."""
    order = np.random.default_rng(0).permutation(len(images))
    classes = labels.cpu().numpy()[order]
    by_class = np.argsort(classes, kind="stable")
    place_in_class = np.arange(len(classes)) - np.searchsorted(classes[by_class], classes[by_class])
    # The classes take turns, so that a rare one is in the sample too.
    turns = by_class[np.argsort(place_in_class, kind="stable")]
    rows = order[turns[: min(_GAP_SAMPLE, 2**24 // images[0].numel())]]
    sample = normalize(images[rows].flatten(1).double())
    squares = (2 - 2 * (sample @ sample.T).abs()).clamp(min=0)
    return squares.masked_fill(labels[rows, None] == labels[rows], math.inf).amin(1).median().sqrt().item()
