"""One call of any torch module, and how its outputs depend on what its photonic layers were answered."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..backends.requests import Answer, Request, answered, pieces, without_gradients
from ..errors import GradientError, InputError, InputTypeError, brief

_SLOPES = 2**24
"""Inputs × outputs × outcomes that are held at once."""

_MOST_INPUTS = 4096
"""Among this many inputs, single precision still tells which one a row belongs to."""

_NO_BARS = "The model is random in evaluation mode or mixes the inputs of a batch. Such a model has no error bars."


class Slopes(NamedTuple):
    """The (outputs, outcomes) `matrix` by which the next row of answer number `request` moves input number `owner`."""

    request: int
    owner: int
    matrix: np.ndarray


@dataclass(frozen=True, eq=False)
class Trace:
    """A model's `outputs` for the inputs `x`, and the (rows, outcomes) `answers` that its layers got, in order.

    A model may drop blank inputs or cut each into several, so an answer's rows need not be the model's inputs.
    """

    model: nn.Module
    x: Tensor
    outputs: Tensor
    answers: list[Tensor]

    @classmethod
    @torch.no_grad()
    def of(cls, model: nn.Module, x: Tensor, answer: Answer = Request.exact) -> Self:
        """Call the model in evaluation mode. By default the simulator answers."""
        answers: list[Tensor] = []

        def noted(request: Request) -> Tensor:
            answers.append(answer(request))
            return answers[-1].clone()

        outputs = answered(model, noted, x)
        if not (isinstance(outputs, Tensor) and outputs.shape[:1] == x.shape[:1]):
            raise InputTypeError(
                f"Expected the model to give a tensor with a row for each input; got {brief(outputs)}."
            )
        if not answers:
            raise InputError("Expected the model to call one of its photonic layers; it called none.")
        return cls(model, x, outputs, answers)

    def slopes(self, columns: Tensor | None = None) -> Iterator[Slopes]:
        """Yield the slopes of every row of every answer, for all outputs or for each input's (inputs, n) `columns`.

        The way through a later photonic layer is the simulator's.
        """
        outputs = self.outputs.reshape(len(self.x), -1)
        if columns is None:
            columns = torch.arange(outputs.shape[1], device=outputs.device).expand(outputs.shape)
        each = columns.shape[1] * sum(answer.numel() for answer in self.answers) // len(self.x)
        left, first = list(self.answers), 0
        for x in pieces(self.model, self.x, min(_MOST_INPUTS, _SLOPES // max(1, each))):
            own = slice(first, first + len(x))
            with torch.inference_mode(False), torch.enable_grad(), without_gradients(self.model.parameters()):
                again, leaves = self._replayed(x.detach(), left)
                if not torch.allclose(again, outputs[own], 1e-3, 1e-3 * outputs.abs().max().item(), equal_nan=True):
                    raise InputError(_NO_BARS)
                found = _differentiated(again.gather(1, columns[own].clone()), leaves)
            for request, (owners, matrices) in enumerate(found):
                yield from (Slopes(request, first + owner, m) for owner, m in zip(owners, matrices, strict=True))
            first += len(x)

    def _replayed(self, x: Tensor, left: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The outputs for a piece of the inputs, and its rows of the answers, which are taken off those `left`."""
        leaves: list[Tensor] = []

        def replay(request: Request) -> Tensor:
            number, rows = len(leaves), request.state.batch
            leaves.append(left[number][:rows].clone().requires_grad_())
            left[number] = left[number][rows:]
            exact = request.exact() if number else torch.zeros_like(leaves[-1])
            return leaves[-1] + (exact - exact.detach())

        return answered(self.model, replay, x).reshape(len(x), -1), leaves


def _differentiated(outputs: Tensor, leaves: list[Tensor]) -> list[tuple[list[int], np.ndarray]]:
    """For each of the (rows, outcomes) `leaves`, the input that each row moves, and each row's slopes."""

    def gradients(total: Tensor) -> tuple[Tensor, ...]:
        found = total.requires_grad and torch.autograd.grad(total, leaves, retain_graph=True, allow_unused=True)
        if not found or any(each is None for each in found):
            raise GradientError(
                "The model's outputs have no gradient by one of its photonic layers, so its errors cannot be followed. "
                "Freeze a layer with requires_grad_(False), and not by detach() or no_grad()."
            )
        return found

    slopes = [leaf.new_empty(len(leaf), outputs.shape[1], leaf.shape[1]) for leaf in leaves]
    for column in range(outputs.shape[1]):
        for matrices, gradient in zip(slopes, gradients(outputs[:, column].sum()), strict=True):
            matrices[:, column] = gradient
    # With each input's outputs weighted by its number, a row's gradient grows by the number of the input that it moves.
    # With alternating signs it takes that input's sign, unless it moves several.
    mix, numbers = torch.linspace(1, 2, outputs.shape[1]).to(outputs) ** 3, torch.arange(len(outputs)).to(outputs)
    weighted, found = [gradients(outputs @ mix @ weights) for weights in (numbers, (-1) ** numbers)], []
    for matrices, grown, signed in zip(slopes, *weighted, strict=True):
        plain = (mix.to(matrices) @ matrices).double()
        owners = ((grown * plain).sum(1) / plain.square().sum(1)).nan_to_num().round().clamp(0, len(outputs) - 1)
        if (signed - (-1) ** owners[:, None] * plain).norm() > 0.01 * matrices.norm():
            raise InputError(_NO_BARS)
        found.append((owners.long().tolist(), matrices.cpu().numpy()))
    return found
