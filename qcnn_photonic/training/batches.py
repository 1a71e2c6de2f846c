"""Labelled images: checked once, kept on the model's device, and cut into noisy batches."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, normalize

from ..errors import InputError, InputTypeError, counted
from ..model import QCNNClassifier
from ..model.preparation import Prepared
from ..simulator import Factors, encode, factor, factor_tiles
from . import recipe

_GAP_SAMPLE = 256


class Batch(NamedTuple):
    """The model's `inputs`, and (..., classes) `targets`, which are smoothed labels times the (..., 1) `weights`."""

    inputs: Tensor | Factors | Prepared
    targets: Tensor
    weights: Tensor | None
    measured: Tensor | None = None
    """The images' probabilities, if a chip has given them already."""

    def logits(self, model: QCNNClassifier) -> Tensor:
        return model(self.inputs) if self.measured is None else model.readout(self.measured)


class LabelledImages:
    """Labelled images that are checked once, so that a training step need check nothing.

    `x` is (N, C, *input_shape), and the classes `y` and the `weights` are (N,).

    Attributes:
        noise: The norm of the noise that a batch adds to each image. It is zero unless `noisy` is set.
        measured: Their (N, outcomes) probabilities on a chip, where only the readout is trained. Otherwise None.
    """

    def __init__(self, model: QCNNClassifier, x: Any, y: Any, weights: Any = None, *, noisy: bool = False) -> None:
        like = next(model.parameters())
        x = as_tensor("images", x)
        # The images are encoded all at once, so that a bad image is reported by its index in the whole set.
        self._prepared = model.prepares and not model.has_front_end
        pixels = model.prepared(x) if self._prepared else x.to(like.device)
        images = encode(pixels, model.input_shape, like.dtype, model.channels).to(like.dtype)
        self.labels = _labels(y, len(x), model.num_classes).to(like.device)
        self.weights = None if weights is None else _weights(weights, len(x)).to(like)[:, None]
        self._classes, self._label_column = model.num_classes, self.labels[:, None]
        self.measured: Tensor | None = None
        self._tuning = recipe.tuning(model)
        self._shape = x.shape[1:]
        self._factored = None if model.program.rank is None else _Factored(model)
        pixels = images.movedim(-1, 1) if model.channels > 1 else images
        self._table = self._factored.table(images) if self._factored else pixels.flatten(1)
        gap = _class_gap(images, self.labels, self.sample(len(self)))
        self.noise = self._tuning.noise * min(recipe.PIXEL_NOISE, recipe.NOISE_PER_GAP * gap) if noisy else 0.0

        # Drawing noise at each step would take a tenth of the step, and another device would draw other numbers.
        width = self._table.shape[1]
        normal = torch.from_numpy(np.random.default_rng(0).standard_normal(recipe.NOISE_OFFSETS + width))
        self._noises = (normal * self.noise / math.sqrt(x[0].numel())).to(like).unfold(0, width, 1)

    def __len__(self) -> int:
        return len(self._table)

    def sample(self, count: int) -> Tensor:
        """Return the indices of at most `count` images, which are random but always the same."""
        return torch.from_numpy(np.random.default_rng(0).permutation(len(self))[:count]).to(self.labels.device)

    def batch(self, rows: Tensor, offsets: Tensor | None = None) -> Batch:
        """Return the images in `rows` with the noise at `offsets`. Both are (images,) or (replicas, images)."""
        table = embedding(rows, self._table)
        if offsets is not None and self.noise:
            table += embedding(offsets, self._noises)
        smoothing = self._tuning.label_smoothing
        floor = smoothing / self._classes
        targets = table.new_full((*rows.shape, self._classes), floor)
        targets.scatter_(-1, embedding(rows, self._label_column), 1 - smoothing + floor)
        weights = None if self.weights is None else embedding(rows, self.weights)
        inputs = self._factored.inputs(table) if self._factored else table.view(*rows.shape, *self._shape)
        measured = None if self.measured is None else embedding(rows, self.measured)
        targets = targets if weights is None else targets * weights
        return Batch(Prepared(inputs) if self._prepared else inputs, targets, weights, measured)


