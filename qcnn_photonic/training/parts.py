"""What training asks about a module that holds photonic layers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from .._support.torch_private import is_watched
from ..backends import Backend, Simulator
from ..backends.requests import Request, photonic_layers, running_on
from ..errors import InputError
from ..model import QCNNClassifier
from ..network.program import Conv, Dense, Phases
from ..network.stages import stages_text
from ..simulator import State


def backends(model: nn.Module) -> list[Backend]:
    """Return the different back ends of the model's photonic layers."""
    return list({id(layer.backend): layer.backend for layer in photonic_layers(model)}.values())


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


def bare_classifier(model: nn.Module) -> QCNNClassifier | None:
    """Return the model if it is a classifier whose only optics take its input as it is. Every short cut needs that."""
    alone = len(photonic_layers(model)) == 1
    return model if alone and isinstance(model, QCNNClassifier) and not model.has_front_end else None


def is_unmodified(model: nn.Module) -> bool:
    """Whether the model is a classifier without any layer, hook or method of its user's."""
    bare = bare_classifier(model)
    return bare is not None and bare.plain and not is_watched(bare)


@contextmanager
def on_simulator(model: nn.Module, *, only_costly: bool = False) -> Iterator[None]:
    """Give every photonic layer exact probabilities for the same photons, or only those that pay for settings."""
    with ExitStack() as stack:
        for layer in photonic_layers(model):
            if layer.backend.costly if only_costly else not layer.backend.pure:
                stack.enter_context(running_on(layer, Simulator(layer.backend.indistinguishability)))
        yield


def check_sees_input(model: nn.Module) -> None:
    """Refuse a network that gives two random inputs the same probabilities at random angles, and so gives all."""
    draw = np.random.default_rng(0).standard_normal
    for layer in photonic_layers(model):
        program = layer.program
        steps = [step for step in (*program.front, program.dense) if isinstance(step, Phases | Conv | Dense)]
        x = torch.from_numpy(draw((2, program.channels, *program.input_shape)))
        angles = tuple(torch.from_numpy(draw(len(step.angle_names))) for step in steps)
        one, other = Request(layer, replace(State.of(layer.engine, x, x.dtype), angles=angles)).exact()
        if torch.allclose(one, other, rtol=1e-9, atol=1e-14):
            raise InputError(
                f"On inputs of shape {program.input_shape}, {stages_text(program.stages)} gives every input the same "
                "probabilities, so it cannot learn. Leave a register two modes after the last pool, or write the "
                "values as phases, with a QPhase and then a mesh."
            )
