"""Any number of registers: what enters the contractions of `contractions`, and what comes out of them.

The images, or the rows of the weights, are the last axis of every tensor here. Moving the other axes then copies
whole runs of values.
"""

from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from ..network.program import Program
from .contractions import Contractions, Nodes, meeting, replacement
from .factors import Factors
from .layout import Front, entrance, lay_out_front
from .meshes import Interferometer, matrices
from .single_photon import Register, registers_after
from .tensors import Array, Constants, in_pieces, like


class ManyPhotons:
    """Evaluates the contractions for one Program without a `QLoad`. It is one of `engine.Photons`."""

    def __init__(self, program: Program, meshes: Sequence[Interferometer]) -> None:
        self.program, self.meshes = program, meshes
        self._shape, self._entrance = program.shape_after(len(program.front)), entrance(program)
        front = lay_out_front(program, len(program.front))
        self._contractions = Contractions(self._shape, front.detectors, program.dense.modes)
        outcome_of = _outcome_of(program.dense.modes, program.photons)
        self._constants = Constants[tuple[Front, Array]]((front, outcome_of))
        self.outcomes, self.takes_tiles = int(outcome_of[-1]) + 1, False
        self._floats_per_value, self._pixels = 1 if program.real else 2, prod(program.registers)
        self.values_per_image = self._floats_per_value * (40 * self._pixels + 4 * self.outcomes)
        """The floats that an image needs beside the `WORKSPACE`, mostly for the quadratic forms of ten classes."""

    def run(self, images: Tensor | Factors, angles: Sequence[Tensor], weights: Tensor | None, v: float) -> Tensor:
        assert isinstance(images, Tensor)
        stages, floats = matrices(self.meshes, angles), self._contractions.values * self._floats_per_value
        if weights is None:
            return in_pieces(partial(self._probabilities, v), floats, images, *stages).T
        floats += 2 * images.shape[0] * self._pixels * self._floats_per_value
        return in_pieces(partial(self._sums, v), floats, weights.squeeze(0), images, *stages)[None]

    def _probabilities(self, v: float, images: Tensor, *stages: Tensor) -> Tensor:
        """The (B, outcomes) probabilities, from sending the images forwards."""
        registers, tables, outcome_of = self._tabulate(stages, v)
        clicks = {
            node: _products(amplitudes).reshape(*self._contractions.shapes[node], images.shape[0])
            for node, amplitudes in self._amplitudes(registers, images).items()
        }
        ordered = self._contractions.forwards(tables, clicks).real.flatten(0, -2)
        return ordered.new_zeros(self.outcomes, images.shape[0]).index_add(0, outcome_of, ordered).T

    def _sums(self, v: float, weights: Tensor, images: Tensor, *stages: Tensor) -> Tensor:
        """The (n, B) sums, from sending the weights backwards: the dense stage is paid for per class, not per image."""
        registers, tables, outcome_of = self._tabulate(stages, v)
        ordered = weights.T.index_select(0, outcome_of).view(
            *self._contractions.shapes[self._contractions.last], len(weights)
        )
        forms = self._contractions.backwards(tables, like(ordered, registers[0].entering))
        first, *others = (_quadratic(forms[node], own) for node, own in self._amplitudes(registers, images).items())
        return sum(others, first)

    def _tabulate(self, stages: Sequence[Tensor], v: float) -> tuple[list[Register], Nodes, Tensor]:
        """All that depends on the angles alone, and the outcome of each order of outputs."""
        *convs, dense = stages
        front, outcome_of = self._constants.beside(dense.real)
        registers = registers_after(front, convs, dense)
        tables = {replacement(r): register.replaced().flatten(1) for r, register in enumerate(registers)}
        exits = like(dense[self._entrance], registers[0].entering).split(list(self._shape))
        for r, own in enumerate(exits):
            alone = own[:, None]
            exchanged = alone if v == 1 else alone * v**0.5
            for s, other in enumerate(exits):
                tables[meeting(r, s)] = ((alone if r == s else exchanged) * other.conj()).flatten(0, 1)
        return registers, tables, outcome_of

    def _amplitudes(self, registers: Sequence[Register], images: Tensor) -> Nodes:
        """The (first detectors, unclicked modes, B) amplitudes for the node of each set of registers that clicked."""
        batch, places = images.shape[0], list(self.program.registers)
        amplitudes = like(images, registers[0].entering).movedim(0, -1)
        for r in range(len(self.program.input_shape)):  # No stage before the dense one touches the channels.
            entering, before, after = registers[r].entering.T, prod(places[:r]), prod(places[r + 1 :]) * batch
            amplitudes = torch.bmm(entering.expand(before, -1, -1), amplitudes.reshape(before, places[r], after))
            places[r] = len(entering)
        # A register's places are its modes, and then its detectors if it has any.
        parts: dict[tuple[int, ...], Tensor] = {(): amplitudes.view(*places, batch)}
        for r, modes in enumerate(self._shape):
            if places[r] > modes:
                for clicked, part in list(parts.items()):
                    parts[clicked], parts[*clicked, r] = part.split([modes, places[r] - modes], r)
        found = {}
        for clicked, part in parts.items():
            moved = part.movedim(clicked, tuple(range(len(clicked))))
            sizes = prod(moved.shape[: len(clicked)]), prod(moved.shape[len(clicked) : -1])
            found[self._contractions.clicks[clicked]] = moved.reshape(*sizes, batch)
        return found


def _outcome_of(modes: int, photons: int) -> np.ndarray:
    """For each of the modes^photons orders of outputs, the position of its outcome."""
    orders = np.indices((modes,) * photons).reshape(photons, -1)
    in_order = np.ravel_multi_index(tuple(np.sort(orders, axis=0)), (modes,) * photons)
    return (np.cumsum(in_order == np.arange(len(in_order))) - 1)[in_order]


def _products(amplitudes: Tensor) -> Tensor:
    return amplitudes[:, :, None] * amplitudes[:, None].conj()


def _quadratic(forms: Tensor, amplitudes: Tensor) -> Tensor:
    """(n, B): Σ forms[f, i, j, n] amplitudes[f, i, B] amplitudes*[f, j, B], by way of the smaller product."""
    (clicks, modes, _), n = amplitudes.shape, forms.shape[-1]
    if 2 * modes <= n:
        return (forms.reshape(clicks * modes**2, n).T @ _products(amplitudes).flatten(0, 2)).real
    applied = torch.bmm(forms.reshape(clicks, modes, modes * n).mT, amplitudes).unflatten(1, (modes, n))
    return (applied * amplitudes.conj()[:, :, None]).sum((0, 1)).real
