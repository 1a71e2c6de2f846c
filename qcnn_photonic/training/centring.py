"""Training on images that hardly differ, such as faint marks on a bright background.

Their probabilities are one large common part plus small differences. The readout needs huge weights to see the
differences, and then every move of the angles shifts the common part by more than the bias can follow. So these
runs take the common part out: the logits are W (p - mean p) + c, with the mean of the batch, and c is trained in
the place of the bias. The model is given the bias c - W mean p, so it stays an ordinary one.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from ..model import QCNNClassifier
from .batches import LabelledImages
from .devices import images_at_once
from .gradients import BIAS, PullBack, named_views

USUAL_SPREAD = 0.75
"""The distance between two images for which the readout's rate was chosen."""

_FAINT_SPREADS = 1e-5, 0.3  # Below the first, the differences are float32's rounding.
_FEWEST_FOR_A_MEAN = 16
_MEAN_SAMPLE = 2048


@dataclass(frozen=True)
class Centring:
    """The centring of one run. `gain` is its factor on the learning rate of the readout's weights."""

    images: LabelledImages
    gain: float

    @classmethod
    def where_needed(cls, model: QCNNClassifier, images: LabelledImages, batch: int) -> Self | None:
        """Return a centring if the images hardly differ, probabilities are exact and a linear readout is trained."""
        readout = model.layers[-1]
        linear = readout is model.layers.Readout and isinstance(readout, nn.Linear) and readout.bias is not None
        trained = linear and all(parameter.requires_grad for parameter in readout.parameters())
        averaged = min(batch, images_at_once(model)) >= _FEWEST_FOR_A_MEAN
        if trained and averaged and model.backend.pure and _FAINT_SPREADS[0] < images.spread < _FAINT_SPREADS[1]:
            return cls(images, USUAL_SPREAD / images.spread)
        return None

    @staticmethod
    def centred(model: QCNNClassifier, weights: Tensor, logits: Tensor, pull_back: PullBack) -> tuple[Tensor, PullBack]:
        """Take the batch's mean out of a pass's results. The (replicas, parameters) `weights` hold c."""

        def centred_pull_back(d_logits: Tensor) -> Tensor:
            gradients = pull_back(d_logits - d_logits.mean(1, keepdim=True))
            named_views(model, gradients)[BIAS].copy_(d_logits.sum(1))
            return gradients

        return logits - logits.mean(1, keepdim=True) + named_views(model, weights)[BIAS][:, None], centred_pull_back

    @torch.no_grad()
    def common_part(self, model: QCNNClassifier) -> Tensor:
        """Return W mean p, of shape (classes,), with the mean taken over a sample of the images."""
        pieces = self.images.sample(_MEAN_SAMPLE).split(images_at_once(model))
        logits = torch.cat([model(self.images.batch(piece).inputs) for piece in pieces])
        return logits.mean(0) - model.get_parameter(BIAS)
