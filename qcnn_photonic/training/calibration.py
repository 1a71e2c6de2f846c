"""Makes a model's confidence match its accuracy on images that it has not seen.

A model that learns a small set of photos by heart is surer than it is right. Dividing its logits by a temperature
mends that, and changes no answer. To find it, a rehearsal trains on each half of the images and scores the other half,
so the model itself still trains on all of them. Validation images would not do: the best model was picked on them.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ..backends import Simulator
from ..model import QCNNClassifier
from ..simulator.encoding import without_background
from .background import neighbour_accuracy, sample
from .batches import LabelledImages
from .loop import Loop
from .recipe import Recipe
from .scores import logits

_REHEARSED_IMAGES = 150, 10_000  # Fewer give no estimate, and more are not learnt by heart.
_FEWEST_EPOCHS = 30
_SUSPECT_MARGIN = 0.13
_TOLERATED_GAP = 0.02
_DAMPING = 0.75  # With fewer images the rehearsal overfits more. This power of its temperature makes up for that.


def calibrate(
    model: QCNNClassifier, start: Mapping[str, Tensor], recipe: Recipe, x: Tensor, images: LabelledImages
) -> float:
    """Calibrate a model that was trained from the state `start`, if it seems too sure, and return the temperature."""
    weights = torch.ones(len(x)) if images.weights is None else images.weights.flatten().cpu()
    few = _REHEARSED_IMAGES[0] <= weights.count_nonzero() <= _REHEARSED_IMAGES[1]
    if not (few and recipe.steps * recipe.batch >= _FEWEST_EPOCHS * len(x) and _is_adjustable(model)):
        return 1.0
    labels = images.labels.cpu()
    some, their_labels = sample(x, labels)
    confidence = logits(model, some[:256]).softmax(1).amax(1).mean()
    marks = without_background(some) if model.subtracts_background else some
    if confidence < neighbour_accuracy(marks, their_labels) + _SUSPECT_MARGIN:
        return 1.0

    order = np.random.default_rng(recipe.seed).permutation(np.flatnonzero(weights))
    halves, found = np.array_split(order, 2), []
    shorter = replace(recipe, steps=math.ceil(recipe.steps / 2), batch=min(recipe.batch, len(halves[1])), restarts=1)
    for aside, rest in (halves, halves[::-1]):
        stand_in = copy.deepcopy(model)
        stand_in.load_state_dict(start)
        part = LabelledImages(stand_in, x[rest], labels[rest], weights[rest], noisy=True)
        Loop("rehearsal", [stand_in], [shorter], part, None, None, None, None).train()
        found.append(logits(stand_in, x[aside]))
    temperature = _temperature(torch.cat(found), labels[order], weights[order]) ** _DAMPING
    for parameter in model.layers[-1].parameters():
        parameter.detach().div_(temperature)
    return temperature


def _is_adjustable(model: QCNNClassifier) -> bool:
    """Whether the model runs on the simulator, with a linear readout that is being trained."""
    readout = model.layers[-1]
    trained = isinstance(readout, nn.Linear) and all(parameter.requires_grad for parameter in readout.parameters())
    return trained and model.plain and type(model.backend) is Simulator


def _temperature(found: Tensor, labels: Tensor, weights: Tensor) -> float:
    """Return the least divisor of the (N, classes) logits that brings their mean confidence down to their accuracy."""
    weights = weights.double() / weights.sum()
    accuracy = weights @ (found.argmax(1) == labels).double()

    def excess(temperature: float) -> Tensor:
        return weights @ (found.double() / temperature).softmax(1).amax(1) - accuracy

    if excess(1) < _TOLERATED_GAP:
        return 1.0
    return next((float(each) for each in np.geomspace(1, 30, 200) if excess(each) <= 0), 30.0)
