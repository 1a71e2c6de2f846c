"""The contract that each lowering fulfils, and the settings and weights that it gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .._support import limits
from ..chip.circuit import Circuit, Sweep
from ..chip.hardware import Hardware
from ..errors import HardwareError, argument
from ..network.program import Program
from ..simulator import State
from .loader import loader_values

ROUNDING = 1e-6
"""The part of an image's norm that is taken for rounding. Samples cannot resolve it, nor float32 hold much less."""

EVERY_TERM = -1.0
"""A tolerance that keeps all of a QLoad's terms, so that the number of settings does not depend on the images."""


@dataclass(frozen=True, eq=False)
class Lowered:
    """Settings of one circuit. If they give R (settings × outcomes), the network's probabilities are `mix(R)`.

    For a conditional Program these are then divided by their sum. The fields are compact, and the tables that a
    chip needs are built when they are asked for. Under QLoad, tensors keep the state's dtype, device and gradient.
    """

    circuit: Circuit
    state: State
    coefficients: Tensor
    """(settings,): each setting's weight in its image. If all images share the settings, (images, settings)."""
    owners: Tensor | None
    """(settings,): each setting's image, in ascending order. None if all images share the settings."""
    products: tuple[Tensor, ...] = ()
    """For each register, (products, modes): the unit vectors of the product states that the loaders prepare."""
    product_of: Tensor | None = None
    """(settings,): each setting's row of `products`. None if every setting has its own row."""
    patterns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """(patterns,) radians for each parameter that is neither a loader's nor one of the model's angles."""
    pattern_of: Tensor | None = None
    """(settings,): each setting's pattern. None if there are no patterns."""
    records: Tensor | None = None
    """(settings,): the record whose dense angles each setting gives to record 0's parameters. None if all are alike."""
    superposed: Tensor | None = None
    """(settings, *registers): each setting's superposed input, if the circuit has no loaders."""
    tolerance: float = ROUNDING

    def __len__(self) -> int:
        return self.coefficients.shape[-1]

    def mix(self, results: Tensor) -> Tensor:
        """(images, outcomes): each image's weighted sum of the (settings, outcomes) `results`, with gradients."""
        coefficients = self.coefficients.to(results)
        if self.owners is None:
            return coefficients @ results
        zeros = results.new_zeros(len(self.state.images), results.shape[1])
        return zeros.index_add(0, self.owners.to(results.device), coefficients[:, None] * results)

    @property
    def loads(self) -> tuple[Tensor, ...]:
        """For each register, the (settings, modes) real or complex amplitudes that its loader prepares."""
        return self.products if self.product_of is None else tuple(each[self.product_of] for each in self.products)

    def weights(self) -> np.ndarray:
        """The (images, settings) matrix W for which `mix(R)` is W @ R."""
        if self.owners is None:
            return on_host(self.coefficients)
        weights = np.zeros((len(self.state.images), len(self)))
        weights[self.owners.cpu().numpy(), np.arange(len(self))] = on_host(self.coefficients)
        return weights

    @cached_property
    def sweeps(self) -> tuple[Sweep, ...]:
        """Every setting, as a value for each of the circuit's parameters."""
        names, angles = self.state.program.angle_names, on_host(torch.cat(self.state.angles))
        own = dict(zip(names, angles, strict=True))
        if self.records is not None:
            dense = self.state.program.dense
            by_record = angles[-len(dense.angle_names) :].reshape(-1, dense.angles_per_mesh)
            own |= zip(dense.angle_names, by_record[self.records.numpy()].T, strict=False)
        if self.superposed is not None:
            values = np.array([[own[name] for name in self.circuit.parameters]])
            return tuple(Sweep(self.circuit, values, image) for image in on_host(self.superposed))
        loaders = loader_values(self.state.program, [on_host(each) for each in self.products], self.tolerance)
        for columns, rows in ((loaders, self.product_of), (self.patterns, self.pattern_of)):
            own |= {name: column if rows is None else column[rows.cpu().numpy()] for name, column in columns.items()}
        table = np.stack([np.broadcast_to(own[name], len(self)) for name in self.circuit.parameters]).T
        return (Sweep(self.circuit, table, together=None if self.owners is None else self.owners.cpu().numpy()),)


