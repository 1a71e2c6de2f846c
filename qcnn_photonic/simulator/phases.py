"""Two photons that meet an input as phases. Each stays in a pure state, so it is one vector of amplitudes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..network.program import Phases, Program
from .factors import Factors
from .layout import entrance
from .meshes import Interferometer, mesh_of
from .pairs import Pairs, product_chances
from .tensors import Array, Constants


class PhasePhotons:
    """Evaluates one Program with a `QPhase`. It is one of `engine.Photons`."""

    def __init__(self, program: Program, meshes: Sequence[Interferometer]) -> None:
        assert program.phases is not None
        self.step = step = program.phases
        [self._dense], self._entrance, modes = meshes, entrance(program), step.shape[0]
        self._own = mesh_of(modes, step.meshes, step.angle_names) if step.meshes else None
        reads = np.array(step.reads)
        self._reads = Constants[tuple[Array, Array]]((reads.clip(min=0).ravel(), (reads != Phases.IDLE) * 1.0))
        self._pairs, self.takes_tiles = Constants(Pairs.of(program.dense.modes)), False
        self.values_per_image = 20 * reads.size + 6 * program.dense.modes**2

    def parts(self, angles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """View the stage's own parameters as the meshes' (layers, M, M) and the (layers, M) gains and offsets."""
        layers, modes = len(self.step.reads), self.step.shape[0]
        meshes, gains, offsets = angles.split([layers * modes**2, layers * modes, layers * modes])
        return meshes.view(layers, modes, modes), gains.view(layers, modes), offsets.view(layers, modes)

    def meshes(self, angles: Tensor) -> Tensor:
        """The (layers + 1, output, input) unitaries before, between and after the layers of phases.

        A free one is the Cayley transform 2 (1 + K)⁻¹ - 1 of K = (P - Pᵀ) + i (P + Pᵀ), for a real matrix P. It can be
        any unitary without the eigenvalue -1, and one inverse is much quicker than a mesh of gates.
        """
        if self._own is not None:
            return self._own.matrix(angles).mT.to(torch.promote_types(angles.dtype, torch.complex64))
        free = torch.nn.functional.pad(self.parts(angles)[0], (0, 0, 0, 0, 0, 1))  # Zeros give the last, the identity.
        one = torch.eye(free.shape[1], dtype=free.dtype, device=free.device)
        return 2 * torch.linalg.inv_ex(torch.complex(one + free - free.mT, free + free.mT)).inverse - one

    def phases(self, values: Tensor, angles: Tensor) -> Tensor:
        """The (layers, M, B) radians for (B, values) inputs."""
        reads, used = self._reads.beside(angles)
        taken = values.T.contiguous().index_select(0, reads).view(*used.shape, values.shape[0])
        if self._own is not None:
            return taken * used[:, :, None]
        _, gains, offsets = self.parts(angles)
        return torch.addcmul(offsets[:, :, None], taken, gains[:, :, None])

    def light(self, values: Tensor, angles: Tensor) -> Tensor:
        """The (M, 2, B) amplitudes with which the two photons leave the stage. Their states are orthogonal."""
        (first, *meshes), phases = self.meshes(angles), self.phases(values, angles)
        light = torch.stack([first[:, mode, None] for mode in self.step.photons], 1)
        for turns, mesh in zip(torch.complex(phases.cos(), phases.sin())[:, :, None], meshes, strict=True):
            light = light * turns
            light = (mesh @ light.flatten(1)).view_as(light)
        return light

    def run(self, values: Tensor | Factors, angles: Sequence[Tensor], weights: Tensor | None, v: float) -> Tensor:
        assert isinstance(values, Tensor)
        light, dense = self.light(values, angles[0]), self._dense.matrix(angles[1])[self._entrance]
        a, b = (dense.T.to(light) @ light.flatten(1)).view(1, dense.shape[1], *light.shape[1:]).unbind(2)
        pairs = self._pairs.beside(angles[1])
        return pairs.read(product_chances(a, b, v), None if weights is None else pairs.spread(weights))
