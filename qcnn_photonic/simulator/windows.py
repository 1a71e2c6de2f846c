"""The matrix of a conv whose windows overlap.

Each window must wait for the one before it, so as a plain mesh this would be hundreds of columns deep. But the
windows are all alike. With S the cyclic shift by one stride and W the first window, n of them are (W S)ⁿ S⁻ⁿ, and a
power takes about log n products by square-and-multiply.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..network.program import Conv, Gate
from .libraries import Array, Constants, Library
from .meshes import Interferometer, Mesh


class _Register(NamedTuple):
    """The fixed matrices that turn one register's window W into W S, and (W S)ⁿ into its block of the conv."""

    windows: int
    before_window: Array
    after_window: Array
    beside_window: Array
    """W S = before_window · (the matrix of all the registers' windows) · after_window + beside_window."""
    before_power: Array
    after_power: Array
    """These two undo the shifts, and put the register among the others."""


class Windows(Interferometer):
    """A conv on the modes of all the registers. Its first angle is number `first_angle` of the Program."""

    def __init__(self, conv: Conv, first_angle: int) -> None:
        super().__init__(sum(conv.shape))
        k, everything = conv.kernel_size, np.eye(self.modes)
        acted_on = [register for register, gates in enumerate(conv.gates) if gates]
        window_gates, registers, untouched = [], [], everything.copy()
        for i, register in enumerate(acted_on):
            size, start, gates = conv.shape[register], sum(conv.shape[:register]), conv.gates[register]
            windows = (size - k) // conv.stride + 1
            window_gates += [Gate(i * k + g.mode, g.angle - first_angle) for g in gates[: len(gates) // windows]]
            pick = np.zeros((size, k * len(acted_on)))
            pick[:k, i * k : (i + 1) * k] = np.eye(k)
            shift, place = np.roll(np.eye(size), conv.stride, 0), everything[start : start + size]
            unshifted = np.roll(place, -windows * conv.stride, 0)
            registers.append(
                _Register(windows, pick, pick.T @ shift, shift - pick @ pick.T @ shift, place.T, unshifted)
            )
            untouched[start : start + size] = 0
        self._window = Mesh(k * len(acted_on), window_gates)
        self._fixed = Constants((untouched, tuple(registers)))

    def forward(self, xp: Library, angles: Tensor) -> tuple[Array, Any]:
        (matrix, registers), (window, kept) = self._fixed.beside(angles, xp), self._window.forward(xp, angles)
        bases = [xp.mm(xp.mm(own.before_window, window), own.after_window) + own.beside_window for own in registers]
        powers = [_power(xp, base, own.windows) for own, base in zip(registers, bases, strict=True)]
        for own, (power, _) in zip(registers, powers, strict=True):
            matrix = matrix + xp.mm(own.before_power, xp.mm(power, own.after_power))
        return matrix, (registers, powers, kept)

    def backward(self, xp: Library, kept: Any, d_matrix: Array) -> Array:
        registers, powers, window_kept = kept
        d_window = 0
        for own, (_, products) in zip(registers, powers, strict=True):
            d_power, d_base = xp.mm(xp.mm(own.before_power.T, d_matrix), own.after_power.T), 0
            for left, right in reversed(products):
                d_power, d_right = xp.mm(d_power, right.T), xp.mm(left.T, d_power)
                if left is right:
                    d_power += d_right
                else:
                    d_base = d_base + d_right
            d_window = d_window + xp.mm(xp.mm(own.before_window.T, d_power + d_base), own.after_window.T)
        return self._window.backward(xp, window_kept, d_window)


def _power(xp: Library, base: Array, exponent: int) -> tuple[Array, list[tuple[Array, Array]]]:
    """A matrix's power by square-and-multiply, and the two factors of each product in order."""
    if exponent == 1:
        return base, []
    if exponent % 2:
        left, products = _power(xp, base, exponent - 1)
        return xp.mm(left, base), [*products, (left, base)]
    root, products = _power(xp, base, exponent // 2)
    return xp.mm(root, root), [*products, (root, root)]
