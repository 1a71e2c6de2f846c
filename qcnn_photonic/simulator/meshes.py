"""The matrix of a run of beam splitters on neighbouring modes. Matrices have a row for each input.

The gates are put into columns, like bricks: even columns hold gates on modes (0, 1), (2, 3), … and odd ones on
(1, 2), (3, 4), …. There are two ways to multiply the columns, and a test holds one to the other:

- A *tree* of matrix products takes the fewest calls, which suits a GPU, and autograd can follow it.
- A *sweep* takes the least arithmetic, which suits a CPU. A real gate turns its two amplitudes (x, y) as e^(iθ/2)
  turns x + iy. So with a row of amplitudes read as complex numbers, a whole column is one elementwise product.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._support import limits
from .._support.torch_private import transformed
from ..errors import InputError
from ..network.program import Convention, Gate, splitter_matrix
from .libraries import NUMPY, TORCH, Array, Constants, Library, by_autograd, needs_autograd


class Interferometer(ABC):
    """Beam splitters on `modes` modes, as a function of their angles."""

    def __init__(self, modes: int) -> None:
        self.modes, each = modes, np.arange(modes)
        self.to_rx = Constants[Array](np.array([1, 1j, -1, -1j], np.complex64)[(each - each[:, None]) % 4])
        """The factors that turn a matrix of Ry gates into that of Rx gates: mode m is seen m quarter turns on."""

    @abstractmethod
    def forward(self, xp: Library, angles: Tensor) -> tuple[Array, Any]:
        """The matrix for real gates, and what `backward` needs."""

    @abstractmethod
    def backward(self, xp: Library, kept: Any, d_matrix: Array) -> Array:
        """The gradient of the angles."""

    def recorded(self, angles: Tensor) -> Tensor:
        """The matrix for real gates, by calls that autograd and `torch.func` can follow."""
        return self.forward(TORCH, angles)[0]

    def matrix(self, angles: Tensor, convention: Convention = "ry") -> Tensor:
        """The (input, output) amplitudes, with gradients."""
        return matrices([self], [angles], convention)[0]


class _Tree(NamedTuple):
    identity: Array
    angles: Array
    """Each gate's angle."""
    positions: Array
    """Where each gate's four entries go, in the flattened stack of the columns' matrices."""


