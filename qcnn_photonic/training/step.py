"""One step of training, for several replicas of a model's weights at once: its restarts, its seeds, or just one."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..model import QCNNClassifier
from . import devices
from .batches import Batch, LabelledImages
from .gradients import AdjointPass, AutogradPass, Pass, VmapPass, named_views
from .recipe import Recipe

_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.99, 1e-8


class Adam(NamedTuple):
    """Adam's state: (replicas, parameters) weights, and the running mean and mean square of their gradients.

    torch's optimizers take longer over their bookkeeping than a small step takes in all, and import its compiler.
    """

    weights: Tensor
    mean: Tensor
    square: Tensor

    @staticmethod
    def correction(step: int) -> float:
        """Return the bias correction, as a factor on the learning rates (Kingma and Ba, arXiv 1412.6980)."""
        return math.sqrt(1 - _SQUARE_DECAY ** (step + 1)) / (1 - _MEAN_DECAY ** (step + 1))

    def update(self, gradients: Tensor, rates: Tensor) -> None:
        self.mean.lerp_(gradients, 1 - _MEAN_DECAY)
        self.square.lerp_(gradients * gradients, 1 - _SQUARE_DECAY)
        self.weights.addcdiv_(self.mean * rates, self.square.sqrt().add_(_EPSILON), value=-1)


class Stepper:
    """Trains each row of the (replicas, parameters) `weights`, in place, as the parameters of `model`."""

    def __init__(self, model: QCNNClassifier, images: LabelledImages, recipe: Recipe, weights: Tensor) -> None:
        self.model, self.images, self.replicas = model, images, len(weights)
        self.adam = Adam(weights, torch.zeros_like(weights), torch.zeros_like(weights))
        self._passes: list[Pass]
        if self.replicas > 1 and devices.runs_as_graph(model):
            self._passes = [VmapPass(model, weights)]
        else:
            kind = AdjointPass if AdjointPass.suits(model) else AutogradPass
            self._passes = [kind(model, row) for row in weights.split(1)]
        piece = max(1, devices.images_at_once(model) * len(self._passes) // self.replicas)
        self._piece = recipe.batch if model.backend.costly else piece  # A chip prices and admits a step as a whole.

        self._rates = torch.empty_like(weights[0])
        for name, view in named_views(model, self._rates).items():
            view.fill_(recipe.rate(model, name))

    def copy_to(self, models: list[QCNNClassifier], replicas: list[int] | None = None) -> None:
        """Give each model the weights of its replica. By default the replicas are taken in order."""
        for model, replica in zip(models, replicas or range(len(models)), strict=True):
            for name, view in named_views(model, self.adam.weights[replica]).items():
                model.get_parameter(name).detach().copy_(view)

    def step(self, draws: Tensor, pace: Tensor) -> Tensor:
        """Take a step at `pace` times the peak rates, and return the (replicas,) losses without reading the device.

        `draws` is (2, batch) as in `Recipe.epochs`, or (2, replicas, batch) if each replica has a batch of its own.
        """
        found = [self._differentiate(piece) for piece in self._pieces(draws)]
        losses, gradients = (functools.reduce(torch.add, parts) / draws.shape[-1] for parts in zip(*found, strict=True))
        self.adam.update(gradients, self._rates * pace)
        return losses

    @torch.no_grad()
    def losses(self, rows: Tensor) -> Tensor:
        """Return each replica's total loss on these images, without noise."""
        total = self.adam.weights.new_zeros(self.replicas)
        for piece in self._pieces(rows):
            batch = self.images.batch(piece)
            total += torch.cat([cross_entropy(each(batch)[0], batch)[0] for each in self._passes])
        return total

    def _pieces(self, draws: Tensor) -> tuple[Tensor, ...]:
        """Split a batch into pieces of even sizes that fit in memory."""
        count = math.ceil(draws.shape[-1] / self._piece)
        return draws.tensor_split(count, -1) if count > 1 else (draws,)

    def _differentiate(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Return (replicas,) losses and (replicas, parameters) gradients, both summed over the images."""
        batch = self.images.batch(*draws.unbind())
        losses, gradients = [], []
        for each in self._passes:
            logits, pull_back = each(batch)
            loss, d_logits = cross_entropy(logits, batch)
            losses.append(loss)
            gradients.append(pull_back(d_logits))
        return (losses[0], gradients[0]) if len(losses) == 1 else (torch.cat(losses), torch.cat(gradients))


def cross_entropy(logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the weighted loss of (..., images, classes) logits, summed over images, and its gradient by them."""
    logs = logits.log_softmax(-1)
    loss = (logs * batch.targets).sum((-2, -1)).neg_()
    chances = logs.exp_() if batch.weights is None else logs.exp_().mul_(batch.weights)
    return loss, chances.sub_(batch.targets)
