"""A chip's answers beside the simulator's."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._support.display import ROWS, Shown, View, with_digits
from ..backends import Simulator
from ..backends.requests import model_input, pieces, running_on
from ..data import Dataset
from ..errors import counted
from ..model import Estimate, QCNNClassifier
from ..model.trace import Trace
from .images import fair_targets
from .scoring import Score

_SHOWN = ("image", "label", "class", "confidence", "flip_chance", "simulator_class")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """One run on a chip, and the simulator's answers at that chip's indistinguishability.

    Attributes:
        data: The images.
        class_names: The model's.
        measured: The chip's answers, with their errors, the raw counts and the fit of the chip to them. That fit
            uses the simulator's prediction, so the two are not wholly independent.
        simulated_probabilities: (N, outcomes).
        simulated_logits: (N, classes).
        score: The chip's. None unless the images have labels that a test score may count.
        simulated_score: The simulator's, likewise.
        regression: Whether the logits are values, and so have no classes.
    """

    data: Dataset
    class_names: list[str]
    measured: Estimate
    simulated_probabilities: Tensor
    simulated_logits: Tensor
    score: Score | None
    simulated_score: Score | None
    regression: bool = False

    @property
    def distances(self) -> Tensor:
        """(N,), the total variation between each image's measured and simulated probabilities."""
        return (self.measured.probabilities - self.simulated_probabilities).abs().sum(1) / 2

    @property
    def agreeing(self) -> int:
        """The images whose class is the simulator's."""
        return int((self.measured.classes == self.simulated_logits.argmax(1)).sum())

    def records(self) -> list[dict[str, Any]]:
        """Plain data for each image. `logit` and its neighbours are those of the chip's class."""
        measured, names = self.measured, self.class_names

        def of_the_class(values: Tensor) -> Tensor:
            return values.gather(1, measured.classes[:, None])[:, 0]

        columns: dict[str, Any] = {
            "image": self.data.origins,
            **({} if self.data.labels is None else {"label": self.data.labels}),
            "class": np.array(names, object)[measured.classes.tolist()],
            "confidence": measured.confidence,
            "logit": of_the_class(measured.logits),
            "logit_error": of_the_class(measured.logit_errors),
            "flip_chance": measured.flip_chance,
            "simulator_class": np.array(names, object)[self.simulated_logits.argmax(1).tolist()],
            "simulator_logit": of_the_class(self.simulated_logits),
            "distance": self.distances,
            "logits": measured.logits,
            "logit_errors": measured.logit_errors,
            "simulator_logits": self.simulated_logits,
        }
        if self.regression:
            found = {"{}": measured.logits, "{}_error": measured.logit_errors, "simulator_{}": self.simulated_logits}
            each = enumerate(value_names(names))
            columns = {"image": self.data.origins} | {f.format(name): found[f][:, k] for k, name in each for f in found}
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def view(self, rows: int | None = ROWS) -> View:
        """A table of that many images, or of all with None, as a notebook and the `submit` command show it."""
        records = self.records()[:rows]
        if self.regression:
            cells = [[*map(with_digits, record.values())] for record in records]
            return View(list(records[0]), cells, ["Errors are the chip's alone."])
        header = [name for name in _SHOWN if name in records[0]]
        agreement = (
            f"The simulator agrees on {self.agreeing:,} of {len(self.data):,}. "
            f"The mean distance from its probabilities is {self.distances.mean():.3f} in total variation."
        )
        meaning = "flip_chance is the chance that the chip's errors have changed a class. It errs high."
        return View(header, [[record[name] for name in header] for record in records], [meaning, agreement])

    _view = view

    def as_dict(self) -> dict[str, Any]:
        """The summary as plain data."""
        return ({"accuracy": None} if self.score is None else self.score.as_dict()) | {
            "images": len(self.data),
            "lowering": self.measured.lowering,
            "simulator_accuracy": None if self.simulated_score is None else self.simulated_score.accuracy,
            "agree_with_simulator": self.agreeing,
            "mean_distance": self.distances.mean().item(),
            "mesh_error": self.measured.mesh_error,
            "fits": [fit.as_dict() for fit in self.measured.fits],
        }

    def figure(self, place: str, kind: str = "png") -> bytes:
        """Measured against simulated probabilities, with error bars, as the bytes of a file.

        Args:
            place: Where the run took place, for the title. Say so if it was a virtual or an emulated chip.
            kind: "png", "pdf" or "svg".
        """
        from ..charts.agreement import agreement
        from ..charts.style import file_bytes

        arrays = self.simulated_probabilities, self.measured.probabilities, self.measured.probability_errors
        simulated, measured, errors = (each.cpu().numpy() for each in arrays)
        images = counted(len(self.data), "image")
        if self.score is not None and self.simulated_score is not None:
            images += f": {self.score.accuracy:.1%} right, and {self.simulated_score.accuracy:.1%} on the simulator"
        title = (
            f"{place}, {self.measured.lowering} lowering\n{images}\n"
            f"Mean total variation distance from the simulator: {self.distances.mean():.3f}"
        )
        return file_bytes(agreement(simulated, measured, errors, title), kind)


def value_names(outputs: list[str]) -> list[str]:
    """The headings of a regressor's outputs."""
    return ["value"] if len(outputs) == 1 else [f"value_{name}" for name in outputs]


@torch.no_grad()
def compare(model: QCNNClassifier, data: Dataset) -> Comparison:
    """Classify images once on the model's back end, and on the simulator. On the cloud, this spends.

    Args:
        model: With a chip's back end.
        data: The images, with or without labels.

    Examples:
        >>> from qcnn_photonic.backends import VirtualChip
        >>> from qcnn_photonic.data import load
        >>> model = QCNNClassifier((4, 4), 2)
        >>> model.backend = VirtualChip("ascella", samples=10**6, seed=0)
        >>> compare(model, load("bas").sample(4)).distances.shape
        torch.Size([4])
    """
    backend, x = model.backend, model_input(model, data.batch())
    labelled = fair_targets(model, data) is not None

    @cache
    def simulated(indistinguishability: float) -> tuple[Tensor, Tensor, Score | None]:
        with running_on(model, Simulator(indistinguishability)):
            traces = [Trace.of(model, piece) for piece in pieces(model, x)]
            probabilities, logits = map(torch.cat, zip(*((t.answers[0], t.outputs) for t in traces), strict=True))
            return probabilities, logits, Score.of(model, data, logits.argmax(1).cpu().numpy()) if labelled else None

    # The simulator goes first, so that whatever fails for these images fails before a purchase.
    simulated(backend.indistinguishability)
    measured = model.estimate(x)
    # The counts may have been bought under another calibration than today's.
    probabilities, logits, simulated_score = simulated(measured.indistinguishability)
    score = Score.of(model, data, measured.classes.cpu().numpy()) if labelled else None
    return Comparison(
        data, model.class_names, measured, probabilities, logits, score, simulated_score, model.regression
    )