class Mesh(Interferometer):
    """Any list of gates, in order of application. `Gate.angle` is a position in the vector of angles.

    With several `copies`, the angles of one copy follow those of the last, and the matrix is a stack with one for each.
    """

    def __init__(self, modes: int, gates: Sequence[Gate], copies: int = 1) -> None:
        free, placed = [0] * modes, []
        for gate in gates:
            column = max(free[gate.mode], free[gate.mode + 1])
            column += (column + gate.mode) % 2
            free[gate.mode] = free[gate.mode + 1] = column + 1
            placed.append(column)
        self.depth = max(*free, 1)
        if copies * self.depth * modes**2 > limits.MESH_ENTRIES:
            raise InputError(
                f"A stage needs {copies * self.depth:,} columns of gates on {modes} modes, which is past "
                "the simulator's limit. Use fewer gates, a smaller kernel or a smaller image."
            )
        super().__init__(modes)
        self._stack = (copies,) if copies > 1 else ()
        table = np.array([placed, [gate.mode for gate in gates], [gate.angle for gate in gates]], dtype=np.int64)
        (columns, lows, angles), copy = np.tile(table, copies), np.arange(copies).repeat(len(gates))
        self._angles = angles + copy * (angles.max(initial=0) + 1)

        # With its bits reversed, each column lies half a stack before the one that follows it, at every level.
        self._levels = (self.depth - 1).bit_length()
        places = sum(((columns >> bit) & 1) << (self._levels - 1 - bit) for bit in range(self._levels))
        corners = (places * copies + copy) * modes**2 + lows * (modes + 1)
        positions = np.concatenate([corners, corners + modes, corners + 1, corners + modes + 1])
        self._tree = Constants(_Tree(np.tile(np.eye(modes).ravel(), copies), self._angles, positions))

        # `_sweep` has a diagram of these pairs.
        self._pairs = modes // 2 + 1
        self._turn_of = np.full((self.depth + self.depth % 2, copies, 1, self._pairs), -1)
        self._turn_of[columns, copy, 0, (lows + 1) // 2] = self._angles
        self._crossings = (columns // 2 * copies + copy) * (2 * self._pairs - 1) + lows + 1

    def forward(self, xp: Library, angles: Tensor) -> tuple[Array, Any]:
        return self._sweep(xp.of(angles)) if xp is NUMPY and self._levels else self._multiply(xp, angles)

    def backward(self, xp: Library, kept: Any, d_matrix: Array) -> Array:
        return self._sweep_back(d_matrix, *kept) if xp is NUMPY and self._levels else self._divide(xp, d_matrix, *kept)

    def _multiply(self, xp: Library, angles: Tensor) -> tuple[Array, Any]:
        tree = self._tree.beside(angles, xp)
        half = xp.take(xp.of(angles), tree.angles, 0) / 2
        cos, sin = xp.cos(half), xp.sin(half)
        upper, lower = splitter_matrix(cos, sin, "ry")
        idle = xp.join([tree.identity] * 2**self._levels, 0)
        stack = xp.put(idle, tree.positions, xp.join([*upper, *lower], 0)).reshape(-1, self.modes, self.modes)
        halves = []  # Only torch gets here with more than one column.
        for _ in range(self._levels):
            halves.append(stack.chunk(2))
            stack = xp.bmm(*halves[-1])
        return stack if self._stack else stack[0], (tree, cos, sin, halves, len(angles))

    def _divide(self, xp: Library, d: Array, tree: _Tree, cos: Array, sin: Array, halves: list, count: int) -> Array:
        d = d.reshape(-1, self.modes, self.modes)
        for earlier, later in reversed(halves):
            d = xp.join([xp.bmm(d, later.mT), xp.bmm(earlier.mT, d)], 0)
        upper, lower = splitter_matrix(-sin, cos, "ry")
        slopes = xp.take(d.reshape(-1), tree.positions, 0) * xp.join([*upper, *lower], 0)
        return xp.add_at(slopes.reshape(4, len(cos)).sum(0), tree.angles, 0, count) / 2

    def _sweep(self, angles: np.ndarray) -> tuple[np.ndarray, Any]:
        """Apply the columns one after another, to the identity in frame 0.

        Each even column goes from there into a frame of its own, which is kept, and the next column goes back.

        A frame's rows lie end to end in memory, each padded with zeros (·). Two complex views read that same memory,
        one number apart, so that each pair in brackets is one complex number. With four modes:

            memory      ·   0   1   2   3   ·   ·   0   1   2   3   ·   ·  …
            `even`         (0   1) (2   3) (·   ·) (0   1) (2   3) (·   ·) …
            `odd`      (·   0) (1   2) (3   ·) (·   0) (1   2) (3   ·)     …

        A pair without a gate is multiplied by 1. The last even pair runs past the last row, into a spare one.
        """
        half = np.zeros(len(angles) + 1, angles.dtype)  # The last one is for the pairs that have no gate.
        np.multiply(angles, 0.5, half[:-1])
        turns = (np.cos(half) + 1j * np.sin(half)).take(self._turn_of)
        (depth, copies), n, width = turns.shape[:2], self.modes, 2 * self._pairs
        frames = np.zeros((depth // 2 + 1, copies, (n + 1) * width), angles.dtype)
        frames[0, :, 1 : n * width : width + 1] = 1
        even_0, *even = frames[:, :, 1 : n * width + 1].view(turns.dtype).reshape(-1, copies, n, self._pairs)
        odd_0, *odd = frames[:, :, : n * width].view(turns.dtype).reshape(-1, copies, n, self._pairs)
        for even_turns, after_even, before_odd, odd_turns in zip(turns[::2], even, odd, turns[1::2], strict=True):
            np.multiply(even_0, even_turns, after_even)
            np.multiply(before_odd, odd_turns, odd_0)
        frames = frames[:, :, : n * width].reshape(-1, *self._stack, n, width)
        matrix = frames[0, ..., 1 : n + 1]
        return matrix.copy(), (matrix, frames[1:], len(angles))

    def _sweep_back(self, d_matrix: np.ndarray, matrix: np.ndarray, frames: np.ndarray, count: int) -> np.ndarray:
        """The gradient of the angles, from the frames that `_sweep` kept.

        The columns are orthogonal, so the gradient of any frame Z is T Z, with T = d_matrix · matrixᵀ. A gate on
        modes (m, m + 1) turns those two columns of Z, so its derivative is Z[:, m]ᵀ (T - Tᵀ) Z[:, m + 1] / 2. That is
        the same just before the gate and just after it, so one frame serves the columns on both of its sides.
        """
        product = np.matmul if self._stack else NUMPY.bmm
        t = d_matrix @ matrix.swapaxes(1, 2) if self._stack else NUMPY.mm(d_matrix, matrix.T)
        crossed = np.einsum("...im,...im->...m", frames[..., :-1], product(t - t.swapaxes(-1, -2), frames)[..., 1:])
        return NUMPY.add_at(crossed.take(self._crossings), self._angles, 0, count) / 2


def mesh_library(angles: Tensor) -> Library:
    """The library that multiplies meshes quickest on the device of `angles`, when autograd need not follow."""
    return NUMPY if angles.is_cpu else TORCH


def matrices(meshes: Sequence[Interferometer], angles: Sequence[Tensor], convention: Convention) -> Sequence[Tensor]:
    """The matrix of each mesh, for its own vector of angles."""
    if transformed():
        real = [mesh.recorded(own) for mesh, own in zip(meshes, angles, strict=True)]
    else:
        real = _Matrices.apply(meshes, *angles)
    return real if convention == "ry" else [ry * mesh.to_rx.beside(ry) for mesh, ry in zip(meshes, real, strict=True)]


class _Matrices(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, meshes: Sequence[Interferometer], *angles: Tensor) -> tuple[Tensor, ...]:
        ctx.meshes, xp = meshes, mesh_library(angles[0])
        ctx.save_for_backward(*angles)
        built = [mesh.forward(xp, own) for mesh, own in zip(meshes, angles, strict=True)]
        ctx.kept = [kept for _, kept in built]
        return tuple(xp.tensor(matrix) for matrix, _ in built)

    @staticmethod
    def backward(ctx: Any, *d_matrices: Tensor) -> tuple[Tensor | None, ...]:
        found: list[Tensor | None] = []
        for mesh, kept, angles, d_matrix in zip(ctx.meshes, ctx.kept, ctx.saved_tensors, d_matrices, strict=True):
            if not angles.requires_grad:
                found.append(None)
            elif needs_autograd(d_matrix):
                found += by_autograd(mesh.recorded, [angles], d_matrix)
            else:
                xp = mesh_library(angles)
                found.append(xp.tensor(mesh.backward(xp, kept, xp.of(d_matrix))))
        return None, *found
