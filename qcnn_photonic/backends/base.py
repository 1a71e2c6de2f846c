"""What a back end is: something that turns the state entering the detectors into probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from .._support import limits
from ..chip.cost import Plan
from ..chip.hardware import Hardware, Noise, load_hardware
from ..counts.diagnosis import ChipFit
from ..counts.measurement import Measurement
from ..errors import whole_number
from ..simulator import State
from .config import Trained

if TYPE_CHECKING:
    from .requests import Request

__all__ = ["Backend", "ChipFit", "Hardware", "Measured", "Noise", "Plan", "choose_seed", "load_hardware"]


@dataclass(frozen=True, eq=False)
class Measured:
    """The (batch, outcomes) `probabilities` of one run. Its errors are large, so they are made piece by piece."""

    probabilities: Tensor
    pieces: Iterable[Measurement]

    def __iter__(self) -> Iterator[Measurement]:
        return iter(self.pieces)

    def rows(self) -> Iterator[tuple[Measurement, int]]:
        """For each image in turn, its piece and its place there."""
        return ((piece, row) for piece in self for row in range(len(piece.probabilities)))


class Backend(ABC):
    """Who computes a model's probabilities. All that other code may ask of one stands here.

    Attributes:
        lowering: The name of the lowering whose circuits it runs, or "simulator" if it runs none.
        hardware: The chip that it runs them on, or None.
        indistinguishability: That of its photons.
        samples: The events that it draws per image, or None for exact probabilities. They are fixed when it is made.
        seed: Of its random numbers. None if it draws none.
        step: The training step whose random numbers it is drawing.
        replays: Whether a run that is repeated from its start is served from a journal.
        counted_at: When the oldest stored counts of the last forward pass were ordered. None if it stores no counts.
    """

    lowering: str = "simulator"
    hardware: Hardware | None = None
    indistinguishability: float
    samples: int | None = None
    seed: int | None = None
    step: int = 0
    replays: bool = False
    counted_at: datetime | None = None

    @property
    def pure(self) -> bool:
        """Whether this back end is exact and draws nothing, and so runs under torch.func and can be recorded."""
        return self.samples is None

    @property
    def costly(self) -> bool:
        """Whether a training step is paid for by the setting, so that a run must keep to few and small steps."""
        return False

    def identity(self) -> str:
        """Text that names all that decides the results. A run resumes only where this is unchanged."""
        return f"{type(self).__name__} {self.lowering} {self.indistinguishability} {self.samples} {self.seed}"

    def serve(self, model: Trained) -> None:  # noqa: B027
        """Take up the lowering that `model` was trained for, unless one was named. A model calls this itself."""

    def admit(self, requests: Sequence["Request"]) -> None:  # noqa: B027
        """Raise an error unless it can answer all the requests of one call of a model. Nothing runs."""

    def seek(self, step: int) -> None:
        """Take up the random numbers of that training step, so that a resumed run draws the same ones."""
        self.step = step

    def anchor(self, run: str, tensors: Sequence[Tensor]) -> None:  # noqa: B027
        """Before a training step, a back end that `replays` restores `tensors` as they were when `run` paid for it."""

    @abstractmethod
    def probabilities(self, state: State) -> Tensor:
        """The (batch, outcomes) probabilities, with gradients."""

    def project(self, state: State, weight: Tensor) -> Tensor:
        """(batch, K): the probabilities through a (K, outcomes) `weight`. A back end may know a shorter way."""
        return self.probabilities(state) @ weight.T

    @abstractmethod
    def measure(self, state: State) -> Measured:
        """The probabilities with their errors, and without gradients."""

    @abstractmethod
    def plan(self, model: nn.Module, x: Tensor | np.ndarray, gradient: bool = False) -> Plan:
        """What `model(x)` would cost with all its photonic layers on this back end. Nothing runs on it.

        Args:
            model: Any torch module that holds photonic layers. It is called in evaluation mode.
            x: A batch of its inputs.
            gradient: Whether to add the backward pass.
        """


def choose_seed(seed: int | None) -> int:
    """Check `seed`. A missing one is drawn from torch's generator, so that `torch.manual_seed` repeats a run."""
    if seed is None:
        return int(torch.randint(limits.SEED + 1, (), device="cpu"))
    return whole_number("seed", seed, 0, limits.SEED)
