"""What a chip's detectors counted, for each setting and each pair of detectors."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from ..chip.circuit import UNUSABLE, Circuit
from ..chip.coincidences import coincidences
from ..chip.hardware import SOURCE, Noise


@dataclass(frozen=True, eq=False)
class Readings:
    """The raw counts of settings that were run under one calibration of the chip. They get one fit.

    Attributes:
        counts: (rows, cells), by the circuit's `Cells`. Exact rates, where no samples were asked for.
        pairs: (rows,), each row's exposure: how often both photons got through, in any one unit, such as seconds.
        noise: The chip's figures at the time. Its mesh error and output efficiencies are only where the fit starts.
        settings: (rows,), the distinct positions of the rows among the settings that were asked for. None means all
            of them, in order. A setting that was counted under two calibrations stands in the readings of both.
        drift: (rows,), the relative standard error of each exposure, where a source's brightness was seen to drift.
    """

    counts: np.ndarray
    pairs: np.ndarray
    noise: Noise
    settings: np.ndarray | None = None
    drift: np.ndarray | float = 0.0

    @property
    def positions(self) -> np.ndarray:
        return np.arange(len(self.counts)) if self.settings is None else self.settings


def mean_noise(figures: np.ndarray, weights: np.ndarray, mesh_error: float = 0.0) -> Noise:
    """Average the (rows, 3) `SOURCE` figures. The mean is clipped, so that rounding changes no equal figures."""
    mean = np.average(figures, 0, weights).clip(figures.min(0), figures.max(0))
    return Noise(**dict(zip(SOURCE, mean.tolist(), strict=True)), mesh_error=mesh_error)


class Cells:
    """The histogram bins of a circuit's counts.

    A cell is a pair of detectors, since each pair has an efficiency of its own. A circuit that is not passive
    runs only on a chip with even outputs, so its cells are just its outcomes. Without `dumps`, pairs
    that are no outcome are left out.

    Attributes:
        column: (cells,), each cell's outcome. Cells with no outcome share one more column.
        multiplicity: (cells,), the events that one count stands for.
        detectors: (2, cells), each cell's pair of modes.
    """

    def __init__(self, circuit: Circuit, dumps: bool) -> None:
        self.circuit, self.outcomes = circuit, len(circuit.multiplicity) - 1
        if not circuit.passive:
            column = np.arange(self.outcomes + 1)
            detectors = np.zeros((2, len(column)), dtype=int)
        else:
            detectors = np.stack(np.triu_indices(circuit.modes, int(circuit.threshold)))
            column = circuit.columns(np.eye(circuit.modes, dtype=np.int8)[detectors].sum(0, dtype=np.int8))
            counted = (column != UNUSABLE) & (dumps | (column < self.outcomes))
            detectors, column = detectors[:, counted], column[counted]
        self.column, self.detectors = torch.from_numpy(column), torch.from_numpy(detectors)
        self.multiplicity = torch.from_numpy(circuit.multiplicity[column])
        self._place = np.full((circuit.modes, circuit.modes), UNUSABLE)
        self._place[tuple(detectors)] = np.arange(len(column))

    def __len__(self) -> int:
        return len(self.column)

    @cached_property
    def photons(self) -> np.ndarray:
        """(cells, modes): each cell's photons in each output."""
        return np.eye(self.circuit.modes)[self.detectors.numpy()].sum(0)

    @cached_property
    def outcome_photons(self) -> np.ndarray:
        """(outcomes, modes): the mean `photons` of each outcome's cells, which get equal shares of its light."""
        sums = self.by_column(torch.from_numpy(self.photons.T))[:, :-1].numpy()
        return (2 * sums / sums.sum(0)).T

    def find(self, patterns: np.ndarray) -> np.ndarray:
        """Return the cell for each row of photon numbers by mode, or UNUSABLE."""
        columns = self.circuit.columns(patterns)
        if not self.circuit.passive:
            return columns
        lit = patterns > 0
        first, last = lit.argmax(1), self.circuit.modes - 1 - lit[:, ::-1].argmax(1)
        return np.where(columns == UNUSABLE, UNUSABLE, self._place[first, last])

    def rates(self, columns: Tensor, noise: Noise) -> Tensor:
        """Return the (..., cells) rates at even outputs, for (..., 2, modes) columns of the circuit or the chip."""
        return coincidences(columns, noise, self.detectors)

    def efficiency(self, outputs: np.ndarray) -> Tensor:
        """Return the (..., cells) efficiencies: each is the product of two of the (..., modes) `outputs`."""
        return torch.tensor(outputs, dtype=torch.float64)[..., self.detectors].prod(-2)

    def by_column(self, values: Tensor) -> Tensor:
        """Sum (..., cells) values into the (..., outcomes + 1) columns."""
        sums = values.new_zeros(self.outcomes + 1, *values.shape[:-1])
        return sums.index_add_(0, self.column.to(values.device), values.movedim(-1, 0)).movedim(0, -1)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def cells_of(circuit: Circuit, dumps: bool = True) -> Cells:
    return Cells(circuit, dumps)
