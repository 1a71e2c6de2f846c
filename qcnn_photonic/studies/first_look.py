"""What stands beside a model's score once it is trained: a classical baseline, and a chart."""

from typing import TYPE_CHECKING

from ..backends import Simulator
from ..model import QCNNClassifier
from ..training import History, logits
from ..workflows import Split, running_on
from ..workflows.training_run import TrainingRun
from .baselines import Task, linear
from .feature_maps import features

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_IMAGES = 5
"""Logistic regression is tuned on a fifth of the training images."""
_MOST_WORK = 5e8
"""Images times classes times values, of which a softmax costs about 100. All of MNIST at 28×28 is just within it."""


def baseline_accuracy(run: TrainingRun) -> float | None:
    """Logistic regression's accuracy on the run's own split. None if it is too small, or would take minutes."""
    train, test, names = run.parts.train, run.parts.test, run.model.class_names
    if not len(test) or len(train.classes()) < 2 or len(train) < _FEWEST_IMAGES * len(train.classes()):
        return None
    if len(train) * len(names) * max(train.images[0].size, 100) > _MOST_WORK:
        return None
    task = Task(train, test, names, run.recipe, run.class_weight is not None)
    return linear(task).accuracy(task)


def chart(model: QCNNClassifier, parts: Split, history: History, scores: dict[str, float]) -> "Figure":
    """Draw the first test input on its way through the model, above the learning curves and the named accuracies."""
    from ..charts.network import network_chart

    one = (parts.test if len(parts.test) else parts.train).subset([0])
    with running_on(model, Simulator()):
        chances = (logits(model, one.batch())[0] / model.temperature).softmax(0).tolist()
    return network_chart(features(model, one), dict(zip(model.class_names, chances, strict=True)), history, scores)
