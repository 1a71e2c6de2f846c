"""The same training from several seeds."""

import copy
from statistics import fmean

from ..backends import Simulator
from ..data import Dataset
from ..errors import whole_number
from ..model import QCNNClassifier
from ..workflows import Split, score, score_for_chip
from ..workflows.images import own_classes, scorable_split
from .runs import Keep, Progress, spread
from .table import Row, Table
from .trials import Trial, check_rebuildable


def seeds(
    model: QCNNClassifier,
    data: Dataset,
    *,
    runs: int = 4,
    steps: int | None = None,
    seed: int = 0,
    keep: Keep = None,
    progress: Progress = None,
) -> Table:
    """Train the model's architecture afresh from several seeds, on one split, as `train` would.

    Args:
        model: Gives the architecture, the device, the chip to train for and, on its own data, the test images.
        data: Labelled images. A fifth of the training part is set aside for validation.
        runs: The number of seeds.
        steps: The training steps. The default is `Recipe.choose`'s.
        seed: Draws the split, and is the first run's seed.
        keep: A file for finished runs. The same call again takes them from it.
        progress: Called with the runs done and the runs in all.

    Returns:
        About 20 rows for each `seed`: the `step`, the mean `training_loss` since the row before, `validation_loss`,
        `validation_accuracy`, and the run's final `test_accuracy` on the ideal simulator. A model that was trained
        for a chip also has `chip_accuracy`, on the virtual one.
    """
    check_rebuildable(model)
    model = copy.copy(model)
    model.seen = None  # The new models have seen nothing, so no test image is dropped for this one's sake.
    parts, runs = scorable_split(own_classes(model, data), seed, model, 0.2), whole_number("runs", runs, 2, 1000)
    jobs = [(_curves, Trial(model, seed, steps).of_run(run), parts) for run in range(runs)]
    return Table(row for rows in spread(jobs, keep, progress) for row in rows)


def _curves(trial: Trial, parts: Split) -> list[Row]:
    """The rows of one seed."""
    (model, history), test = trial.trained(parts), parts.test
    scores = {} if model.trained_for is None else {"chip_accuracy": score_for_chip(model, test, trial.seed).accuracy}
    model.backend = Simulator()
    scores["test_accuracy"] = score(model, test).accuracy
    rows, start = [], 0
    for point in history.validation:
        row = {"seed": trial.seed, "step": point.step, "training_loss": fmean(history.final[start : point.step])}
        rows.append(row | {"validation_loss": point.loss, "validation_accuracy": point.accuracy} | scores)
        start = point.step
    return rows
