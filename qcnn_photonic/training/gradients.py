"""Three ways to run a model forwards and backwards with its trainable parameters taken from rows of weights."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn

from ..backends import Simulator
from ..model import QCNNClassifier
from ..model.preparation import Prepared
from ..model.readouts import DetectorGroups, ScaledLinear
from ..simulator import Factors
from ..simulator.libraries import NUMPY, TORCH
from . import devices
from .batches import Batch

BIAS, WEIGHT = "layers.Readout.bias", "layers.Readout.weight"

PullBack = Callable[[Tensor], Tensor]
"""Maps the gradient of the (replicas, images, classes) logits to that of the (replicas, parameters) weights."""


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
    """Differentiates one replica with autograd. It suits any model and back end."""

    def __init__(self, model: QCNNClassifier, weights: Tensor) -> None:
        self._model, self._parameters = model, trainable(model)
        views = named_views(model, weights[0])
        self._copies = [(parameter.detach(), views[name]) for name, parameter in self._parameters.items()]

    def __call__(self, batch: Batch) -> tuple[Tensor, PullBack]:
        for parameter, view in self._copies:
            parameter.copy_(view)
        logits = batch.logits(self._model)
        return logits.detach()[None], partial(_by_autograd, logits, self._parameters)


class AdjointPass:
    """Differentiates one replica with the simulator's own adjoint, in half of a small step's time under autograd."""

    def __init__(self, model: QCNNClassifier, weights: Tensor) -> None:
        views = named_views(model, weights[0])
        values = {name: views.get(name, parameter).detach() for name, parameter in model.named_parameters()}
        self._engine, self._v = model.engine, model.backend.indistinguishability
        self._xp = NUMPY if weights.is_cpu else TORCH
        self._angles = [value for name, value in values.items() if name.endswith(".px")]
        self._trained = [name in views for name in values]
        readout = model.layers.Readout
        self._scale = readout.in_features if isinstance(readout, ScaledLinear) else 1
        self._readout = readout.weights(weights) if isinstance(readout, DetectorGroups) else values[WEIGHT]
        self._bias = self._xp.of(values.get(BIAS, weights.new_zeros(1)))

    @staticmethod
    def suits(model: QCNNClassifier) -> bool:
        exact = type(model.backend) is Simulator and model.backend.pure
        untied = len(dict(model.named_parameters(remove_duplicate=False))) == len(dict(model.named_parameters()))
        return exact and untied and model.engine.linearised is not None and devices.is_unmodified(model)

    def __call__(self, batch: Batch) -> tuple[Tensor, PullBack]:
        assert self._engine.linearised is not None
        pixels = batch.inputs.inputs if isinstance(batch.inputs, Prepared) else batch.inputs
        assert isinstance(pixels, Tensor)
        xp, images = self._xp, pixels.squeeze(1)
        images = images / torch.linalg.vector_norm(images, dim=(1, 2), keepdim=True)
        sums, backward = self._engine.linearised(images, self._angles, self._readout, self._v)

        def pull_back(d_logits: Tensor) -> Tensor:
            d = xp.of(d_logits)[0]
            d_readout, *d_angles = backward(d * self._scale)
            # Detector groups have neither of the last two parameters.
            parts = zip([*d_angles, d_readout, d.sum(0)], self._trained, strict=False)
            return xp.tensor(xp.join([part.reshape(1, -1) for part, trained in parts if trained], 1))

        return xp.tensor((sums * self._scale + self._bias)[None]), pull_back


class VmapPass:
    """Differentiates all the replicas in one call under vmap, which on a GPU costs little more than one replica."""

    def __init__(self, model: QCNNClassifier, weights: Tensor) -> None:
        self._model = model
        self._stacks = {name: view.detach().requires_grad_() for name, view in named_views(model, weights).items()}

    def __call__(self, batch: Batch) -> tuple[Tensor, PullBack]:
        own_batches = batch.targets.dim() == 3
        logits = torch.vmap(self._one, (0, 0 if own_batches else None))(self._stacks, batch.inputs)
        return logits.detach(), partial(_by_autograd, logits, self._stacks)

    def _one(self, parameters: dict[str, Tensor], inputs: Tensor | Factors | Prepared) -> Tensor:
        return torch.func.functional_call(self._model, parameters, (inputs,))


Pass = AutogradPass | AdjointPass | VmapPass


def _by_autograd(logits: Tensor, parameters: Mapping[str, Tensor], d_logits: Tensor) -> Tensor:
    # Given `d_logits` as grad_outputs, torch would import sympy to compare shapes, which takes half a second.
    linearised = torch.dot(logits.flatten(), d_logits.flatten())
    gradients = torch.autograd.grad(linearised, [*parameters.values()], allow_unused=True, materialize_grads=True)
    return torch.cat([gradient.reshape(len(d_logits), -1) for gradient in gradients], 1)
