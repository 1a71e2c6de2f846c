"""Where one photon can go. This is all that depends on one register alone, for any number of registers.

After its first click, a photon is replaced by one that knows nothing of the image. So a photon has only two kinds
of history: it never clicks and reaches one of K modes, or it first clicks at one of F detectors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .layout import Front
from .tensors import abs2, like


class Paths(NamedTuple):
    """The photons of all the registers. One with fewer than K modes or F detectors has zeros for the rest."""

    entering: Sequence[Tensor]
    """For each register, (input modes, K + F): the amplitude to reach each mode, or to click first at each detector."""
    injected: Tensor
    """(registers, F, K): the amplitudes of the photon injected for each detector, if it never clicks."""
    chains: Tensor | None
    """(registers, F, F): the chance that a first click at f leads to an injection for detector h.

    None stands for the identity, where no photon can click twice.
    """


def follow(front: Front, convs: Sequence[Tensor], later: Tensor) -> Paths:
    """Work backwards from the end of `front`, whose convs have these matrices. It is complex if `later` is."""
    onward, injected, remaining = like(front.ends, later), front.no_injections, list(convs)
    for step in front.steps[::-1]:
        if step is None:
            onward = _product(remaining.pop(), onward)
        elif step.clicks is None:
            onward = _product(step.passes, onward)
        else:
            injected = injected + _product(step.injects, onward)
            onward = _product(step.passes, onward) + step.clicks
    injected, reclick = like(injected, onward).split([max(front.after), max(front.detectors)], 2)
    chains = None
    for _ in range(front.pools - 1):  # The photon injected for one detector may click at another, in a later pool.
        chains = front.identity + (abs2(reclick) if chains is None else abs2(reclick) @ chains)
    return Paths(onward.split(list(front.before)), injected, chains)


def _product(left: Tensor, right: Tensor) -> Tensor:
    return like(left, right) @ like(right, left)


class Register(NamedTuple):
    """One register's part of `Paths`, with its own K and F. F is 0 without a pool."""

    entering: Tensor
    injected: Tensor
    chains: Tensor | None

    def replaced(self) -> Tensor:
        """The (F, K, K) density matrix of the photon that is there in the end, after a first click at each detector."""
        pure = self.injected[:, :, None] * self.injected[:, None].conj()
        return pure if self.chains is None else _product(self.chains, pure.flatten(1)).view(pure.shape)


def registers_after(front: Front, convs: Sequence[Tensor], later: Tensor) -> list[Register]:
    """Each register after `front`."""
    (entering, injected, chains), most = follow(front, convs, later), max(front.after)
    return [
        Register(
            torch.cat([entering[r][:, :modes], entering[r][:, most : most + clicks]], 1),
            injected[r, :clicks, :modes],
            None if chains is None else chains[r, :clicks, :clicks],
        )
        for r, (modes, clicks) in enumerate(zip(front.after, front.detectors, strict=True))
    ]
