"""One pass over a batch on a chip: its settings, their samples, and what the closed form expects of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..chip.circuit import Circuit, Sweep
from ..chip.coincidences import perturbed
from ..chip.hardware import Hardware, Noise
from ..chip.shift_rules import ShiftRule
from ..chip.transfer import Transfer
from ..counts.diagnosis import ChipFit
from ..counts.readings import Cells
from ..errors import GradientError, argument
from ..lowerings import Lowered
from ..simulator import State, divided

_BLOCK = 2**21
"""Settings × modes² in one call of the closed form."""


@dataclass(frozen=True, eq=False)
class ChipPass:
    """One forward pass, and the backward pass that may follow it.

    Attributes:
        lowered: The settings and their weights.
        samples: (settings,), the two-photon events wanted from each. None asks for exact probabilities.
        rule: The shifts of the angles that the backward pass runs.
        draw: The training step, or 0 for inference. Equal settings of different draws get independent samples.
        trains: Whether a backward pass may follow.
        cells: The pairs of detectors by which the circuit's counts are kept.
        transfer: The circuit in closed form. None if it has feed-forward.
        chip: The chip that runs it.
        mesh_rng: Gives a simulated chip the mesh error of each setting in turn, and then of each shifted one.
        fits: The fit of the chip for each calibration. The first counts fill it, and it is then held.
    """

    lowered: Lowered
    samples: np.ndarray | None
    rule: ShiftRule
    draw: int
    trains: bool
    cells: Cells
    transfer: Transfer | None
    chip: Hardware
    mesh_rng: np.random.Generator
    fits: list[ChipFit] = field(default_factory=list)

    @property
    def circuit(self) -> Circuit:
        return self.lowered.circuit

    @property
    def state(self) -> State:
        return self.lowered.state

    @property
    def angles(self) -> Tensor:
        """The model's angles, in float64 on the host and without gradients."""
        return torch.cat(self.state.angles).detach().cpu().double()

    def sweeps(self, shifted: bool = False) -> list[Sweep]:
        """The settings of the forward pass with their samples, or else those of the backward pass."""
        sweeps = list(self.lowered.sweeps)
        if self.samples is not None:
            parts = np.split(self.samples, np.cumsum([len(sweep) for sweep in sweeps])[:-1])
            sweeps = [replace(sweep, samples=part) for sweep, part in zip(sweeps, parts, strict=True)]
        if not shifted:
            return sweeps
        names = [self.state.program.angle_names[angle] for angle in self.rule.angles]
        return [sweep.shifted(names, self.rule.shifts) for sweep in sweeps] if len(self.rule.shifts) else []

    @property
    def _moved(self) -> Tensor:
        """(records, rule.angles): the model's angle that a shifted parameter holds, in the settings of each record."""
        dense = self.state.program.dense
        records = 1 if self.lowered.records is None else len(dense.meshes)
        return torch.tensor(self.rule.angles) + dense.angles_per_mesh * torch.arange(records)[:, None]

    def shifted_angles(self, shift: Tensor) -> Tensor:
        """The model's angles as the settings see them under one of the rule's shifts."""
        return self.angles.index_put((self._moved,), shift, accumulate=True)

    def gradient(self, losses: Tensor) -> Tensor:
        """The gradient of the model's angles, from each shifted setting's (shifts, settings) share of the loss.

        Where settings hold different records' angles, one shift serves all the records at once.
        """
        if (records := self.lowered.records) is None:
            records = torch.zeros(len(self.lowered), dtype=torch.long)
        by_record = losses.new_zeros(len(self._moved), len(losses)).index_add(0, records, losses.T)
        slopes = by_record @ torch.from_numpy(self.rule.coefficients).T
        return torch.zeros_like(self.angles).index_put((self._moved,), slopes)

    def probabilities(self, results: Tensor) -> Tensor:
        """The (images, outcomes) probabilities. The settings' results are mixed first, and normalised last."""
        state, owners = self.state, self.lowered.owners
        # Where every image is one setting, normalising would undo its weight.
        alone = owners is not None and len(owners) == len(state.images) and bool(owners.diff().all())
        return state.join(self.normalised(results if alone else self.lowered.mix(results)))

    def normalised(self, mixed: Tensor) -> Tensor:
        """Divide each image's or tile's mixed results by their sum, if they are conditional."""
        program = self.state.program
        if program.can_dump:  # All that a chip counts for an image that is wholly dumped is noise.
            mixed = mixed.masked_fill(self.dumped.to(mixed.device), 0)
        return divided(mixed, program) if program.conditional else mixed

    @cached_property
    def dumped(self) -> Tensor:
        """(images or tiles, 1): whether the stages dump all of its light."""
        with torch.no_grad():
            return self.state.probabilities().flatten(1).sum(1, keepdim=True) < self.state.program.least_light

    def blocks(self, settings: slice = slice(None), draws: int = 1) -> tuple[Tensor, ...]:
        """The positions of those settings, in runs small enough for the closed form to take `draws` times."""
        rows = torch.arange(*settings.indices(len(self.lowered)))
        return rows.split(max(1, _BLOCK // (draws * self.circuit.modes**2)))

    def columns(self, rows: Tensor, angles: Tensor) -> Tensor:
        """(rows, 2, modes): where each of those settings sends its two photons, at these angles of the model."""
        assert self.transfer is not None
        lowered = self.lowered
        if lowered.product_of is not None and lowered.pattern_of is not None:
            return self._combined_columns(lowered.product_of[rows], lowered.pattern_of[rows], angles)
        loads = [each.index_select(0, rows.to(each.device)) for each in lowered.products]
        if lowered.records is None:
            pairs = zip(loads, self.transfer.matrices({}, angles[None]), strict=True)
            # The settings run fastest in memory, as the closed form wants them.
            return torch.stack([matrix[0].T @ load.to(matrix).T for load, matrix in pairs]).permute(2, 0, 1)
        # Row r starts r meshes further on, which puts record r's dense angles in the place of record 0's.
        dense, records = lowered.state.program.dense, lowered.records[rows].to(angles.device)
        each = dense.angles_per_mesh
        by_record = angles.unfold(0, len(angles) - len(dense.angle_names) + each, each)
        pairs = zip(loads, self.transfer.matrices({}, by_record), strict=True)
        return torch.cat([load[:, None].to(matrix) @ matrix.index_select(0, records) for load, matrix in pairs], 1)

    def _combined_columns(self, product_of: Tensor, pattern_of: Tensor, angles: Tensor) -> Tensor:
        """Where settings share their product states and their patterns, a table of all combinations is quicker."""
        assert self.transfer is not None
        products, product_places = np.unique(product_of.cpu().numpy(), return_inverse=True)
        patterns, pattern_places = np.unique(pattern_of.cpu().numpy(), return_inverse=True)
        phases = {name: torch.from_numpy(values[patterns]) for name, values in self.lowered.patterns.items()}
        loads = [each[products] for each in self.lowered.products]
        if len(products) < loads[0].shape[1]:  # It is then less work to follow the states than all their modes.
            photons = [each.permute(2, 1, 0) for each in self.transfer.matrices(phases, angles[None], loads)]
        else:
            pairs = zip(loads, self.transfer.matrices(phases, angles[None]), strict=True)
            photons = [torch.einsum("si,pim->msp", load.to(matrix), matrix) for load, matrix in pairs]
        table, places = torch.stack(photons).flatten(2), product_places * len(patterns) + pattern_places
        return (table if np.array_equal(places, np.arange(table.shape[2])) else table[..., places]).permute(2, 0, 1)

    def rates(self, columns: Tensor, noise: Noise, mesh_noise: Tensor | None = None) -> Tensor:
        """(..., cells): the closed form for (..., 2, modes) columns and even outputs."""
        return self.cells.rates(columns if mesh_noise is None else perturbed(columns, mesh_noise), noise)

    def results(self, rates: Tensor) -> Tensor:
        """(..., outcomes): what unlimited samples at those (..., cells) rates would give."""
        if self.circuit.conditional and len(self.cells) == self.cells.outcomes:
            return rates.contiguous()  # Each outcome is then one pair of detectors.
        # With the outcomes in front, the gradient comes back with the settings last in memory, as the rates have them.
        sums = (self.cells.by_column(rates) * torch.from_numpy(self.circuit.multiplicity).to(rates)).movedim(-1, 0)
        return (sums[:-1] if self.circuit.conditional else sums[:-1] / sums.sum(0)).movedim(0, -1).contiguous()


class ShiftedResults(torch.autograd.Function):
    """The settings' results, as a function of the angles whose derivative comes from shifted settings."""

    @staticmethod
    def forward(ctx: Any, angles: Tensor, results: Tensor, chip_pass: ChipPass, run: Callable[[], Tensor]) -> Tensor:
        ctx.zeros, ctx.chip_pass, ctx.run = torch.zeros_like(angles), chip_pass, run
        return results.clone()

    @staticmethod
    def backward(ctx: Any, d_results: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise GradientError(
                "Shifted settings give first derivatives only. For create_graph=True, use "
                f"{argument('gradient', 'simulator')}."
            )
        if not len(ctx.chip_pass.rule.shifts):
            return ctx.zeros.clone(), None, None, None
        return ctx.chip_pass.gradient(torch.einsum("tso,so->ts", ctx.run(), d_results)).to(ctx.zeros), None, None, None
