"""One step of training, for one set of a model's weights or for all its restarts."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._support.recording import Recorded
from . import devices
from .batches import Examples
from .parts import named_views, trainable
from .recipe import Recipe
from .targets import Values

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

    def update(self, gradients: Tensor, rates: Tensor, epsilons: Tensor) -> None:
        self.mean.lerp_(gradients, 1 - _MEAN_DECAY)
        self.square.lerp_(gradients * gradients, 1 - _SQUARE_DECAY)
        self.weights.addcdiv_(self.mean * rates, self.square.sqrt().add_(epsilons), value=-1)


class Stepper:
    """Trains each row of the (replicas, parameters) `weights`, in place, as the parameters of `model`."""

    def __init__(self, model: nn.Module, examples: Examples, recipe: Recipe, weights: Tensor) -> None:
        self.model, self.examples = model, examples
        self.adam = Adam(weights, torch.zeros_like(weights), torch.zeros_like(weights))
        self._parameters = list(trainable(model).values())
        # A chip prices and admits a step as a whole, and a user's own layers may need the batch's statistics.
        self._piece = recipe.batch if examples.regime.paid or not examples.bare else devices.images_at_once(model)
        recorded = devices.runs_recorded(model) and recipe.batch <= self._piece
        self._pass = Recorded(self._differentiate) if recorded else self._differentiate

        rates, units = torch.empty_like(weights[0]), torch.ones_like(weights[0])
        for name, view in named_views(model, rates).items():
            view.fill_(recipe.rate(model, name))
            if isinstance(examples.targets, Values) and model.get_submodule(name.rpartition(".")[0]) is examples.head:
                named_views(model, units)[name].t().copy_(examples.targets.spread)
        self._rates, self._epsilons = rates * units, _EPSILON / units

    def copy_to_model(self, replica: int = 0) -> None:
        self._load(self.adam.weights[replica])

    def step(self, draws: Tensor, pace: Tensor) -> Tensor:
        """Take a step at `pace` times the peak rates, and return each replica's loss without reading the device.

        `draws` is (2, batch), as in `Recipe.epochs`.
        """
        found = []
        for row in self.adam.weights:
            first, *others = (self._pass(row, piece) for piece in self._pieces(draws))
            found.append(sum(others, first))
        means = torch.stack(found) / draws.shape[-1]
        self.adam.update(means[:, 1:], self._rates * pace, self._epsilons)
        return means[:, 0].squeeze(0).clone()

    @torch.no_grad()
    def losses(self, rows: Tensor) -> Tensor:
        """Return each replica's total loss on these examples, without noise."""
        totals = []
        for row in self.adam.weights:
            self._load(row)
            totals.append(torch.stack([self._loss(piece) for piece in self._pieces(rows)]).sum())
        return torch.stack(totals)

    def _pieces(self, draws: Tensor) -> tuple[Tensor, ...]:
        """Split a batch into pieces of even sizes that fit in memory."""
        count = math.ceil(draws.shape[-1] / self._piece)
        return draws.tensor_split(count, -1) if count > 1 else (draws,)

    def _load(self, weights: Tensor) -> None:
        sizes = [parameter.numel() for parameter in self._parameters]
        for parameter, own in zip(self._parameters, weights.split(sizes), strict=True):
            parameter.detach().copy_(own.view_as(parameter))

    def _loss(self, rows: Tensor, offsets: Tensor | None = None) -> Tensor:
        return self.examples.loss(self.examples.forward(self.model, rows, offsets), rows)

    def _differentiate(self, weights: Tensor, draws: Tensor) -> Tensor:
        """Return one row of the loss and then its gradient, both summed over the examples."""
        self._load(weights)
        loss = self._loss(*draws.unbind())
        gradients = torch.autograd.grad(loss, self._parameters, allow_unused=True, materialize_grads=True)
        return torch.cat([each.flatten() for each in (loss.detach(), *gradients)])
