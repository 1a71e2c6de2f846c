"""How a back end reaches the photonic layers of any torch module.

Nothing else repeats a model's forward pass. A quote, an estimate and an export each call the module, and answer what
its layers request. So whatever a user has put before, between or after the layers takes part.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import InputError, InputTypeError
from ..network.program import Program
from ..simulator import Engine, State
from .base import Backend, Measured
from .config import TrainedFor

_PIECE_BYTES = 2**28
_REHEARSED_NOISE = 0.01
_RANGE_SAMPLE = 256


class Request(NamedTuple):
    """One call of a photonic layer: the light that reaches its detectors."""

    layer: "PhotonicLayer"
    state: State

    def exact(self) -> Tensor:
        """The simulator's (rows, outcomes) answer for the back end's photons, with gradients."""
        state, overlap = self.state, self.layer.backend.indistinguishability
        return state.join(state.engine.probabilities(state.loaded, state.angles, overlap))

    def measure(self) -> Measured:
        """The back end's answer, with its errors. On the cloud, this spends."""
        return self.layer.backend.measure(self.state) if self.state.batch else Measured(self.exact(), ())


Answer = Callable[[Request], Tensor]


class PhotonicLayer(nn.Module):
    """The module at the end of a photonic network, which asks a back end for the probabilities."""

    engine: Engine
    _backend: Backend
    _trained_for: TrainedFor | None = None
    _answer: Answer | None = None

    @property
    def program(self) -> Program:
        return self.engine.program

    @property
    def backend(self) -> Backend:
        return self._backend

    @backend.setter
    def backend(self, backend: Backend) -> None:
        if not isinstance(backend, Backend):
            raise InputTypeError(
                f"Expected a Simulator, VirtualChip, PercevalBackend or CloudBackend; got {type(backend).__name__}."
            )
        backend.serve(self)
        self._backend = backend

    @property
    def trained_for(self) -> TrainedFor | None:
        return self._trained_for

    @trained_for.setter
    def trained_for(self, chip: TrainedFor | None) -> None:
        self._trained_for = chip
        self._backend.serve(self)

    def detect(self, state: State, weight: Tensor | None = None) -> Tensor:
        """The (rows, outcomes) probabilities of `state`, or their sums under a (sums, outcomes) `weight`."""
        self._backend.serve(self)  # Another layer may have used it since.
        if self._answer is None:
            return self._backend.probabilities(state) if weight is None else self._backend.project(state, weight)
        found = self._answer(Request(self, state))
        return found if weight is None else found @ weight.T


def photonic_layers(model: nn.Module) -> list[PhotonicLayer]:
    """The last layer of each photonic network in `model`. It has that network's program, chip and back end."""
    if not isinstance(model, nn.Module):
        raise InputTypeError(f"Expected a torch module that holds photonic layers; got {type(model).__name__}.")
    if not (layers := [module for module in model.modules() if isinstance(module, PhotonicLayer)]):
        raise InputTypeError(f"Expected a QCNNClassifier or a QCNNLayer in the model; {type(model).__name__} has none.")
    return layers


@contextmanager
def _assigned(owners: list[Any], attribute: str, value: object) -> Iterator[None]:
    with ExitStack() as restore:
        for owner in owners:
            restore.callback(setattr, owner, attribute, getattr(owner, attribute))
            setattr(owner, attribute, value)
        yield


@contextmanager
def running_on(model: nn.Module, backend: Backend) -> Iterator[None]:
    """Run every photonic layer of `model` on `backend` inside this context, and give each its own back afterwards.

    Where settings are paid for, a call that cannot be afforded or differentiated is refused before any layer runs.
    If the journal holds all of the first layer's settings, each later one is checked only when its input is known.

    Args:
        model: A `QCNNClassifier`, a `QCNNLayer`, or any torch module that holds them.
        backend: The one that stands in.
    """
    with _assigned(photonic_layers(model), "backend", backend), admitting(model):
        yield


