"""The amplitudes of two photons' histories, in the symbols of docs/simulator.md.

Sizes: B images, M dense modes, O outcomes, and in each register K modes after the front and F detectors. One matrix
product on each side of an image gives the amplitudes of every pair of histories:

                                    the column photon never clicks     it first clicks at g
    the row photon never clicks     psi[i, j]                          b[i, g]
    it first clicks at f            c[f, j]                            e[f, g]

Histories do not interfere, so their chances add up. The images are the last axis here, so that arithmetic runs along
whole rows however few the modes are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .single_photon import Paths
from .tensors import abs2, each_product, like


class Histories(NamedTuple):
    """All that the outcomes' chances depend on."""

    paths: Paths
    exits: Tensor
    """(records · 2, K, M): the amplitudes to go through the dense mesh, for each register in turn."""
    v: float
    """The indistinguishability V."""
    no_click: Tensor
    """(M², B): the chance to leave by (m, n) without a click: |psi[m,n]|² + V Re psi[m,n] psi*[n,m] after the mesh."""
    survivors: Tensor
    """(2 F, K, B): c and then b, which are the other photon's amplitudes after a first click at each detector."""
    both_clicked: Tensor
    """(F, F, B): |e|²."""

    @classmethod
    def of(cls, images: Tensor, paths: Paths, exits: Tensor, v: float) -> "Histories":
        """Follow (H, W, B) images."""
        _, f, k = paths.injected.shape
        amplitudes = on_each_side(paths.entering, like(images, exits))
        (psi, b), (c, e) = (half.split([k, f], 1) for half in amplitudes.split([k, f]))
        psi = on_each_side(exits, psi)
        no_click = (psi * exchanged(psi, 0, v)).real.flatten(0, 1)
        return cls(paths, exits, v, no_click, torch.cat([c, b.transpose(0, 1)]), abs2(e))


def on_each_side(sides: Sequence[Tensor] | Tensor, values: Tensor) -> Tensor:
    """(m, n, B): Σ left[i, m] right[j, n] values[i, j, B], where those are the first two of the `sides`."""
    left, right = sides[:2]
    halfway = each_product(right.T, values)
    return (left.T @ halfway.flatten(1)).view(left.shape[1], *halfway.shape[1:])


def exchanged(amplitudes: Tensor, axis: int, v: float) -> Tensor:
    """(amplitudes[m, n] + V amplitudes[n, m])*, where m is that axis and n the next."""
    return torch.add(amplitudes, amplitudes.transpose(axis, axis + 1), alpha=v).conj()
