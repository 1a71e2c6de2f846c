"""The light between two stages."""

from dataclasses import dataclass
from itertools import product
from math import prod

import torch
from torch import Tensor

from ..errors import InputError
from ..network.program import Program, Shape
from ..network.stages import QLoad
from .encoding import check_factors, cut, encode, phase_inputs, unit
from .engine import Engine, joined
from .factors import Factors, factor
from .single_photon import Register
from .tensors import abs2, like


@dataclass(eq=False, slots=True)
class State:
    """A batch of states, with one photon in each register, after the first `depth` stages.

    It holds the images and the angles met so far, and computes nothing until it is asked. Light that a `QMerge`
    has dumped is missing from its answers, which then sum to less than 1. After a `QTile`, each row of its tensors and
    of its answers is one tile, image after image.
    """

    engine: Engine
    images: Tensor
    """(batch, *registers), each of unit norm. A blank tile is all zero. For a `QPhase`, (batch, values)."""
    angles: tuple[Tensor, ...]
    depth: int
    factors: Factors | None = None
    """After a `QLoad`, the product states that stand for the images. Their singular values have unit norm."""
    shares: Tensor | None = None
    """After a `QTile`, (images, tiles): each tile's share of its image's probability."""
    outside: Tensor | None = None
    """After a `QPhase`, (images,): whether each lies far outside the training data."""

    @classmethod
    def of(cls, engine: Engine, x: Tensor | Factors, dtype: torch.dtype) -> "State":
        """Encode (images, channels, *input_shape) pixels or their factors, as the state before the first stage."""
        program, norms = engine.program, None
        if isinstance(x, Factors):
            check_factors(x, program)
            if program.tiling is None:
                factors = x._replace(singular=x.singular / torch.linalg.vector_norm(x.singular, dim=1, keepdim=True))
            else:
                singular, norms = unit(x.singular)
                factors = Factors(*(part.flatten(0, 1) for part in x._replace(singular=singular)))
            return cls(engine, factors.images(), (), 0, factors, _shares(norms))
        if program.phases:
            values = phase_inputs(x, program, dtype)
            shares = values.new_full((x.shape[0], program.tiles), 1 / program.tiles) if program.tiling else None
            return cls(engine, values, (), 0, None, shares)
        images = encode(x, program.input_shape, dtype, program.channels)
        if program.tiling is not None:
            images, norms = cut(images, program.tiling)
        if program.rank is None:
            return cls(engine, images, (), 0, None, _shares(norms))
        factors = factor(images, program.rank)
        return cls(engine, images, (), 0, factors._replace(singular=unit(factors.singular)[0]), _shares(norms))

    @property
    def batch(self) -> int:
        """The number of whole images."""
        return len(self.images if self.shares is None else self.shares)

    def select(self, images: slice) -> "State":
        """The state of some of the whole images."""
        start, stop, _ = images.indices(self.batch)
        rows = slice(start * self.program.tiles, stop * self.program.tiles)
        factors = None if self.factors is None else Factors(*(part[rows] for part in self.factors))
        shares = None if self.shares is None else self.shares[images]
        outside = None if self.outside is None else self.outside[images]
        return State(self.engine, self.images[rows], self.angles, self.depth, factors, shares, outside)

    def check_range(self) -> None:
        """Refuse a batch most of which lies far outside the training data. Phases wrap, so it would give nonsense."""
        if self.outside is not None and 2 * self.outside.sum() > self.batch:
            raise InputError(
                "Most of these inputs lie far outside the range of this model's training data. It writes values as "
                "phases, so their scale matters: give them in the units that it was trained on."
            )

    def join(self, probabilities: Tensor) -> Tensor:
        """Turn each tile's (outcomes,) probabilities into each image's (tiles · outcomes,)."""
        return joined(probabilities, self.shares)

    @property
    def program(self) -> Program:
        return self.engine.program

    @property
    def loaded(self) -> Tensor | Factors:
        """What enters the first mesh: the images, or the product states that stand for them."""
        return self.images if self.factors is None else self.factors

    @property
    def shape(self) -> Shape:
        """The number of modes in each register."""
        return self.program.shape_after(min(self.depth, len(self.program.front)))

    def to(self, device: torch.device | str, dtype: torch.dtype) -> "State":
        """The same state on that device and at that precision, with its gradients."""
        images, *angles = (part.to(device, dtype) for part in (self.images, *self.angles))
        factors = None if self.factors is None else self.factors.to(device, dtype)
        shares = None if self.shares is None else self.shares.to(device, dtype)
        return State(self.engine, images, tuple(angles), self.depth, factors, shares, self.outside)

    def density_matrix(self) -> Tensor:
        """(batch, size, size), where size is the product of `shape`. The last register's mode counts fastest."""
        registers = self._registers()
        amplitudes, n = self._amplitudes(registers), len(registers)
        # For einsum: the batch, the term of the mixture, and each register's mode, conjugate mode and detector.
        batch, term, kets, bras, detectors = 0, 1, *(list(range(2 + i * n, 2 + (i + 1) * n)) for i in range(3))
        total = amplitudes.new_zeros(())
        for clicked in product(*([False, True] if len(register.injected) else [False] for register in registers)):
            places = [slice(size, None) if own else slice(size) for size, own in zip(self.shape, clicked, strict=True)]
            part = amplitudes[(slice(None), slice(None), *places)]
            left, right = ([detectors[r] if clicked[r] else modes[r] for r in range(n)] for modes in (kets, bras))
            operands = [part, [batch, term, *left], part.conj(), [batch, term, *right]]
            for r in (r for r in range(n) if clicked[r]):
                operands += [registers[r].replaced(), [detectors[r], kets[r], bras[r]]]
            total = total + torch.einsum(*operands, [batch, *kets, *bras])
        return total.reshape(len(total), prod(self.shape), prod(self.shape))

    def probabilities(self) -> Tensor:
        """(batch, *shape): the chance of finding the photons in each combination of modes."""
        registers = self._registers()
        chances = abs2(self._amplitudes(registers)).sum(1)
        for register, size in zip(registers, self.shape, strict=True):
            stays = torch.eye(size, dtype=chances.dtype, device=chances.device)
            chances = chances.movedim(1, -1) @ torch.cat([stays, register.replaced().diagonal(dim1=1, dim2=2).real])
        return chances

    def _registers(self) -> list[Register]:
        return self.engine.registers(self.angles, min(self.depth, len(self.program.front)), self.images)

    def _amplitudes(self, registers: list[Register]) -> Tensor:
        """(batch, terms of the mixture, *places): each photon is at a mode, or has first clicked at a detector."""
        # The factors are found with the encoding, but stand for the images only once the QLoad is passed.
        loaded = any(isinstance(stage, QLoad) for stage in self.program.stages[: self.depth])
        amplitudes = self.factors.terms() if loaded and self.factors is not None else self.images[:, None]
        for register in registers:
            amplitudes = like(amplitudes, register.entering).movedim(2, -1) @ register.entering
        return amplitudes

    def __repr__(self) -> str:
        return f"State(batch={len(self.images)}, shape={self.shape}, depth={self.depth})"


def _shares(norms: Tensor | None) -> Tensor | None:
    return None if norms is None else norms / norms.sum(1, keepdim=True)
