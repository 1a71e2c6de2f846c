"""What a training run reports."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor


class Validation(NamedTuple):
    """The score on the validation data at one point of a run.

    Attributes:
        step: The steps done, not counting the race. `History.final[step - 1]` is the last batch before it.
        loss: The training loss, without noise on the images and without sample weights.
        accuracy: The share of inputs whose class is right. For floating-point targets it is R², averaged over outputs.
    """

    step: int
    loss: float
    accuracy: float


@dataclass
class History:
    """The course of a training run. A notebook shows its learning curves.

    Attributes:
        race: For each step of the race, the loss of every restart on its batch.
        final: For each step after the race, the model's loss on its batch.
        resumed_at: The steps that a checkpoint already held, those of the race included.
        validation: About 20 evenly spaced scores, the last after the last step. Empty without validation data.
        kept: The index in `validation` of the weights that the model ends with. It is the last without `keep_best`.
        temperature: The `QCNNClassifier.temperature` that suits those weights on held-out images. 1 without any.
        measured: The validation images' (N, outcomes) probabilities, where the readout was fitted to a chip's counts.
    """

    race: list[list[float]] = field(default_factory=list)
    final: list[float] = field(default_factory=list)
    resumed_at: int = 0
    validation: list[Validation] = field(default_factory=list)
    kept: int = -1
    temperature: float = 1.0
    measured: Tensor | None = field(default=None, compare=False, repr=False)

    def __repr__(self) -> str:
        loss = f", to a loss of {self.final[-1]:.3g}" if self.final else ""
        score = f" and a validation score of {self.validation[self.kept].accuracy:.3f}" if self.validation else ""
        return f"<History of {len(self.race) + len(self.final):,} steps{loss}{score}>"

    def _repr_png_(self) -> bytes:
        from ..charts.training import learning_curves

        return learning_curves(self.race, self.final, self.validation)._repr_png_()