def on_host(tensor: Tensor) -> np.ndarray:
    """The tensor as a numpy array in double precision, real or complex."""
    return tensor.detach().to("cpu", torch.promote_types(tensor.dtype, torch.float64)).resolve_conj().numpy()


def mixture(state: State, tolerance: float, vectors: Sequence[Tensor] = ()) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The weight, image and amplitudes of each of a QLoad's terms whose singular value is above `tolerance`.

    The amplitudes are taken from the (images, rank, ...) `vectors`, which default to the singular vectors.
    """
    assert state.factors is not None
    rows, singular, columns = state.factors
    parts = [each.flatten(0, 1) for each in (singular.square(), *(vectors or (rows, columns)))]
    terms = torch.arange(singular.numel(), device=singular.device)
    if tolerance != EVERY_TERM:
        [terms] = (singular > tolerance).flatten().nonzero(as_tuple=True)
        parts = [each.index_select(0, terms) for each in parts]
    return parts[0], terms // singular.shape[1], parts[1:]


def check_settings(count: int) -> None:
    if count > limits.SETTINGS:
        raise HardwareError(
            f"This needs {count:,} settings at once, and the limit is {limits.SETTINGS:,}. Use fewer or smaller "
            f"images, a network with QLoad and no QPool ({argument('preset', 'belenos')} or "
            f"{argument('preset', 'ascella')}), {argument('lowering', 'probed')}, "
            f"{argument('gradient', 'spsa')} or {argument('gradient', 'simulator')}."
        )


@dataclass(frozen=True)
class Lowering:
    """An exact way to put a Program on a chip: one circuit, settings for it, and weights that sum their results.

    A new lowering is a module with one of these, and an entry in `LOWERINGS`.
    """

    name: str
    circuit: Callable[[Program, Hardware], Circuit]
    """Builds the circuit for a Program, to suit a chip's detectors and its source."""
    lower: Callable[[State, Circuit, float], Lowered]
    """Builds a batch's settings for that circuit. Singular values up to the given tolerance get none."""
    cost: Callable[[Program, int], int]
    """Counts the settings for one image or tile of the given rank."""
    obstacle: Callable[[Program], str | None]
    """Gives the reason why this lowering cannot run a Program on any chip, or None if it can."""
    shared: bool = False
    """Whether one set of settings serves any batch."""
    front_on_host: bool = False
    """Whether the host computes the stages before the dense one, so their angles are in no circuit."""
    feed_forward: bool = False
    """Whether the chip needs feed-forward."""

    def settings(self, program: Program) -> int:
        """The most settings that one image can need."""
        return self.cost(program, program.rank or min(program.registers)) * (1 if self.shared else program.tiles)

    def count(self, state: State, tolerance: float = ROUNDING) -> list[int]:
        """Count the settings that `lower` would give each image, without building them."""
        program = state.program
        if self.shared or program.phases:
            return [self.settings(program)] * state.batch
        if state.factors is not None:
            ranks = (state.factors.singular > tolerance).sum(1)
        elif self.cost(program, 1) * program.tiles == self.settings(program):  # It only matters which tiles are lit.
            ranks = state.images.flatten(1).any(1).long()
        else:
            ranks = (torch.linalg.svdvals(state.images.detach().cpu().double()) > tolerance).sum(1)
        costs = {rank: self.cost(program, rank) if rank else 0 for rank in ranks.unique().tolist()}
        return [sum(costs[rank] for rank in tiles) for tiles in ranks.view(-1, program.tiles).tolist()]

    def total(self, state: State, tolerance: float = ROUNDING) -> int:
        """Count the settings that `lower` would give the whole batch."""
        return self.settings(state.program) if self.shared else sum(self.count(state, tolerance))