@contextmanager
def admitting(model: nn.Module) -> Iterator[None]:
    """Inside this context, each call of a model that pays for settings is checked as a whole before it begins."""
    layers = photonic_layers(model)

    def check(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if module is model and layers[0]._answer is None:
            admit(model, *args, **kwargs)

    with ExitStack() as hooks:
        # Our own forward pass makes one request, so there the back end sees the whole call anyway.
        one_request = len(layers) == 1 and model.forward.__module__.startswith("qcnn_photonic.")
        if not one_request and any(layer.backend.costly for layer in layers):
            hooks.enter_context(model.register_forward_pre_hook(check, prepend=True, with_kwargs=True))
        yield


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put the model in evaluation mode, for dropout or batch norm, and give each module its own mode back after."""
    with _assigned(list(model.modules()), "training", False):
        model.eval()
        yield


def without_gradients(parameters: Iterable[nn.Parameter]) -> AbstractContextManager[None]:
    """Freeze those parameters inside this context."""
    return _assigned([parameter for parameter in parameters if parameter.requires_grad], "requires_grad", False)


def answered(model: nn.Module, answer: Answer, *args: Any, **kwargs: Any) -> Any:
    """Call `model` in evaluation mode, on copies of the inputs, with `answer` in the place of its back ends."""
    layers = photonic_layers(model)

    def copied(given: Any) -> Any:
        return given.clone() if isinstance(given, Tensor) else given

    def apart(request: Request) -> Tensor:
        with _assigned(layers, "_answer", None):  # An answer may call the model, as a quote before a purchase does.
            return answer(request)

    with evaluating(model), _assigned(layers, "_answer", apart):
        return model(*map(copied, args), **{name: copied(each) for name, each in kwargs.items()})


def dry_run(model: nn.Module, *args: Any, **kwargs: Any) -> list[Request]:
    """What the model's layers would request in that call, in order. No back end runs.

    A layer's answer is the input of those after it. It is the simulator's with a little noise, since a chip's answers
    never have the zeros or the low rank that would save those layers settings.
    """
    requests: list[Request] = []
    alone, generator = len(photonic_layers(model)) == 1, torch.Generator().manual_seed(0)

    def rehearsed(request: Request) -> Tensor:
        requests.append(request)
        state, outcomes = request.state, request.state.program.output_size
        noise = torch.rand(state.batch, outcomes, generator=generator, device="cpu").to(state.images.real) / outcomes
        if alone and len(requests) == 1:  # Most likely no layer follows, so the simulator's time is saved.
            return noise.requires_grad_(torch.is_grad_enabled()).clone()
        return request.exact().lerp(noise, _REHEARSED_NOISE)

    answered(model, rehearsed, *args, **kwargs)
    return requests


def admit(model: nn.Module, *args: Any, **kwargs: Any) -> None:
    """Have each back end refuse its part of that call, if it must, before any part runs."""
    requests = [each for each in dry_run(model, *args, **kwargs) if each.state.batch]
    for backend in {id(layer.backend): layer.backend for layer, _ in requests}.values():
        backend.admit([each for each in requests if each.layer.backend is backend])


@torch.no_grad()
def check_range(model: nn.Module, x: Any) -> None:
    """Refuse inputs that a `QPhase` of the model finds far outside its training data. A sample stands for them all."""
    if len(x) and any(layer.program.phases for layer in photonic_layers(model)):
        for _, state in dry_run(model, model_input(model, x[:: 1 + len(x) // _RANGE_SAMPLE])):
            state.check_range()


def model_input(model: nn.Module, x: Any) -> Tensor:
    """A batch of at least one input, as a tensor on the model's device."""
    x = torch.tensor(x) if isinstance(x, np.ndarray) else x
    if not isinstance(x, Tensor) or not x.dim():
        raise InputTypeError(f"Expected a batch of inputs as a tensor or an array; got {type(x).__name__}.")
    if not len(x):
        raise InputError("Expected at least one image; got an empty batch.")
    like = next(model.parameters(), x)
    # The optics scale their input before they round it, and a user's own layers need it in their precision.
    own_layers_first = getattr(model, "has_front_end", not hasattr(model, "program"))
    return x.to(like) if x.is_floating_point() and own_layers_first else x.to(like.device)


def pieces(model: nn.Module, x: Tensor, most: int | None = None) -> tuple[Tensor, ...]:
    """Cut a batch into pieces that the simulator has room for, of `most` inputs at most."""
    room = _PIECE_BYTES // sum(layer.engine.bytes_per_image for layer in photonic_layers(model))
    return x.split(max(1, min(room, room if most is None else most)))
