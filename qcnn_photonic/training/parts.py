"""What training asks about a module that holds photonic layers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import nn

from .._support.torch_private import is_watched
from ..backends import Backend, Simulator
from ..backends.requests import photonic_layers, running_on
from ..model import QCNNClassifier


def backends(model: nn.Module) -> list[Backend]:
    """Return the different back ends of the model's photonic layers."""
    return list({id(layer.backend): layer.backend for layer in photonic_layers(model)}.values())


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
