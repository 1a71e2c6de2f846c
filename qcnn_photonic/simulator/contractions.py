"""The linear map from pairs of amplitudes to outcomes, for any number of photons, as a list of small contractions.

A *node* is a tensor, named by its axes, with one letter for each. Register r has four letters: the mode of its
photon after the front, the same in the conjugate amplitude, its first detector, and the dense output that it
leaves by. An *edge* contracts a node with a table, and adds the result to another node.

1. Each set of registers that clicked has a node: the products of two amplitudes with the same first clicks.
2. Edges replace one register's detector by the density matrix of its injected photon. They end in the pooled state.
3. Edges send one photon to an output, and with it any one of the conjugate photons that are left, times √V if that
   is another register's. A path through these edges is a permutation, and paths with the same photons left share a
   node. So N · 2^(N-1) edges sum the N! permutations, as Laplace's expansion sums a permanent.

Images go forwards along the edges, and a readout's weights go backwards. docs/simulator.md has the formula.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from ..network.program import Shape

MODES, CONJUGATES, DETECTORS, OUTPUTS = "abcd", "ABCD", "efgh", "mnop"

Nodes = dict[str, Tensor]
"""Tensors by their axes. A node has one more axis at the end, for the images or the rows of the weights.

A table is a matrix. Its rows are the axes that it shares with an edge's source, and its columns the target's.
"""


class Edge(NamedTuple):
    source: str
    table: str
    target: str


class _Product(NamedTuple):
    """An edge as one matrix product. `torch.einsum` would do, but its bookkeeping costs more than a small edge."""

    edge: Edge
    summed: int
    """The size of the source's axes that the table has."""
    summed_first: tuple[int, ...]
    """The permutation that puts those axes first."""
    shape: Shape
    """The shape of the product, without its last axis."""
    as_target: tuple[int, ...]

    @classmethod
    def of(cls, edge: Edge, sizes: Mapping[str, int]) -> "_Product":
        summed = "".join(axis for axis in edge.table if axis in edge.source)
        others = "".join(axis for axis in edge.source if axis not in summed)
        axes = edge.table.replace(summed, "") + others
        return cls(
            edge=edge,
            summed=prod(sizes[axis] for axis in summed),
            summed_first=(*map(edge.source.index, summed + others), -1),
            shape=tuple(sizes[axis] for axis in axes),
            as_target=(*map(axes.index, edge.target), -1),
        )


class Contractions:
    """The edges for registers left with `shape` modes and that many `detectors`, before `modes` dense modes."""

    def __init__(self, shape: Shape, detectors: Sequence[int], modes: int) -> None:
        registers = range(len(shape))
        pooled = [r for r in registers if detectors[r]]
        self.clicks = {clicked: _pairs(registers, clicked) for clicked in _subsets(pooled)}
        """The node for each set of registers that clicked."""
        self.last = OUTPUTS[: len(shape)]
        """The node of the outcomes, in every order."""
        replacing = [
            Edge(self.clicks[r, *later], replacement(r), self.clicks[later])
            for i, r in enumerate(pooled)
            for later in _subsets(pooled[i + 1 :])
        ]
        edges = [*replacing, *_leaving(shape)]
        sizes = {
            letter: size
            for letters, own in ((MODES, shape), (CONJUGATES, shape), (DETECTORS, detectors), (OUTPUTS, [modes] * 4))
            for letter, size in zip(letters, own, strict=False)
        }
        self._forwards = [_Product.of(edge, sizes) for edge in edges]
        self._backwards = [_Product.of(Edge(*edge[::-1]), sizes) for edge in edges[::-1]]
        ends = [node for edge in edges for node in (edge.source, edge.target)]
        self.shapes = {node: tuple(sizes[axis] for axis in node) for node in ends}
        self.values = sum(prod(self.shapes[node]) for node in ends)
        """About how many values the edges hold for one image, or for one row of weights."""

    def forwards(self, tables: Nodes, clicks: Nodes) -> Tensor:
        """The last node, from the nodes of `clicks`."""
        return _follow(self._forwards, {axes: table.T for axes, table in tables.items()}, clicks)[self.last]

    def backwards(self, tables: Nodes, last: Tensor) -> Nodes:
        """The transpose of `forwards`: from weights on the last node to weights on the others."""
        return _follow(self._backwards, tables, {self.last: last})


def replacement(register: int) -> str:
    """The axes of the table of a register's injected photons."""
    return DETECTORS[register] + MODES[register] + CONJUGATES[register]


def meeting(register: int, conjugate: int) -> str:
    """The axes of the table in which a photon and a conjugate photon leave by one output."""
    return MODES[register] + CONJUGATES[conjugate] + OUTPUTS[register]


def _subsets(registers: Sequence[int]) -> list[tuple[int, ...]]:
    return [subset for size in range(len(registers) + 1) for subset in combinations(registers, size)]


def _letters(letters: str, registers: Iterable[int]) -> str:
    return "".join(letters[r] for r in sorted(registers))


def _pairs(registers: Sequence[int], clicked: Sequence[int]) -> str:
    others = [r for r in registers if r not in clicked]
    return _letters(DETECTORS, clicked) + _letters(MODES, others) + _letters(CONJUGATES, others)


def _leaving(shape: Shape) -> list[Edge]:
    """The edges that send photons to outputs. The largest registers leave first, which keeps the nodes small."""
    order = sorted(range(len(shape)), key=lambda r: -shape[r])

    def node(conjugates: Sequence[int]) -> str:
        gone = len(order) - len(conjugates)
        return _letters(OUTPUTS, order[:gone]) + _letters(MODES, order[gone:]) + _letters(CONJUGATES, conjugates)

    return [
        Edge(node(left), meeting(register, conjugate), node([r for r in left if r != conjugate]))
        for gone, register in enumerate(order)
        for left in combinations(order, len(order) - gone)
        for conjugate in left
    ]


def _follow(products: Iterable[_Product], tables: Nodes, first: Nodes) -> Nodes:
    nodes = dict(first)
    for (source, table, target), summed, summed_first, shape, as_target in products:
        node = nodes[source]
        term = torch.mm(tables[table], node.permute(summed_first).reshape(summed, node.numel() // summed))
        term = term.view(*shape, node.shape[-1]).permute(as_target)
        nodes[target] = nodes[target] + term if target in nodes else term
    return nodes
