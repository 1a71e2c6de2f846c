"""The contract that each lowering fulfils."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from ..chip.circuit import Circuit
from ..chip.hardware import Hardware
from ..network.program import Program
from ..simulator import State
from .lowered import ROUNDING, Lowered


@dataclass(frozen=True)
class Lowering:
    """An exact way to put a Program on a chip: one circuit, settings for it, and weights that sum their results.

    A new lowering is a module with one of these, and an entry in `LOWERINGS`.
    """

    name: str
    circuit: Callable[[Program, Hardware], Circuit]
    """Builds the circuit for a Program, to suit a chip's detectors and its source."""
    lower: Callable[[State, Circuit, float], Lowered]
    """Builds a batch's settings for that circuit. Singular values up to the given tolerance get none."""
    cost: Callable[[Program, int], int]
    """Counts the settings for one image or tile of the given rank."""
    obstacle: Callable[[Program], str | None]
    """Gives the reason why this lowering cannot run a Program on any chip, or None if it can."""
    shared: bool = False
    """Whether one set of settings serves any batch."""
    front_on_host: bool = False
    """Whether the host computes the stages before the dense one, so their angles are in no circuit."""
    feed_forward: bool = False
    """Whether the chip needs feed-forward."""

    def settings(self, program: Program) -> int:
        """The most settings that one image can need."""
        return self.cost(program, program.rank or min(program.registers)) * (1 if self.shared else program.tiles)

    def settings_per_image(self, program: Program) -> int:
        """The most settings that one more image can add to a run."""
        return 0 if self.shared else self.settings(program)

    def count(self, state: State, tolerance: float = ROUNDING) -> list[int]:
        """Count the settings that `lower` would give each image, without building them."""
        program = state.program
        if self.shared or program.phases:
            return [self.settings(program)] * state.batch
        if state.factors is not None:
            ranks = (state.factors.singular > tolerance).sum(1)
        elif self.cost(program, 1) * program.tiles == self.settings(program):  # It only matters which tiles are lit.
            ranks = state.images.flatten(1).any(1).long()
        else:
            ranks = (torch.linalg.svdvals(state.images.detach().cpu().double()) > tolerance).sum(1)
        costs = {rank: self.cost(program, rank) if rank else 0 for rank in ranks.unique().tolist()}
        return [sum(costs[rank] for rank in tiles) for tiles in ranks.view(-1, program.tiles).tolist()]

    def total(self, state: State, tolerance: float = ROUNDING) -> int:
        """Count the settings that `lower` would give the whole batch."""
        return self.settings(state.program) if self.shared else sum(self.count(state, tolerance))
