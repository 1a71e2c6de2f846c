"""Where one photon can go. This is all that depends on one register alone, for any number of registers.

After its first click, a photon is replaced by one that knows nothing of the image. So a photon has only two kinds
of history: it never clicks and reaches one of E ends, or it first clicks at one of F detectors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..network.program import Shape
from .layout import Front, starts
from .libraries import TORCH, Array, Library, abs2, like


class Paths(NamedTuple):
    """A photon's amplitudes to reach each end, and then each detector of the photon's own register."""

    entering: Array
    """(input modes of all the registers, E + F): for the photon that enters at each mode."""
    injected: Array
    """(registers, F, E + F): for the photon that a click at each detector injects."""
    after_convs: list[Array]
    """The same as `entering`, from the output of each conv."""


def follow(xp: Library, front: Front, convs: Sequence[Array], end: Array, registers: int) -> Paths:
    """Work backwards from `end`, the (modes after the front, E) amplitudes to reach the ends."""
    onward, injected = xp.join([end, front.no_clicks], 1), front.no_injections
    after_convs: list[Array] = []
    for step in front.steps[::-1]:
        if step is None:
            after_convs.insert(0, onward)
            onward = _product(xp, convs[-len(after_convs)], onward)
        elif step.clicks is None:
            onward = _product(xp, step.passes, onward)
        else:
            injected = injected + _product(xp, step.injects, onward)
            onward = _product(xp, step.passes, onward) + step.clicks
    places = onward.shape[1]
    return Paths(onward, like(injected, onward).reshape(registers, len(front.identity), places), after_convs)


def _product(xp: Library, left: Array, right: Array) -> Array:
    return xp.mm(left, right) if left.dtype == right.dtype else xp.mm(like(left, right), like(right, left))


def click_chains(front: Front, reclick: Array) -> Array:
    """(registers, F, F): the chance that a first click at f leads to an injection for detector h.

    `reclick` is the amplitude for the photon injected for f to click next at h, in a later pool.
    """
    step = abs2(reclick)
    chain = step + front.identity
    for _ in range(front.pools - 2):
        chain = step @ chain + front.identity
    return chain


class Register(NamedTuple):
    """One register's photon at the K modes that the stages so far have left it."""

    entering: Tensor
    """(input modes, K + F): the amplitude to be at each mode without a click, or to click first at each detector."""
    injected: Tensor
    """(F, K): the amplitudes of the photon injected for each detector, if it never clicks. F is 0 without a pool."""
    chains: Tensor
    """(F, F): see `click_chains`."""

    def replaced(self) -> Tensor:
        """The (F, K, K) density matrix of the photon that is there in the end, after a first click at each detector."""
        pure = self.injected[:, :, None] * self.injected[:, None].conj()
        return (like(self.chains, pure) @ pure.flatten(1)).view(pure.shape)


def registers_after(
    front: Front, convs: Sequence[Tensor], identity: Tensor, before: Shape, after: Shape
) -> list[Register]:
    """Each register after `front`, whose ends are the modes that it leaves. `identity` is their identity matrix."""
    paths, ends = follow(TORCH, front, convs, identity, len(before)), len(identity)
    chains = click_chains(front, paths.injected[:, :, ends:])
    registers = []
    for r, (entering, start) in enumerate(zip(paths.entering.split(list(before)), starts(after)[:-1], strict=True)):
        own, clicks = slice(start, start + after[r]), front.detectors[r]
        places = torch.cat([entering[:, own], entering[:, ends : ends + clicks]], 1)
        registers.append(Register(places, paths.injected[r, :clicks, own], chains[r, :clicks, :clicks]))
    return registers
