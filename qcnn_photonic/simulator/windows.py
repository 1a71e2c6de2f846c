"""The matrix of a conv whose windows overlap.

Each window must wait for the one before it, so as a plain mesh this is hundreds of columns deep. But the windows are
all alike. With S the cyclic shift by one stride and W the first window, n of them are (W S)ⁿ S⁻ⁿ, and a power takes
about log n products. That halves a training step of `QConv(5, 1)` at 64×64.
"""

import torch
from torch import Tensor

from ..network.program import Conv
from .meshes import Interferometer, Mesh


class Windows(Interferometer):
    """A conv on the modes of all the registers."""

    def __init__(self, conv: Conv) -> None:
        self._conv, self._counts = conv, [(size - conv.kernel_size) // conv.stride + 1 for size in conv.shape]
        firsts = [own[: len(own) // count] if own else () for own, count in zip(conv.gates, self._counts, strict=True)]
        self._windows = Mesh(conv.kernel_size, firsts, conv.angle_names)

    def recorded(self, angles: Tensor) -> Tensor:
        conv, windows, blocks = self._conv, self._windows.recorded(angles), []
        for size, gates, count, window in zip(conv.shape, conv.gates, self._counts, windows, strict=True):
            block = torch.eye(size, dtype=window.dtype, device=window.device)
            if gates:
                step = torch.block_diag(window, block[len(window) :, len(window) :]).roll(-conv.stride, 1)
                block = torch.linalg.matrix_power(step, count).roll(count * conv.stride, 1)
            blocks.append(block)
        return torch.block_diag(*blocks)
