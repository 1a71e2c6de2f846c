"""Carries the two photons' amplitudes from the loaders to the detectors, with gradients."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from ..network.program import Gate, Program
from ..simulator.meshes import Mesh, matrices
from .circuit import Circuit, Component, Phase, Splitter
from .coincidences import push

_Step = Mesh | Tensor | list[Phase]
"""A step is a mesh with the model's angles, a fixed (input, output) matrix, or phases that vary by setting."""


class Transfer:
    """The part of a circuit after its loaders. It is the same for every setting, but for a pool's phases."""

    def __init__(self, circuit: Circuit, program: Program) -> None:
        self.circuit, self.convention = circuit, program.convention
        angles = {name: position for position, name in enumerate(program.angle_names)}
        self._inputs = torch.eye(circuit.modes)[None, [mode for modes in circuit.loaded for mode in modes]]
        self._steps: list[_Step] = []
        for kind, run in groupby(circuit.components[circuit.loaders :], _kind):
            parts: list = list(run)
            if kind is Splitter:
                self._steps.append(Mesh(circuit.modes, [Gate(part.mode, angles[part.angle]) for part in parts]))
            elif kind is Phase:
                self._steps.append(parts)
            else:
                self._steps.append(torch.from_numpy(push(parts, np.eye(circuit.modes), {}).T.copy()))

    def matrices(self, phases: Mapping[str, Tensor], angles: Tensor, loads: Sequence[Tensor] = ()) -> Sequence[Tensor]:
        """Return each photon's (patterns, modes of its register, modes) amplitudes to reach the detectors.

        Args:
            phases: (patterns,) radians, for each of the pools' phases. With no phases there is one pattern.
            angles: (1 or patterns, angles), in the order of `Program.angle_names`. They set the precision and device.
            loads: Each photon's (states, modes of its register) amplitudes, to follow in place of the single modes.
        """
        light = self._inputs.to(angles.device, angles.dtype.to_complex())
        if loads:
            light = torch.block_diag(*loads).to(light) @ light
        for step in self._steps:
            if isinstance(step, list):
                values = torch.stack([phases[phase.angle] for phase in step], 1).to(angles)
                turns = values.new_zeros(len(values), self.circuit.modes)
                turns[:, [phase.mode for phase in step]] = values
                light = light * torch.complex(turns.cos(), turns.sin())[:, None]
            elif isinstance(step, Mesh):
                found = matrices([step] * len(angles), angles.unbind(), self.convention)
                light = light @ (found[0] if len(found) == 1 else torch.stack(list(found))).to(light)
            else:
                light = light @ step.to(light)
        return light.split(list(map(len, loads or self.circuit.loaded)), 1)


def _kind(part: Component) -> type | None:
    """Return the type of a part that has an angle, and None for a part that is fixed."""
    return type(part) if isinstance(part, Splitter | Phase) and part.angle is not None else None
