"""Predictions with their errors."""

import math
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from .._support.display import ROWS, Shown, View
from ..backends.base import Measured
from ..backends.requests import PhotonicLayer, Request, admit, check_range, model_input, photonic_layers
from ..counts.diagnosis import ChipFit
from .trace import Trace

_USUAL_GAP = 5.0
"""Between two logits of a trained model. A measured gap whose error is much larger than this is mostly noise."""

_KEPT_COUNTS = 2**24
"""The most raw counts that an Estimate keeps. That is over a week of a real chip's time."""


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Shown):
    """Predictions from one run of a back end.

    An error is the root mean square distance from the simulator's value that shot noise and the chip's modelled
    errors would give: g2, the fitted mesh error, and the doubt in the fitted efficiencies. The fit compares the counts
    with the simulator's prediction, so the results are not wholly independent of the simulator. It uses no labels.

    The logits, their errors and `fits` cover all of a model's photonic layers. The probabilities, the counts and the
    figures of the run are those of the first.

    Attributes:
        lowering: The name of the lowering that ran.
        probabilities: (batch, outcomes). Weights can have signs, so one may be slightly negative.
        probability_errors: (batch, outcomes).
        logits: (batch, classes), or whatever else the model gives.
        logit_errors: Their errors, to first order.
        classes: (batch,), the positions of the largest logits.
        flip_chance: (batch,), the chance that the simulator would give another class. Above two classes it errs high.
        confidence: (batch,), the softmax of the chosen class, lowered to allow for the errors.
        fits: The chip's output efficiencies, mesh error and source as the counts show them, for each calibration.
        counts: (settings, pairs), a chip's raw counts. None without shot noise, or past 16 million numbers.
        detector_pairs: (pairs, 2), the two outputs that clicked for each column of `counts`.
        indistinguishability: That of the simulator which the errors refer to. It is the chip's when the counts were
            taken, as fitted, and not today's.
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

    def _view(self) -> View:
        logits, errors = (each.reshape(len(each), -1) for each in (self.logits, self.logit_errors))
        largest = [f"{logits[i, k]:.4g} ± {errors[i, k]:.2g}" for i, k in enumerate(self.classes[:ROWS])]
        columns = {"input": range(len(largest)), "output" if logits.shape[1] == 1 else "largest logit": largest}
        if logits.shape[1] > 1:
            answers = {"class": self.classes, "confidence": self.confidence, "flip_chance": self.flip_chance}
            columns |= {name: each[:ROWS].tolist() for name, each in answers.items()}
        remark = f"{len(largest)} of {len(logits):,} inputs ({self.lowering}), with one standard error."
        return View(list(columns), list(zip(*columns.values(), strict=True)), [remark])


@torch.no_grad()
def estimate(model: nn.Module, x: Tensor | np.ndarray) -> Estimate:
    """Run a model once on its back ends, and give its outputs with their standard errors. On the cloud, this spends.

    Args:
        model: Any torch module that holds photonic layers. It is called in evaluation mode.
        x: A batch of its inputs.
    """
    x, runs = model_input(model, x), list[tuple[PhotonicLayer, str, datetime | None, Measured]]()
    check_range(model, x)
    if any(layer.backend.costly for layer in photonic_layers(model)):  # Whatever must fail, fails before a purchase.
        admit(model, x)
        next(Trace.of(model, x[:2]).slopes(), None)

    def measure(request: Request) -> Tensor:
        backend, measured = request.layer.backend, request.measure()
        runs.append((request.layer, backend.lowering, backend.counted_at, measured))
        return measured.probabilities.to(request.state.images.real)

    trace = Trace.of(model, x, measure)
    logits, each_row = trace.outputs.reshape(len(x), -1), [measured.rows() for *_, measured in runs]
    best, errors = logits.argmax(1).tolist(), {layer: np.zeros((len(x), 2 * logits.shape[1])) for layer, *_ in runs}
    fits, first, probability_variances, counts = dict[ChipFit, None](), None, list[np.ndarray](), []
    # Rows that a layer gives for one input may share their counts and their bias. Neighbouring rows are followed
    # together, and for any others the errors are added, which is the most that they can come to.
    placed = ((request, image, *next(each_row[request]), slopes) for request, image, slopes in trace.slopes())
    for (request, image, measurement), neighbours in groupby(placed, lambda each: each[:3]):
        *_, rows, matrices = zip(*neighbours, strict=True)
        slopes = np.hstack(matrices)
        maps = np.vstack([slopes, slopes - slopes[best[image]]])
        errors[runs[request][0]][image] += np.sqrt(measurement.variances(rows, maps))
        fits |= dict.fromkeys(measurement.fits)
        if request == 0:
            first = first or measurement
            probability_variances += map(measurement.variances, rows)
            if rows[0] == 0 and measurement.counts is not None:
                counts.append(measurement.counts)

    # The temperature of a classifier is a number. A user's module may have a weight of that name.
    temperature = each if isinstance(each := getattr(model, "temperature", 1.0), float) else 1.0
    logit_variances, gap_variances = torch.from_numpy(np.square([*errors.values()]).sum(0)).chunk(2, 1)
    flip_chance, confidence = _doubts(logits.cpu().double(), gap_variances, temperature)
    overlap, (layer, lowering, *_) = None if first is None else first.indistinguishability, runs[0]
    return Estimate(
        lowering,
        trace.answers[0],
        torch.from_numpy(np.sqrt(probability_variances)).to(logits).view_as(trace.answers[0]),
        trace.outputs,
        logit_variances.sqrt().to(logits).reshape_as(trace.outputs),
        logits.argmax(1),
        flip_chance.to(logits),
        confidence.to(logits),
        tuple(fits),
        np.concatenate(counts) if 0 < sum(each.size for each in counts) <= _KEPT_COUNTS else None,
        None if first is None else first.detector_pairs,
        layer.backend.indistinguishability if overlap is None else overlap,
        min((counted_at for _, _, counted_at, _ in runs if counted_at), default=None),
    )


def _doubts(logits: Tensor, gap_variances: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """The flip chance and the confidence, from the variance of each logit's gap to the largest.

    A true gap is taken to be normal about zero with the spread `_USUAL_GAP`. Given the measured one, it is then normal
    with both the gap and its variance shrunk by one factor. The mean of a softmax over such gaps is close to the
    softmax of each over √(1 + π variance / 8) (MacKay, Neural Computation 4, 720).
    """
    best, classes = logits.max(1, keepdim=True)
    shrink = 1 / (1 + gap_variances / _USUAL_GAP**2)
    gaps, variances = (logits - best) * shrink, gap_variances * shrink
    overtakes = torch.where(variances > 0, torch.special.ndtr(gaps / variances.sqrt()), 0).scatter(1, classes, 0)
    tempered = gaps / (temperature**2 + math.pi * variances / 8).sqrt()
    return torch.log1p(-overtakes).sum(1).expm1().abs(), 1 / tempered.exp().sum(1)
