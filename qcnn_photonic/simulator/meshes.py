"""The matrix of a run of gates, with gradients. Matrices have a row for each input.

The gates are put into columns, and there are two ways to multiply those. A test holds one to the other.

- A *tree* of matrix products takes any gates and the fewest calls, which suits a GPU, and autograd can follow it.
- A *sweep* takes only splitters, and the least arithmetic, which suits a CPU. The columns lie like bricks: even ones
  hold gates on modes (0, 1), (2, 3), … and odd ones on (1, 2), (3, 4), …. An Ry gate turns its two amplitudes (x, y)
  as e^(iθ/2) turns x + iy. So with a row of amplitudes read as complex numbers, a column is one elementwise product.
  With its written-out derivative, that takes two fifths off a step of `train digits`.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._support import limits
from .._support.recording import unrecorded
from .._support.torch_private import transformed
from ..errors import InputError
from ..network.gates import Gate, Splitter, gate_matrix, is_real
from ..network.program import Conv
from .tensors import Array, Constants


class _Entries(NamedTuple):
    """Each entry of each gate's matrix is a cos(rate · angle) + b sin(rate · angle). A fixed gate has the rate 0."""

    positions: Array
    """Where it goes in the flattened stack of the columns' matrices."""
    angles: Array
    rates: Array
    a: Array
    b: Array


class Mesh:
    """One or more `runs` of any gates, whose parameters are at their places in `names`. Several give a stack."""

    def __init__(self, modes: int, runs: Sequence[Sequence[Gate]], names: Sequence[str]) -> None:
        self.modes, self._stack = modes, (len(runs),) if len(runs) > 1 else ()
        gates, number = [gate for run in runs for gate in run], {name: place for place, name in enumerate(names)}
        self._columns = np.array([column for run in runs for column in self._laid(run)], int)
        self.depth = int(self._columns.max(initial=0)) + 1
        if len(runs) * self.depth * modes**2 > limits.MESH_ENTRIES:
            raise InputError(
                f"A stage needs {len(runs) * self.depth:,} columns of gates on {modes} modes, which is past "
                "the simulator's limit. Use fewer gates, a smaller kernel or a smaller image."
            )
        self._runs = np.arange(len(runs)).repeat(list(map(len, runs)))
        self._lows = np.array([gate.mode for gate in gates], int)
        self._angles = np.array([number[gate.parameter] if gate.parameter else 0 for gate in gates], int)
        self._levels = (self.depth - 1).bit_length()
        self._entries = Constants(self._tabulate(gates, len(runs)))

    def _laid(self, gates: Sequence[Gate]) -> list[int]:
        """Each gate's column."""
        free, columns = [0] * self.modes, []
        for gate in gates:
            low, high = gate.mode, gate.mode + gate.width
            columns.append(self._column(low, max(free[low:high])))
            free[low:high] = [columns[-1] + 1] * (high - low)
        return columns

    def _column(self, mode: int, first_free: int) -> int:
        return first_free

    def _tabulate(self, gates: Sequence[Gate], runs: int) -> _Entries:
        # With its bits reversed, each column lies half a stack before the one that follows it, at every level.
        places = sum(((self._columns >> bit) & 1) << (self._levels - 1 - bit) for bit in range(self._levels))
        corners = (places * runs + self._runs) * self.modes**2 + self._lows * (self.modes + 1)
        alike = defaultdict(list)
        for i, gate in enumerate(gates):
            alike[getattr(gate, "convention", "phase") if gate.parameter else gate].append(i)
        parts: list[Sequence[np.ndarray]] = [[np.zeros(0, kind) for kind in (int, int, float, float, float)]]
        for members in alike.values():
            gate = gates[members[0]]
            rate, name = 0.5 if isinstance(gate, Splitter) else 1.0, gate.parameter
            # Rounding removes the 6e-17 of cos π/2.
            a, b = (np.transpose(gate_matrix(gate, {name or "": angle})) for angle in (0.0, np.pi / 2 / rate))
            inputs, outputs = np.indices(a.shape)
            positions = corners[members, None, None] + inputs * self.modes + outputs
            entries = (rate, a, b.round()) if name else (0.0, a, 0.0)
            parts.append(np.broadcast_arrays(positions, self._angles[members, None, None], *entries))
        positions, angles, rates, a, b = (np.concatenate(field, None) for field in zip(*parts, strict=True))
        real = all(is_real(gates[members[0]]) for members in alike.values())
        return _Entries(positions, angles, rates, *((a.real, b.real) if real else (a + 0j, b + 0j)))

    def matrix(self, angles: Tensor) -> Tensor:
        """The (input, output) amplitudes, by calls that autograd and `torch.func` can follow."""
        entries, n = self._entries.beside(angles), self.modes
        # The padding gives fixed gates something to multiply by 0 where there are no angles.
        turns = torch.nn.functional.pad(angles, (0, 1)).index_select(0, entries.angles) * entries.rates
        values = torch.addcmul(entries.a * turns.cos(), entries.b, turns.sin())
        idle = torch.eye(n, dtype=values.dtype, device=angles.device).repeat(2**self._levels, *self._stack, 1, 1)
        stack = idle.flatten().scatter(0, entries.positions, values).view(-1, n, n)
        for _ in range(self._levels):
            stack = torch.bmm(*stack.chunk(2))
        return stack if self._stack else stack.squeeze(0)


