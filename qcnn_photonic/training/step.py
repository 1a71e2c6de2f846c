"""One step of training, for one set of a model's weights or for all its restarts."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from . import devices
from .batches import Examples
from .gradients import AdjointPass, AutogradPass, named_views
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
        kind = AdjointPass if AdjointPass.suits(model) else AutogradPass
        self._passes = [kind(model, row) for row in weights]
        # A chip prices and admits a step as a whole, and a user's own layers may need the batch's statistics.
        self._piece = recipe.batch if examples.regime.paid or not examples.bare else devices.images_at_once(model)

        rates, units = torch.empty_like(weights[0]), torch.ones_like(weights[0])
        for name, view in named_views(model, rates).items():
            view.fill_(recipe.rate(model, name))
            if isinstance(examples.targets, Values) and model.get_submodule(name.rpartition(".")[0]) is examples.head:
                named_views(model, units)[name].t().copy_(examples.targets.spread)
        self._rates, self._epsilons = rates * units, _EPSILON / units

    def copy_to_model(self, replica: int = 0) -> None:
        for name, view in named_views(self.model, self.adam.weights[replica]).items():
            self.model.get_parameter(name).detach().copy_(view)

    def step(self, draws: Tensor, pace: Tensor) -> Tensor:
        """Take a step at `pace` times the peak rates, and return each replica's loss without reading the device.

        `draws` is (2, batch), as in `Recipe.epochs`.
        """
        found = [self._differentiate(*piece.unbind()) for piece in self._pieces(draws)]
        losses, gradients = (functools.reduce(torch.add, parts) / draws.shape[-1] for parts in zip(*found, strict=True))
        self.adam.update(gradients, self._rates * pace, self._epsilons)
        return losses

    @torch.no_grad()
    def losses(self, rows: Tensor) -> Tensor:
        """Return each replica's total loss on these examples, without noise."""
        total = self.adam.weights.new_zeros(len(self._passes))
        for piece in self._pieces(rows):
            batch = self.examples.batch(piece)
            total += torch.stack([self.examples.loss(each(batch)[0], piece)[0] for each in self._passes])
        return total

    def _pieces(self, draws: Tensor) -> tuple[Tensor, ...]:
        """Split a batch into pieces of even sizes that fit in memory."""
        count = math.ceil(draws.shape[-1] / self._piece)
        return draws.tensor_split(count, -1) if count > 1 else (draws,)

    def _differentiate(self, rows: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Return each replica's loss and gradient, both summed over the examples."""
        batch = self.examples.batch(rows, offsets)
        losses, gradients = [], []
        for each in self._passes:
            outputs, pull_back = each(batch)
            loss, d_outputs = self.examples.loss(outputs, rows)
            losses.append(loss)
            gradients.append(pull_back(d_outputs))
        return (losses[0], gradients[0]) if len(losses) == 1 else (torch.stack(losses), torch.stack(gradients))
