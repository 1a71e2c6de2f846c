"""Two ways to run a model forwards and backwards with its trainable parameters taken from a row of weights."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..backends import Simulator
from ..model import QCNNClassifier
from ..model.preparation import Prepared
from ..model.readouts import DetectorGroups, ScaledLinear
from ..simulator.libraries import NUMPY, TORCH
from .batches import Batch
from .parts import is_unmodified

BIAS, WEIGHT = "layers.Readout.bias", "layers.Readout.weight"

PullBack = Callable[[Tensor], Tensor]
"""Maps the gradient of a batch's outputs to that of the row of weights."""


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    """Return the parameters that are not frozen, in the order of a row of weights."""
    return {name: p for name, p in model.named_parameters() if p.requires_grad and p.numel()}


def weights_of(model: nn.Module) -> Tensor:
    """Copy the model's trainable parameters into one row."""
    return torch.cat([p.detach().flatten() for p in trainable(model).values()])


def named_views(model: nn.Module, weights: Tensor) -> dict[str, Tensor]:
    """View (..., parameters) weights in the shapes of the model's trainable parameters."""
    own = trainable(model)
    parts = weights.split([p.numel() for p in own.values()], -1)
    return {name: part.view(*weights.shape[:-1], *p.shape) for (name, p), part in zip(own.items(), parts, strict=True)}


class AutogradPass:
    """Differentiates with autograd. It suits any model and back end."""

    def __init__(self, model: nn.Module, weights: Tensor) -> None:
        self._model, self._parameters = model, list(trainable(model).values())
        views = named_views(model, weights).values()
        self._copies = [(parameter.detach(), view) for parameter, view in zip(self._parameters, views, strict=True)]

    def __call__(self, batch: Batch) -> tuple[Tensor, PullBack]:
        for parameter, view in self._copies:
            parameter.copy_(view)
        outputs = batch.outputs(self._model)

        def pull_back(d_outputs: Tensor) -> Tensor:
            # Given `d_outputs` as grad_outputs, torch would import sympy to compare shapes, which takes half a second.
            linearised = torch.dot(outputs.flatten(), d_outputs.flatten())
            gradients = torch.autograd.grad(linearised, self._parameters, allow_unused=True, materialize_grads=True)
            return torch.cat([gradient.flatten() for gradient in gradients])

        return outputs.detach(), pull_back


class AdjointPass:
    """Differentiates a classifier with the simulator's own adjoint, in half of a small step's time under autograd."""

    def __init__(self, model: nn.Module, weights: Tensor) -> None:
        assert isinstance(model, QCNNClassifier)
        views = named_views(model, weights)
        values = {name: views.get(name, parameter).detach() for name, parameter in model.named_parameters()}
        self._engine, self._v = model.engine, model.backend.indistinguishability
        self._xp = NUMPY if weights.is_cpu else TORCH
        self._angles = [value for name, value in values.items() if name not in (WEIGHT, BIAS)]
        self._trained = [name in views for name in values]
        readout = model.layers.Readout
        self._scale = readout.in_features if isinstance(readout, ScaledLinear) else 1
        self._readout = readout.weights(weights) if isinstance(readout, DetectorGroups) else values[WEIGHT]
        self._bias = self._xp.of(values.get(BIAS, weights.new_zeros(1)))

    @staticmethod
    def suits(model: nn.Module) -> bool:
        if not (isinstance(model, QCNNClassifier) and is_unmodified(model)):
            return False
        untied = len(dict(model.named_parameters(remove_duplicate=False))) == len(dict(model.named_parameters()))
        return untied and type(model.backend) is Simulator and model.backend.pure and bool(model.engine.linearised)

    def __call__(self, batch: Batch) -> tuple[Tensor, PullBack]:
        pixels = batch.inputs.inputs if isinstance(batch.inputs, Prepared) else batch.inputs
        assert self._engine.linearised is not None
        assert isinstance(pixels, Tensor)
        xp, images = self._xp, pixels.squeeze(1)
        images = images / torch.linalg.vector_norm(images, dim=(1, 2), keepdim=True)
        sums, backward = self._engine.linearised(images, self._angles, self._readout, self._v)

        def pull_back(d_logits: Tensor) -> Tensor:
            d = xp.of(d_logits)
            d_readout, *d_angles = backward(d * self._scale)
            # Detector groups have neither of the last two parameters.
            parts = zip([*d_angles, d_readout, d.sum(0)], self._trained, strict=False)
            return xp.tensor(xp.join([part.reshape(-1) for part, trained in parts if trained], 0))

        return xp.tensor(sums * self._scale + self._bias), pull_back
