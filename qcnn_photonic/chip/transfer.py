"""Carries the two photons' amplitudes from the loaders to the detectors, with gradients."""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise, takewhile

import numpy as np
import torch
from torch import Tensor

from ..network.gates import Gate, push
from ..network.program import Program
from ..simulator.meshes import Mesh, mesh_of
from .circuit import Circuit

_Step = Mesh | Tensor | dict[str, int]
"""A step is a mesh with the model's angles, a fixed (input, output) matrix, or the modes of a pool's phases."""


class Transfer:
    """The part of a circuit after its loaders. It is the same for every setting, but for a pool's phases."""

    def __init__(self, circuit: Circuit, program: Program) -> None:
        self.circuit, angles = circuit, {None, *program.angle_names}
        self._inputs = torch.eye(circuit.modes)[None, [mode for modes in circuit.loaded for mode in modes]]
        self._steps: list[_Step] = []
        edges = sorted({circuit.loaders, *(section.start for section in circuit.sections), len(circuit.gates)})
        for start, end in pairwise(edges[edges.index(circuit.loaders) :]):
            for of_a_pool, run in groupby(circuit.gates[start:end], lambda gate: gate.parameter not in angles):
                if of_a_pool:
                    self._steps.append({str(phase.parameter): phase.mode for phase in run})
                else:
                    self._add_gates(list(run), program.angle_names)

    def _add_gates(self, gates: Sequence[Gate], names: Sequence[str]) -> None:
        """The fixed gates that lead light to a stage's mesh are multiplied once."""
        modes, fixed = self.circuit.modes, list(takewhile(lambda gate: not gate.parameter, gates))
        if fixed:
            self._steps.append(torch.from_numpy(push(fixed, np.eye(modes), {}).T.copy()))
        if len(fixed) < len(gates):
            self._steps.append(mesh_of(modes, [gates[len(fixed) :]], names))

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
            if isinstance(step, dict):
                values = torch.stack([phases[name] for name in step], 1).to(angles)
                turns = values.new_zeros(len(values), self.circuit.modes)
                turns[:, list(step.values())] = values
                light = light * torch.complex(turns.cos(), turns.sin())[:, None]
            elif isinstance(step, Mesh):
                found = [step.matrix(own) for own in angles]
                light = light @ (found[0] if len(found) == 1 else torch.stack(found)).to(light)
            else:
                light = light @ step.to(light)
        return light.split(list(map(len, loads or self.circuit.loaded)), 1)