class _Factored:
    """Stores each image's SVD, or its tiles', as one row of a table, since an SVD takes longer than a step.

    A row has s·u, s·v and s for each term. To first order, noise on the pixels adds noise of its own size to those.
    """

    _FAINTEST = 1e-6  # A term of no weight keeps its vectors.

    def __init__(self, model: QCNNClassifier) -> None:
        program = model.program
        self._tiling, self._rank, self._sizes = program.tiling, program.rank or 0, [*program.registers, 1]
        self._terms = (self._rank,) if program.tiling is None else (program.tiles, self._rank)
        self._piece = max(1, 2**22 // (program.tiles * math.prod(program.registers)))

    def table(self, images: Tensor) -> Tensor:
        pieces = map(self._factor, images.split(self._piece))
        rows, singular, columns = (torch.cat(parts) for parts in zip(*pieces, strict=True))
        singular = singular[..., None]
        return torch.cat([torch.cat([rows, columns], -1) * singular.clamp(min=self._FAINTEST), singular], -1).flatten(1)

    def _factor(self, images: Tensor) -> Factors:
        return factor(images, self._rank) if self._tiling is None else factor_tiles(images, self._tiling, self._rank)

    def inputs(self, table: Tensor) -> Factors:
        *vectors, singular = table.view(*table.shape[:-1], *self._terms, -1).split(self._sizes, -1)
        rows, columns = (vector / torch.linalg.vector_norm(vector, dim=-1, keepdim=True) for vector in vectors)
        return Factors(rows, singular.squeeze(-1).abs(), columns)


def as_tensor(name: str, values: Any) -> Tensor:
    """Convert a tensor, an array or a list of numbers to a tensor that carries no gradient."""
    if isinstance(values, Tensor):
        return values.detach()
    try:
        array = np.asarray(values)
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except (TypeError, ValueError):
        raise InputTypeError(
            f"Expected the {name} as a tensor or an array of numbers; got {type(values).__name__} with other content."
        ) from None


def _labels(y: Any, images: int, classes: int) -> Tensor:
    y = as_tensor("labels", y)
    if y.shape != (images,) or not images:
        raise InputError(
            f"Expected at least one image, and a label for each image; got {counted(images, 'image')} and labels "
            f"of shape {tuple(y.shape)}."
        )
    if y.is_floating_point() or y.is_complex():
        raise InputTypeError(f"Expected labels of an integer dtype; got {y.dtype}. If they are classes, use y.long().")
    y = y.long()
    if outside := ((y < 0) | (y >= classes)).nonzero().flatten()[:1].tolist():
        raise InputError(
            f"Expected labels from 0 to {classes - 1}, for a model of {counted(classes, 'class', 'classes')}; image "
            f"{outside[0]} has {y[outside[0]].item()}. Number the classes from 0, as torch.unique(y, "
            "return_inverse=True) does."
        )
    return y


def _weights(weights: Any, images: int) -> Tensor:
    """Check the images' weights, and scale them to a mean of 1."""
    weights = as_tensor("weights", weights).double()
    if weights.shape != (images,):
        raise InputError(f"Expected `weights` of shape ({images},), one for each image; got {tuple(weights.shape)}.")
    if not (weights.isfinite().all() and weights.min() >= 0 and weights.max() > 0):
        raise InputError(
            "Expected finite weights, none negative and not all zero; "
            f"got some from {weights.min():g} to {weights.max():g}."
        )
    return weights / weights.mean()


def _class_gap(images: Tensor, labels: Tensor, order: Tensor) -> float:
    """Estimate the median distance to the nearest image of another class.

    `images` is (N, ...), each of unit norm, and `order` shuffles them. An image and its negative are at no distance.
    """
    classes = labels[order].cpu().numpy()
    by_class = np.argsort(classes, kind="stable")
    place_in_class = np.arange(len(classes)) - np.searchsorted(classes[by_class], classes[by_class])
    # The classes take turns, so that a rare one is in the sample too.
    turns = by_class[np.argsort(place_in_class, kind="stable")]
    rows = order[turns[: min(_GAP_SAMPLE, 2**24 // images[0].numel())]]
    sample = normalize(images[rows].flatten(1).double())
    squares = (2 - 2 * (sample @ sample.T).abs()).clamp(min=0)
    to_others = squares.masked_fill(labels[rows, None] == labels[rows], math.inf)
    return to_others.amin(1).median().sqrt().item()
