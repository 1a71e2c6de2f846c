"""What stands beside a model's score once it is trained: a classical baseline, and its charts."""

from textwrap import fill

from matplotlib.figure import Figure

from ..backends import Simulator
from ..charts.training import confusion_chart, network_chart
from ..model import QCNNClassifier
from ..training import History, logits
from ..workflows import Score, Split, running_on
from ..workflows.training_run import TrainingRun
from .baselines import Task, linear
from .feature_maps import features

_MOST_DRAWN_CLASSES = 1000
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


def charts(
    model: QCNNClassifier, parts: Split, history: History, scores: dict[str, Score], baseline: float | None
) -> dict[str, Figure]:
    """The model at work on its first test input, and the confusion matrix of the first of the named `scores`."""
    one = (parts.test if len(parts.test) else parts.train).subset([0])
    with running_on(model, Simulator()):
        chances = (logits(model, one.batch())[0] / model.temperature).softmax(0).tolist()
    bars = {fill(place, 26): score.accuracy for place, score in scores.items()}
    bars |= {} if baseline is None else {"logistic regression": baseline}
    answer = dict(zip(model.class_names, chances, strict=True))
    drawn = {"network": network_chart(features(model, one), answer, history, bars)}
    if scores and model.num_classes <= _MOST_DRAWN_CLASSES:
        drawn["confusion"] = confusion_chart(next(iter(scores.values())).confusion_matrix, model.class_names)
    return drawn
