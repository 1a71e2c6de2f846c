"""Carries the two photons' amplitudes from the loaders to the detectors, with gradients."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from ..network.program import Gate, Program
from ..simulator import Mesh
from .circuit import Circuit, Component, Phase, Splitter
from .coincidences import push

_Step = Mesh | Tensor | list[Phase]
"""A step is a mesh with the model's angles, a fixed (input, output) matrix, or phases that vary by setting."""


class Transfer:
    """The part of a circuit after its loaders. It is the same for every setting, but for a pool's phases."""

    def __init__(self, circuit: Circuit, program: Program) -> None:
        self.circuit, self.convention = circuit, program.convention
        angles = {name: position for position, name in enumerate(program.angle_names)}
        self._steps: list[_Step] = []
        for kind, run in groupby(circuit.components[circuit.loaders :], _kind):
            parts: list = list(run)
            if kind is Splitter:
                self._steps.append(Mesh(circuit.modes, [Gate(part.mode, angles[part.angle]) for part in parts]))
            elif kind is Phase:
                self._steps.append(parts)
            else:
                self._steps.append(torch.from_numpy(push(parts, np.eye(circuit.modes), {}).T.copy()))

    def columns(self, loads: Sequence[Tensor], phases: dict[str, Tensor], angles: Tensor) -> Tensor:
        """Return the (settings, 2, modes) complex columns, in the precision and on the device of `angles`.

        Args:
            loads: For each photon, the (settings, modes of its register) amplitudes that its loader prepares.
            phases: (settings,) radians, for each of the pools' phases.
            angles: The model's angles, in the order of `Program.angle_names`.
        """
        modes, kind = self.circuit.modes, angles.dtype.to_complex()
        placed = [
            torch.nn.functional.pad(load, (own[0], modes - 1 - own[-1])).to(angles.device, kind)
            for load, own in zip(loads, self.circuit.loaded, strict=True)
        ]
        light = torch.stack(placed, 1)
        for step in self._steps:
            if isinstance(step, list):
                turns = angles.new_zeros(len(light), 1, modes)
                for phase in step:
                    turns[:, 0, phase.mode] += phases[phase.angle].to(angles)
                light = light * torch.complex(turns.cos(), turns.sin())
            else:
                light = light @ (step.matrix(angles, self.convention) if isinstance(step, Mesh) else step).to(light)
        return light


def _kind(part: Component) -> type | None:
    """Return the type of a part that has an angle, and None for a part that is fixed."""
    return type(part) if isinstance(part, Splitter | Phase) and part.angle is not None else None
