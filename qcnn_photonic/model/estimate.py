"""Predictions with their errors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import torch
from torch import Tensor

from ..backends import Backend
from ..counts.diagnosis import ChipFit
from ..errors import InputError
from ..simulator import State

Readout = Callable[[Tensor], Tensor]

_USUAL_GAP = 5.0
"""Between two logits of a trained model. A measured gap whose error is much larger than this is mostly noise."""

_KEPT_COUNTS = 2**24
"""The most raw counts that an Estimate keeps. That is over a week of a real chip's time."""

_SLOPES = 2**22
"""Images × classes × outcomes that are held at once."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """Predictions from one run of a back end.

    An error is the root mean square distance from the simulator's value that shot noise and the chip's modelled
    errors would give: g2, the fitted mesh error, and the doubt in the fitted efficiencies. The fit compares the counts
    with the simulator's prediction, so the results are not wholly independent of the simulator. It uses no labels.

    Attributes:
        lowering: The name of the lowering that ran.
        probabilities: (batch, outcomes). Weights can have signs, so one may be slightly negative.
        probability_errors: (batch, outcomes).
        logits: (batch, classes).
        logit_errors: (batch, classes).
        classes: (batch,), the positions of the largest logits.
        flip_chance: (batch,), the chance that the simulator would give another class. Above two classes it errs high.
        confidence: (batch,), the softmax of the chosen class, lowered to allow for the errors.
        fits: The chip's output efficiencies and mesh error as the counts show them, for each calibration in the run.
        counts: (settings, pairs), a chip's raw counts. None without shot noise, or past 16 million numbers.
        detector_pairs: (pairs, 2), the two outputs that clicked for each column of `counts`.
        indistinguishability: That of the simulator which the errors refer to. On the cloud it is the chip's when the
            counts were bought, and not today's.
        counted_at: When the oldest of the counts were ordered, if they come from a journal.
    """

    lowering: str
    probabilities: Tensor
    probability_errors: Tensor
    logits: Tensor
    logit_errors: Tensor
    classes: Tensor
    flip_chance: Tensor
    confidence: Tensor
    fits: tuple[ChipFit, ...]
    counts: np.ndarray | None
    detector_pairs: np.ndarray | None
    indistinguishability: float
    counted_at: datetime | None = None

    @property
    def mesh_error(self) -> float | None:
        """The mesh error that fits the counts, averaged over `fits` by their settings. None if too few can tell."""
        found = [(fit.mesh_error, fit.settings) for fit in self.fits if fit.mesh_error is not None]
        return sum(error * settings for error, settings in found) / sum(n for _, n in found) if found else None


@torch.no_grad()
def estimate(backend: Backend, state: State, readout: Readout) -> Estimate:
    """Run `backend` on `state`, and carry its errors through `readout` to first order."""
    like = state.images
    if not len(like):
        raise InputError("Expected at least one image; got an empty batch.")
    # A readout that cannot run must fail before anything is bought.
    outcomes = state.program.output_size
    next(linearised(readout, np.full((2, outcomes), 1 / outcomes), like))
    rows = []
    probabilities: list[np.ndarray] = []
    counts, kept = [], 0
    for measurement in backend.measure(state):
        if not probabilities:  # Only these figures are kept, since a measurement's errors are large.
            fits, detector_pairs = measurement.fits, measurement.detector_pairs
            indistinguishability = measurement.indistinguishability
        probabilities.append(measurement.probabilities)
        if measurement.counts is not None and (kept := kept + measurement.counts.size) <= _KEPT_COUNTS:
            counts.append(measurement.counts)
        for image, (own, slopes) in enumerate(linearised(readout, measurement.probabilities, like)):
            errors = measurement.errors(image)
            both = errors.variances(np.concatenate([slopes, slopes - slopes[own.argmax()]]))
            rows.append((errors.variances(), own, *np.split(both, 2)))
    variances, logits, logit_variances, gap_variances = (torch.from_numpy(np.stack(c)) for c in zip(*rows, strict=True))
    flip_chance, confidence = _doubts(logits, gap_variances)
    return Estimate(
        backend.lowering,
        torch.from_numpy(np.concatenate(probabilities)).to(like),
        variances.sqrt().to(like),
        logits.to(like),
        logit_variances.sqrt().to(like),
        logits.argmax(1).to(like.device),
        flip_chance.to(like),
        confidence.to(like),
        fits,
        np.concatenate(counts) if counts and kept <= _KEPT_COUNTS else None,
        detector_pairs,
        backend.indistinguishability if indistinguishability is None else indistinguishability,
        backend.counted_at,
    )


def linearised(readout: Readout, probabilities: np.ndarray, like: Tensor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each row of (images, K) probabilities, its (classes,) logits and their (classes, K) slopes."""
    with torch.no_grad():
        classes = readout(torch.from_numpy(probabilities[:2]).to(like)).shape[1]
    for part in np.array_split(probabilities, min(len(probabilities), 1 + probabilities.size * classes // _SLOPES)):
        with torch.inference_mode(False), torch.enable_grad():
            inputs = torch.tensor(part, dtype=like.dtype, device=like.device, requires_grad=True)
            logits = readout(inputs)
            totals = logits.sum(0)
            each = [torch.autograd.grad(totals[one], inputs, retain_graph=True)[0] for one in range(classes)]
        slopes = torch.stack(each, 1)
        yield from zip(logits.detach().cpu().double().numpy(), slopes.cpu().double().numpy(), strict=True)


def _doubts(logits: Tensor, gap_variances: Tensor) -> tuple[Tensor, Tensor]:
    """The flip chance and the confidence, from the variance of each logit's gap to the largest.

    A true gap is taken to be normal about zero with the spread `_USUAL_GAP`. Given the measured one, it is then normal
    with both the gap and its variance shrunk by one factor. The mean of a softmax over such gaps is close to the
    softmax of each over √(1 + π variance / 8) (MacKay, Neural Computation 4, 720).
    """
    best, classes = logits.max(1, keepdim=True)
    shrink = 1 / (1 + gap_variances / _USUAL_GAP**2)
    gaps, variances = (logits - best) * shrink, gap_variances * shrink
    overtakes = torch.where(variances > 0, torch.special.ndtr(gaps / variances.sqrt()), 0).scatter(1, classes, 0)
    tempered = gaps / (1 + math.pi * variances / 8).sqrt()
    return torch.log1p(-overtakes).sum(1).expm1().abs(), 1 / tempered.exp().sum(1)
