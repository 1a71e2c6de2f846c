"""From probabilities to logits."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from .._support import limits
from ..errors import InputError, brief, whole_number
from ..network.program import Program
from ..simulator.tensors import Array, Constants


class ScaledLinear(nn.Linear):
    """A linear layer on the probabilities times their number. That makes them about 1, so it trains quickly."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input * self.in_features)


class DetectorGroups(nn.Module):
    """The paper's readout, which has no weights. A class scores the chance of a photon in its group of modes.

    With one group fewer than classes, the last class scores the chance that no group has a photon.
    """

    SHARPNESS = 20.0
    PER_CLICK_SHARPNESS = 100.0
    """Meshes that clicks choose learn more from a sharper loss, which was chosen on validation images."""

    def __init__(self, groups: Sequence[Sequence[int]], program: Program, classes: int) -> None:
        super().__init__()
        dense = program.dense
        lists = isinstance(groups, list | tuple) and all(isinstance(g, list | tuple) and g for g in groups)
        if not lists or len(groups) not in (classes - 1, classes):
            raise InputError(f"detector_groups must be {classes - 1} or {classes} lists of modes; got {brief(groups)}.")
        self.groups = [[whole_number("A mode of a detector group", m, 0, dense.modes - 1) for m in g] for g in groups]
        watched = np.zeros((classes, dense.modes), bool)
        for row, group in zip(watched, self.groups, strict=False):
            row[group] = True
        members: Array = watched[:, np.array(dense.outcomes)].any(2)
        if len(groups) < classes:
            members[-1] = ~members.any(0)
        sharpness = self.PER_CLICK_SHARPNESS if program.per_click else self.SHARPNESS
        self._weights = Constants[Array](np.tile(members, program.tiles) * sharpness)

    def extra_repr(self) -> str:
        return str(self.groups)

    def weights(self, like: Tensor) -> Tensor:
        """The readout as a (classes, outcomes) matrix, on the device and at the precision of `like`."""
        return self._weights.beside(like)

    def forward(self, probabilities: Tensor) -> Tensor:
        return probabilities @ self.weights(probabilities).T


def new_readout(program: Program, classes: int, groups: Sequence[Sequence[int]] | None) -> nn.Module:
    """The paper's readout by detector `groups`, or else a linear one. MerLin's, for its gates, is not scaled."""
    if (outcomes := program.output_size) * classes > limits.WEIGHTS:
        raise InputError(
            f"A readout from {outcomes:,} outcomes to {classes:,} classes is past the limit of "
            f"{limits.WEIGHTS:,} weights. Add a QPool, or shrink the image."
        )
    if groups is not None:
        return DetectorGroups(groups, program, classes)
    return (ScaledLinear if program.convention == "ry" else nn.Linear)(outcomes, classes)
