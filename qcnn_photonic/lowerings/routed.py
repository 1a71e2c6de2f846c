"""The "routed" lowering puts the whole network on a passive chip with two single photons.

An image is a weighted sum of product states, and pooling is an average over patterns of phases, so a setting is
one product state with one pattern. docs/lowerings.md shows why both sums are exact.
"""

from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._support.recording import abandon
from ..chip.circuit import Circuit
from ..chip.hardware import Hardware
from ..network.program import Pool, Program
from ..simulator import State, factor
from .loader import add_loaders, obstacle
from .lowered import Lowered, Lowering, check_settings, mixture
from .sidon import sidon_period, sidon_set
from .wiring import Wiring, dumps, register_names


def circuit(program: Program, hardware: Hardware) -> Circuit:
    above, below = (dumps([*program.injecting_pools, *program.merges], register) for register in range(2))
    wiring = Wiring(program, program.registers, hardware.detectors == "threshold", above, below)

    def dephase(pool: Pool) -> None:
        for register in range(2):
            wiring.halve(pool, register, "ry", _phase_names(program, pool, register))

    add_loaders(wiring)
    wiring.lay(program.front, dephase)
    return wiring.finish()


def _phase_names(program: Program, pool: Pool, register: int) -> list[str]:
    return [f"{pool.name}_{register_names(program)[register]}_{w}" for w in range(len(pool.measured[register]))]


def _phase_groups(program: Program) -> list[list[str]]:
    """The names of each pool's phases in each register. A group of W phases cycles through W + 1 patterns."""
    return [names for pool in program.injecting_pools for r in range(2) if (names := _phase_names(program, pool, r))]


def cost(program: Program, rank: int) -> int:
    periods = [len(names) + 1 for names in _phase_groups(program)]
    crossed = rank * (rank - 1)
    products, real_products = (rank, rank) if program.rank else (sidon_period(rank) + crossed, 1 + crossed)
    if not program.real:
        return products * prod(periods)
    # Conjugate settings pair up, and one of each pair is run. A real setting is its own conjugate.
    real_patterns = prod(1 if period % 2 else 2 for period in periods)
    return (products * prod(periods) + real_products * real_patterns) // 2


class _Products(NamedTuple):
    """Product states that sum to each image of a batch. Every field has a row for each state."""

    rows: Tensor
    columns: Tensor
    weights: Tensor
    owners: Tensor
    sides: Tensor
    """A real state has the side 0, and the two states of a conjugate pair have 1 and -1."""


def lower(state: State, circuit: Circuit, tolerance: float) -> Lowered:
    program = state.program
    if state.factors is None:
        abandon()  # The settings depend on each image's rank, so a recorded step could not be repeated.
        check_settings(ROUTED.total(state, tolerance))
        rows, columns, weights, owners, sides = _entangled(state, tolerance)
    else:
        weights, owners, (rows, columns) = mixture(state, tolerance)
        if not program.injecting_pools:
            return Lowered(circuit, state, weights, owners, (rows, columns), tolerance=tolerance)
        check_settings(len(owners) * cost(program, 1))
        sides = torch.zeros_like(owners, dtype=torch.int8)
    patterns, pattern_sides, pattern_weight = _patterns(program)
    # With real gates a setting and its conjugate give the same result. So the first of a pair stands for both, and
    # the second for none. The product state says which is first, or the pattern does if that state is real.
    copies = 1 + program.real * torch.where(sides[:, None] == 0, pattern_sides.to(sides), sides[:, None])
    product_of, pattern_of = copies.nonzero(as_tuple=True)
    return Lowered(
        circuit,
        state,
        coefficients=weights[product_of] * copies[product_of, pattern_of] * pattern_weight,
        owners=owners[product_of],
        products=(rows, columns),
        product_of=product_of,
        patterns=patterns,
        pattern_of=pattern_of,
        tolerance=tolerance,
    )


def _patterns(program: Program) -> tuple[dict[str, np.ndarray], Tensor, float]:
    """Each phase's value in each pattern, each pattern's side as in `_Products`, and the weight of a pattern."""
    groups = _phase_groups(program)
    periods = [len(names) + 1 for names in groups]
    # Each group cycles through its own patterns. Negating every phase gives the conjugate pattern.
    turns = np.indices(periods).reshape(len(periods), prod(periods))
    order = np.arange(prod(periods)).reshape(periods)
    conjugates = order[np.ix_(*(-np.arange(period) % period for period in periods))]
    phases = {
        name: 2 * np.pi * (window * turn % period) / period
        for names, period, turn in zip(groups, periods, turns, strict=True)
        for window, name in enumerate(names, 1)
    }
    return phases, torch.tensor(np.sign(conjugates - order).ravel()), prod(2 / period for period in periods)


def _entangled(state: State, tolerance: float) -> _Products:
    """The signed sum that equals each image. It has no gradient, which would be wrong where the rank changes."""
    images = state.images.detach().cpu().double()
    rows, singular, columns = factor(images, min(images.shape[1:]))
    ranks = (singular > tolerance).sum(1)
    groups = []
    for rank in ranks[ranks > 0].unique().tolist():
        [owners] = (ranks == rank).nonzero(as_tuple=True)
        groups.append(_signed_sum(rows[owners, :rank], singular[owners, :rank], columns[owners, :rank], owners))
    joined = _Products(*map(torch.cat, zip(*groups, strict=True)))
    by_image = joined.owners.argsort(stable=True)
    return _Products(*(field[by_image] for field in joined))


def _signed_sum(u: Tensor, s: Tensor, v: Tensor, owners: Tensor) -> _Products:
    """Write images Σ sᵢ uᵢ vᵢᵀ of equal rank as coherent sums over i, less the crossed states uᵢ vⱼᵀ in those."""
    rank = s.shape[1]
    marks, period = sidon_set(rank)
    steps = torch.arange(period)
    turns = (steps.outer(torch.tensor(marks)) % period).double() / period
    total = s.sum(1, keepdim=True)
    mix = (s / total).sqrt()[:, None] * torch.exp(2j * torch.pi * turns)
    i, j = (~torch.eye(rank, dtype=torch.bool)).nonzero(as_tuple=True)
    u, v = u.to(mix.dtype), v.to(mix.dtype)
    sides = torch.cat([(-steps % period - steps).sign(), torch.zeros_like(i)]).to(torch.int8)
    return _Products(
        rows=torch.cat([mix @ u, u[:, i]], 1).flatten(0, 1),
        columns=torch.cat([mix.conj() @ v, v[:, j]], 1).flatten(0, 1),
        weights=torch.cat([(total**2 / period).expand(-1, period), -s[:, i] * s[:, j]], 1).flatten(),
        owners=owners.repeat_interleave(len(sides)),
        sides=sides.repeat(len(owners)),
    )


ROUTED = Lowering("routed", circuit, lower, cost, obstacle)
