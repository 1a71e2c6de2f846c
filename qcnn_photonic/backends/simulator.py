"""The default back end."""

import numpy as np
import torch
from torch import Tensor, nn

from .._support import limits
from ..chip.shots import FEWEST_SAMPLES, allocate
from ..counts.measurement import Measurement
from ..errors import InputError, SamplingError, argument, brief, whole_number
from ..lowerings.lowered import on_host
from ..simulator import State, transformed
from .base import Backend, Measured, Plan, choose_seed
from .requests import dry_run, model_input, pieces


class Simulator(Backend):
    """The exact closed form, with gradients. It is every model's first back end.

    Args:
        indistinguishability: The photons' overlap, from 0 to 1.
        samples: If given, each image's probabilities are the frequencies in that many events. Gradients stay exact.
        seed: Of those events. If None, it is drawn from torch's generator.
    """

    def __init__(self, indistinguishability: float = 1.0, samples: int | None = None, seed: int | None = None) -> None:
        if not (isinstance(indistinguishability, int | float | np.floating) and 0 <= indistinguishability <= 1):
            raise InputError(f"indistinguishability must be a number from 0 to 1; got {brief(indistinguishability)}.")
        self.indistinguishability = float(indistinguishability)
        self.samples = None if samples is None else whole_number("samples", samples, 1, limits.SAMPLES)
        self.seed = None if seed is None and samples is None else choose_seed(seed)
        self._rng = np.random.default_rng(self.seed)

    def __repr__(self) -> str:
        return f"Simulator(indistinguishability={self.indistinguishability}, samples={self.samples})"

    def seek(self, step: int) -> None:
        super().seek(step)
        if self.samples is not None and self.seed is not None:
            self._rng = np.random.default_rng([self.seed, step, 1])

    def probabilities(self, state: State) -> Tensor:
        exact = self._exact(state)
        if self.samples is None:
            return state.join(exact)
        if transformed():
            raise InputError("Sampling does not run under torch.func or torch.compile. Use samples=None there.")
        counts = self._draw(state, exact)
        frequencies = torch.from_numpy(counts / counts.sum(1, keepdims=True).clip(min=1))
        return state.join(frequencies.to(exact) + (exact - exact.detach()))

    def project(self, state: State, weight: Tensor) -> Tensor:
        if self.samples is not None:
            return super().project(state, weight)
        return state.engine.project(state.loaded, state.angles, weight, self.indistinguishability, state.shares)

    def measure(self, state: State) -> Measured:
        shares = None if state.shares is None else on_host(state.shares)
        found = Measurement.of_counts(self._draw(state, self._exact(state)), shares, self.samples is not None)
        return Measured(torch.from_numpy(found.probabilities), [found])

    @torch.no_grad()
    def plan(self, model: nn.Module, x: Tensor | np.ndarray, gradient: bool = False) -> Plan:
        parts = pieces(model, model_input(model, x))
        asked = [(state.batch, state.program.dense.modes) for part in parts for _, state in dry_run(model, part)]
        samples = sum(rows for rows, _ in asked) * (self.samples or 0)
        return Plan("simulator", max(modes for _, modes in asked), 0, samples, samples, 0.0, images=len(x))

    def _exact(self, state: State) -> Tensor:
        return state.engine.probabilities(state.loaded, state.angles, self.indistinguishability)

    def _draw(self, state: State, exact: Tensor) -> np.ndarray:
        """Draw the counts of each image or tile, or give the probabilities themselves if there are no samples."""
        p = on_host(exact)
        if self.samples is None:
            return p
        if state.shares is None:
            return self._rng.multinomial(self.samples, p / p.sum(1, keepdims=True))
        # As on a chip, an image's samples are divided among its lit tiles by their shares.
        tiles, shares = state.program.tiles, on_host(state.shares).ravel()
        if self.samples < (fewest := FEWEST_SAMPLES * tiles):
            raise SamplingError(f"{tiles:,} tiles need at least {argument('samples', fewest)}; got {self.samples:,}.")
        lit, counts = np.flatnonzero(shares), np.zeros(p.shape, np.int64)
        samples = allocate(self.samples, shares[lit], lit // tiles)
        counts[lit] = self._rng.multinomial(samples, p[lit] / p[lit].sum(1, keepdims=True).clip(min=1e-300))
        return counts
