"""Training only a part of a model.

With every angle frozen, a chip's settings never change. They are then measured once, and the readout is fitted to
those counts, so a run of any length costs no more than classifying its images.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from .._support.torch_private import is_watched
from ..backends import Backend
from ..backends.requests import photonic_layers, without_gradients
from ..errors import argument, check_choice
from ..model.layers import StageLayer
from ..model.storage import FittedTo
from .parts import bare_classifier


@contextmanager
def frozen(model: nn.Module, freeze: str | None) -> Iterator[None]:
    """Freeze a part of `model` inside this context, so that `Recipe.choose` and `plan` see it as `fit` will.

    Args:
        model: Afterwards its parameters are trainable as before.
        freeze: "angles", "readout" for all the other parameters, or None for neither.
    """
    if freeze is not None:
        check_choice(argument("freeze"), freeze, ("angles", "readout"))
    angles = _angles(model)
    part = {"angles": angles, "readout": set(model.parameters()) - angles, None: set()}[freeze]
    with without_gradients(part):
        yield


def _angles(model: nn.Module) -> set[nn.Parameter]:
    photonic_layers(model)  # It refuses anything but a module that has some.
    return {each for layer in model.modules() if isinstance(layer, StageLayer) for each in layer.parameters()}


def measures_once(model: nn.Module) -> bool:
    """Whether training fits a bare classifier's readout to one run's counts: its angles are frozen, on a chip.

    A virtual chip without samples has no counts. It gives other errors at each step, which suits any real chip.
    """
    bare = bare_classifier(model)
    if bare is None or is_watched(bare, bare.layers):  # Its `readout` alone would skip those hooks.
        return False
    has_counts = bare.backend.costly or (bare.backend.hardware is not None and bare.backend.samples is not None)
    return has_counts and not any(angles.requires_grad for angles in _angles(bare))


def fitted_to(backend: Backend) -> FittedTo:
    """Name the counts that a chip's back end gave last."""
    assert backend.hardware is not None
    run = f"{type(backend).__name__} {backend.lowering} {backend.samples} {backend.seed}"
    return FittedTo(backend.hardware.name, f"{run} {backend.counted_at}")
