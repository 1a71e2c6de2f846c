"""Training only a part of a model.

With every angle frozen, a chip's settings never change. They are then measured once, and the readout is fitted to
those counts, so a run of any length costs no more than classifying its images.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ..backends import Backend
from ..errors import InputError, brief
from ..model import QCNNClassifier
from ..model.storage import FittedTo

PARTS = ("angles", "readout")


@contextmanager
def frozen(model: QCNNClassifier, freeze: str | None) -> Iterator[None]:
    """Freeze a part of `model` inside this context, so that `Recipe.choose` and `plan` see it as `fit` will.

    Args:
        model: Afterwards its parameters are trainable as before.
        freeze: "angles", "readout", or None for neither.
    """
    if freeze is not None and freeze not in PARTS:
        raise InputError(f"freeze must be {' or '.join(PARTS)}; got {brief(freeze)}.")
    named = [(parameter, name.endswith(".px")) for name, parameter in model.named_parameters()]
    chosen = [each for each, is_angle in named if each.requires_grad and freeze == PARTS[0 if is_angle else 1]]
    for parameter in chosen:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in chosen:
            parameter.requires_grad_(True)


def measures_once(model: QCNNClassifier) -> bool:
    """Whether training fits the readout to one run's counts: the angles are frozen, and the back end is a chip.

    A virtual chip without samples has no counts. It gives other errors at each step, which suits any real chip.
    """
    backend = model.backend
    has_counts = backend.costly or (backend.hardware is not None and backend.samples is not None)
    return has_counts and not any(p.requires_grad for name, p in model.named_parameters() if name.endswith(".px"))


def fitted_to(backend: Backend) -> FittedTo:
    """Name the counts that a chip's back end gave last."""
    assert backend.hardware is not None
    run = f"{type(backend).__name__} {backend.lowering} {backend.samples} {backend.seed}"
    return FittedTo(backend.hardware.name, f"{run} {backend.counted_at}")