class Splitters(Mesh):
    """A mesh of only Ry gates or only Rx gates, which all have a parameter. On a CPU it is swept."""

    def __init__(self, modes: int, runs: Sequence[Sequence[Gate]], names: Sequence[str]) -> None:
        super().__init__(modes, runs, names)
        each = np.arange(modes)
        turns = np.array([1, 1j, -1, -1j], np.complex64)[(each - each[:, None]) % 4]
        self._to_rx = None if is_real(runs[0][0]) else Constants[Array](turns)
        """The factors that turn a matrix of Ry gates into that of Rx gates: mode m is seen m quarter turns on."""
        # `_sweep` has a diagram of these pairs.
        self._pairs = modes // 2 + 1
        self._turn_of = np.full((self.depth + self.depth % 2, len(runs) * self._pairs), -1)
        self._turn_of[self._columns, self._runs * self._pairs + (self._lows + 1) // 2] = self._angles
        width, frames = 2 * self._pairs, len(self._turn_of) // 2 + 1
        crossings = self._runs * (frames * width - 1) + (self._columns // 2 + 1) * width + self._lows + 1
        self._crossings = Constants[tuple[Array, Array]]((crossings, self._angles))

    @staticmethod
    def takes(runs: Sequence[Sequence[Gate]]) -> bool:
        kinds = {isinstance(gate, Splitter) and gate.parameter and gate.convention for run in runs for gate in run}
        return all(runs) and kinds in ({"ry"}, {"rx"})

    def _column(self, mode: int, first_free: int) -> int:
        return first_free + (first_free + mode) % 2

    def matrix(self, angles: Tensor) -> Tensor:
        if transformed() or not angles.is_cpu:
            return super().matrix(angles)
        ry = _Swept.apply(self, angles)
        return ry if self._to_rx is None else ry * self._to_rx.beside(ry)

    def as_ry(self, angles: Tensor) -> Tensor:
        """What the sweep gives, by way of the tree."""
        matrix = super().matrix(angles)
        return matrix if self._to_rx is None else (matrix / self._to_rx.beside(angles)).real

    def _sweep(self, angles: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the columns one after another, to the identity in frame 0.

        Each even column goes from there into a frame of its own, which is kept, and the next column goes back.

        Amplitudes lie end to end in memory, each mesh's padded with zeros (·). Two complex views read that same memory,
        one number apart, so that each pair in brackets is one complex number. With four modes:

            memory      ·   0   1   2   3   ·   ·   0   1   2   3   ·   ·  …
            `even`         (0   1) (2   3) (·   ·) (0   1) (2   3) (·   ·) …
            `odd`      (·   0) (1   2) (3   ·) (·   0) (1   2) (3   ·)     …

        A pair without a gate is turned by an angle of 0, which follows the others. A row has all the runs' amplitudes
        side by side, and those for all the frames. The matrix is returned, and the (rows, frames, runs, width) frames.
        """
        half = np.concatenate([angles.numpy(force=True), np.zeros(1, np.float32)]) / 2
        turns = (np.cos(half) + 1j * np.sin(half)).take(self._turn_of)
        n, frames = self.modes, len(turns) // 2 + 1
        memory = np.zeros(n * frames * 2 * turns.shape[1] + 1, half.dtype)
        real = memory[:-1].reshape(n, frames, -1, 2 * self._pairs)
        real[np.arange(n), 0, :, np.arange(1, n + 1)] = 1
        (even_0, *even), (odd_0, *odd) = (
            part.view(turns.dtype).reshape(n, frames, -1).swapaxes(0, 1) for part in (memory[1:], memory[:-1])
        )
        for even_turns, after_even, before_odd, odd_turns in zip(turns[::2], even, odd, turns[1::2], strict=True):
            np.multiply(even_0, even_turns, after_even)
            np.multiply(before_odd, odd_turns, odd_0)
        matrix = real[:, 0, :, 1 : n + 1].swapaxes(0, 1).copy().reshape(*self._stack, n, n)
        return torch.from_numpy(matrix), torch.from_numpy(real)

    def _sweep_back(self, d_matrix: Tensor, matrix: Tensor, frames: Tensor, angles: Tensor) -> Tensor:
        """The gradient of the angles, from the frames that `_sweep` kept.

        The columns are orthogonal, so the gradient of any frame Z is T Z, with T = d_matrix · matrixᵀ. A gate on
        modes (m, m + 1) turns those two columns of Z, so its derivative is Z[:, m]ᵀ (T - Tᵀ) Z[:, m + 1] / 2. That is
        the same just before the gate and just after it, so one frame serves the columns on both of its sides.
        """
        (crossings, owners), t = self._crossings.beside(angles), d_matrix @ matrix.mT
        frames = frames.permute(2, 0, 1, 3).flatten(2).view(*self._stack, self.modes, -1)
        crossed = ((t - t.mT) @ frames)[..., 1:].mul_(frames[..., :-1]).sum(-2).view(-1)
        return torch.zeros_like(angles).index_add(0, owners, crossed.index_select(0, crossings), alpha=0.5)


class _Swept(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mesh: Splitters, angles: Tensor) -> Tensor:
        ctx.mesh, (matrix, frames) = mesh, unrecorded(mesh._sweep, angles)
        ctx.save_for_backward(matrix, frames, angles)
        return matrix

    @staticmethod
    def backward(ctx: Any, d_matrix: Tensor) -> tuple[None, Tensor | None]:
        matrix, frames, angles = ctx.saved_tensors
        if torch.is_grad_enabled():  # A higher derivative is wanted, and the frames have none.
            return None, torch.autograd.grad(ctx.mesh.as_ry(angles), angles, d_matrix, create_graph=True)[0]
        return None, ctx.mesh._sweep_back(d_matrix, matrix, frames, angles)


class Windows:
    """A conv whose windows overlap, on the modes of all the registers.

    Each window must wait for the one before it, so as a plain mesh this is hundreds of columns deep. But the windows
    are all alike. With S the cyclic shift by one stride and W the first window, n of them are (W S)ⁿ S⁻ⁿ, and a power
    takes about log n products. That halves a training step of `QConv(5, 1)` at 64×64.
    """

    def __init__(self, conv: Conv) -> None:
        self._conv, self._counts = conv, [(size - conv.kernel_size) // conv.stride + 1 for size in conv.shape]
        firsts = [own[: len(own) // count] if own else () for own, count in zip(conv.gates, self._counts, strict=True)]
        self._windows = Mesh(conv.kernel_size, firsts, conv.angle_names)

    def matrix(self, angles: Tensor) -> Tensor:
        conv, windows, blocks = self._conv, self._windows.matrix(angles), []
        for size, gates, count, window in zip(conv.shape, conv.gates, self._counts, windows, strict=True):
            block = torch.eye(size, dtype=window.dtype, device=window.device)
            if gates:
                step = torch.block_diag(window, block[len(window) :, len(window) :]).roll(-conv.stride, 1)
                block = torch.linalg.matrix_power(step, count).roll(count * conv.stride, 1)
            blocks.append(block)
        return torch.block_diag(*blocks)


Interferometer = Mesh | Windows


def mesh_of(modes: int, runs: Sequence[Sequence[Gate]], names: Sequence[str]) -> Mesh:
    """The quickest kind of `Mesh` that takes these gates."""
    return (Splitters if Splitters.takes(runs) else Mesh)(modes, runs, names)


def matrices(meshes: Sequence[Interferometer], angles: Sequence[Tensor]) -> list[Tensor]:
    """The matrix of each mesh, for its own vector of angles."""
    return [mesh.matrix(own) for mesh, own in zip(meshes, angles, strict=True)]
