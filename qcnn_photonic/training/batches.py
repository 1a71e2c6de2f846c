"""Inputs with their targets: checked once, so that a step need check nothing, and kept on the model's device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..backends.requests import evaluating
from ..errors import InputError, counted
from ..model import QCNNClassifier
from ..model.phase_layer import adapt_phases
from . import devices
from .images import EncodedImages
from .parts import bare_classifier, on_simulator
from .regime import regime_of
from .scores import as_tensor, logits
from .targets import Classes, Values, targets_of


class Examples:
    """The N inputs `x` of `model`, with their targets `y` and their (N,) `weights`.

    A bare classifier's images are encoded once, and get `noise` times the usual noise. Any other model gets its
    inputs as they are, since only it knows what they mean.

    Attributes:
        head: The trainable linear layer whose outputs are the model's, if its targets are `Values` and it has one.
        measured: The inputs' (N, outcomes) probabilities on a chip, where only the readout is trained. Otherwise None.
    """

    def __init__(self, model: nn.Module, x: Any, y: Any, weights: Any = None, noise: float = 0.0) -> None:
        self.x, y = as_tensor("inputs", x), as_tensor("labels", y)
        if not (self.x.dim() and y.dim() and len(y) == len(self.x) > 0):
            raise InputError(
                f"Expected at least one input, and a label for each; got inputs of shape {tuple(self.x.shape)} and "
                f"labels of shape {tuple(y.shape)}."
            )
        self.bare, self.regime = bare_classifier(model), regime_of(model)
        like, self.head = _try_out(model, self.x if self.regime.paid and not self.bare else self.x[:2])
        self.targets: Classes | Values = targets_of(y, like, self.regime.label_smoothing)
        self.weights = None if weights is None else _weights(weights, len(y)).to(like)
        self.measured: Tensor | None = None
        self._inputs: Tensor | EncodedImages
        if self.bare:
            self.bare.dim_common_image(self.x)  # It acts only on a new model, and so only for its training images.
            classes = torch.arange(len(y), device=like.device) if y.is_floating_point() else self.targets.labels
            self._inputs = EncodedImages(self.bare, self.x, classes, noise * self.regime.noise)
        else:
            self._inputs = devices.beside(model, self.x)
            if unusable := (~self._inputs.reshape(len(y), -1).isfinite().all(1)).nonzero().flatten()[:1].tolist():
                raise InputError(f"Expected finite inputs; input {unusable[0]} holds NaN or infinity.")
        adapt_phases(model, self.x)  # It acts only on a new layer.

    def __len__(self) -> int:
        return len(self.x)

    def sample(self, count: int) -> Tensor:
        """Return the indices of at most `count` examples, which are random but always the same."""
        return torch.from_numpy(np.random.default_rng(0).permutation(len(self))[:count]).to(self.targets.labels.device)

    def forward(self, model: nn.Module, rows: Tensor, offsets: Tensor | None = None) -> Tensor:
        """Return the model's outputs for the examples in `rows`, with the noise at `offsets`."""
        if self.measured is not None and self.bare:
            return self.bare.readout(self.measured[rows])
        return model(self._inputs[rows] if isinstance(self._inputs, Tensor) else self._inputs.take(rows, offsets))

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """Return the weighted loss of those rows' outputs, summed over them."""
        losses = self.targets.losses(outputs, rows)
        return losses.sum() if self.weights is None else losses @ self.weights.index_select(0, rows)

    @torch.no_grad()
    def outputs(self, model: nn.Module, rows: Tensor) -> Tensor:
        """Return the model's outputs for those rows, in evaluation mode and without buying any setting."""
        with evaluating(model), on_simulator(model, only_costly=True):
            return torch.cat([self.forward(model, piece) for piece in rows.split(devices.images_at_once(model))])


def _try_out(model: nn.Module, x: Tensor) -> tuple[Tensor, nn.Linear | None]:
    """Run the model where a failure costs nothing. Return its outputs, and the linear layer that gave them, if any."""
    last: list[tuple[nn.Linear, Tensor]] = []

    def note(layer: nn.Linear, _: object, output: Tensor) -> None:
        last[:] = [(layer, output.cpu().clone())]

    hooks = [each.register_forward_hook(note) for each in model.modules() if isinstance(each, nn.Linear)]
    try:
        with on_simulator(model):
            outputs = logits(model, x)
    except (RuntimeError, IndexError) as error:
        raise InputError(
            f"Expected a model that takes {x.dtype} inputs of shape {tuple(x.shape[1:])}; it failed on them: {error}"
        ) from error
    finally:
        for hook in hooks:
            hook.remove()
    if isinstance(model, QCNNClassifier) and outputs[0].numel() != model.num_classes:
        raise InputError(f"Expected a readout to {counted(model.num_classes, 'logit')}; it gives {outputs[0].numel()}.")
    for layer, own in last:
        trained = [name for name, each in layer.named_parameters() if each.requires_grad] == ["weight", "bias"]
        if trained and torch.equal(own, outputs.reshape(len(x), -1)[-len(own) :]):
            return outputs.to(layer.weight.device), layer
    return outputs.to(devices.device_of(model)), None


def _weights(weights: Any, count: int) -> Tensor:
    """Check the examples' weights, and scale them to a mean of 1."""
    weights = as_tensor("weights", weights).double()
    if weights.shape != (count,):
        raise InputError(f"Expected `weights` of shape ({count},), one for each input; got {tuple(weights.shape)}.")
    if not (weights.isfinite().all() and weights.min() >= 0 and weights.max() > 0):
        raise InputError(
            "Expected finite weights, none negative and not all zero; "
            f"got some from {weights.min():g} to {weights.max():g}."
        )
    return weights / weights.mean()
