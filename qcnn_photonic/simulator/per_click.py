"""Two photons whose clicks in the last pool choose the dense mesh: the terms of `closed_form`, record by record.

    record        what enters that record's mesh
    no click      the state that the same pool leaves when it does not inject, so `closed_form` as it stands
    one click     a fresh photon, and the other in a mixed state rho[i, j] that is quadratic in the image
    two clicks    two fresh photons. The image decides only the record's chance, a rho of size 1 × 1

Let the fresh photon leave by output m with the amplitude a[m], and the other go from mode i to output n with u[i, n].
For the outcome (m, n), let S[i] and A[i] be the sum and the difference of a[m] u[i, n] and a[n] u[i, m]. Then a
record with a click adds

    Σ rho[i, j] ((1 + V) S[i] S*[j] + (1 - V) A[i] A*[j]) / 2

to that outcome's probability, and half as much if m = n. The bracket depends on the angles alone, so it is a table.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
import torch
from torch import Tensor

from .._support import limits
from ..errors import InputError
from ..network.program import Program
from .factors import Factors
from .layout import Front, Pairs, entrance, lay_out_front, lay_out_pairs, stage_meshes
from .libraries import Array, Constants, abs2, like
from .meshes import Interferometer, matrices
from .single_photon import Register, registers_after
from .two_photons import TwoPhotons


class PerClick:
    """Evaluates one Program whose dense stage has records. It has the interface of `TwoPhotons`."""

    def __init__(self, program: Program, meshes: Sequence[Interferometer]) -> None:
        self.program, self.meshes = program, meshes
        self._shape, self._entrance = program.shape_after(len(program.front)), entrance(program)
        self._windows = [records - 1 for records in program.dense.records]
        front = lay_out_front(program, len(program.front), sum(self._shape))
        pairs = lay_out_pairs(program.dense.modes)
        self.outcomes = len(pairs.lows)
        entries = sum(clicks * modes**2 for clicks, modes in zip(front.detectors, self._shape[::-1], strict=True))
        if entries * self.outcomes > limits.RECORD_ENTRIES:
            raise InputError(
                f"Clicks that choose among meshes of {program.dense.modes} modes need a table past the simulator's "
                "limit. Use a QPool with a smaller kernel, or a smaller image."
            )
        self._constants = Constants[tuple[Front, Array, Pairs]]((front, np.eye(sum(self._shape)), pairs))
        no_click = _without_clicks(program)
        self._no_click = TwoPhotons(no_click, stage_meshes(no_click))
        values = 4 * entries + 4 * prod(modes + f for modes, f in zip(self._shape, front.detectors, strict=True))
        self.values_per_image = self._no_click.values_per_image + values * (program.rank or 1) * (2 - program.real)

    def run(self, images: Tensor | Factors, angles: Sequence[Tensor], weights: Tensor | None, v: float) -> Tensor:
        """The (B, outcomes) probabilities before any division, or with (n, outcomes) `weights` their weighted sums."""
        first_mesh = angles[-1][: self.program.dense.angles_per_mesh]
        total = self._no_click.run(images, [*angles[:-1], first_mesh], weights, v)
        if not isinstance(images, Factors):
            return total + self._clicked(images, angles, weights, v)
        terms = images.terms()
        return total + self._clicked(terms.flatten(0, 1), angles, weights, v).unflatten(0, terms.shape[:2]).sum(1)

    def _clicked(self, images: Tensor, angles: Sequence[Tensor], weights: Tensor | None, v: float) -> Tensor:
        """The sum over the records with a click."""
        front, identity, pairs = self._constants.beside(angles[-1])
        *convs, dense = matrices(self.meshes, angles)
        row, column = registers_after(front, convs, like(identity, dense), self.program.registers, self._shape)
        amplitudes = row.entering.T @ (like(images, column.entering) @ column.entering)
        # Both are (row record, column record, the register's modes, M).
        entered = like(dense[:, self._entrance], row.entering).unflatten(0, self.program.dense.records)
        row_exits, column_exits = entered.split(list(self._shape), 2)

        (height, width), (row_windows, column_windows) = self._shape, self._windows
        row_clicked = _by_record(_survivor(amplitudes[:, height:], column, column_windows), row, row_windows)
        column_clicked = _by_record(_survivor(amplitudes.mT[:, width:], row, row_windows), column, column_windows)
        by_row = _by_record(abs2(amplitudes[:, height:, width:]), row, row_windows)
        both_clicked = _by_record(by_row.mT, column, column_windows)  # Here the row's record runs fastest.
        states = torch.cat([rho.flatten(1) for rho in (row_clicked, column_clicked, both_clicked)], 1)

        fresh_row, fresh_column = _fresh(row, row_exits[1:]), _fresh(column, column_exits[:, 1:].transpose(0, 1))
        tables = [
            _table(pairs, fresh_row[:, 0], column_exits[1:, 0], v),
            _table(pairs, fresh_column[:, 0], row_exits[0, 1:], v),
            _table(pairs, fresh_column[:, 1:], fresh_row[:, 1:].transpose(0, 1), v),
        ]
        table = torch.cat(tables)
        return (states @ (table if weights is None else table @ like(weights, table).T)).real


def _without_clicks(program: Program) -> Program:
    """The Program that keeps only the record with no click."""
    last, dense = program.pools[-1], program.dense
    first_mesh = dense.angle_names[: dense.angles_per_mesh]
    front = tuple(replace(last, inject=False) if step is last else step for step in program.front)
    return replace(program, front=front, dense=replace(dense, angle_names=first_mesh, records=()))


def _fresh(register: Register, exits: Tensor) -> Tensor:
    """The (W, n, 1, M) output amplitudes of the photon injected in each of W windows, for (W, n, K, M) meshes."""
    return register.injected[len(register.injected) - len(exits) :, None, None] @ exits


def _survivor(amplitudes: Tensor, register: Register, windows: int) -> Tensor:
    """The (B, F, K²) state of a photon that the last pool did not detect, by the other photon's first click.

    `amplitudes` are (B, F, this register's places). Its last `windows` detectors are the last pool's.
    """
    modes, earlier = register.injected.shape[1], len(register.injected) - windows
    unclicked = amplitudes[:, :, :modes]
    rho = (unclicked[:, :, :, None] * unclicked[:, :, None].conj()).flatten(2)
    if not earlier:
        return rho
    before_last = Register(register.entering, register.injected[:earlier], register.chains[:earlier, :earlier])
    return rho + like(abs2(amplitudes[:, :, modes : modes + earlier]), rho) @ before_last.replaced().flatten(1)


def _by_record(by_first_click: Tensor, register: Register, windows: int) -> Tensor:
    """Turn (B, F, n) values by a photon's first click into (B, W, n) values by its window in the last pool."""
    earlier = len(register.chains) - windows
    return like(register.chains[:, earlier:].T, by_first_click) @ by_first_click if earlier else by_first_click


def _table(pairs: Pairs, fresh: Tensor, other: Tensor, v: float) -> Tensor:
    """The (records · K², O) bracket of the formula, for (..., 1, M) amplitudes a and (..., K, M) amplitudes u."""
    ordered = (fresh[..., None] * other[..., None, :]).flatten(-2)
    forwards, backwards = ordered.index_select(-1, pairs.forwards), ordered.index_select(-1, pairs.backwards)

    def products(amplitudes: Tensor, share: float) -> Tensor:
        return (amplitudes * (pairs.half_orders * share))[..., None, :] * amplitudes[..., None, :, :].conj()

    table = products(forwards + backwards, (1 + v) / 2)
    if v != 1:
        table = table + products(forwards - backwards, (1 - v) / 2)
    return table.flatten(0, -2)
