"""Which images a model trains on, and which it may be scored on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data import Dataset, fingerprints, held_out, hold_out, recognised
from ..errors import InputError
from ..model import QCNNClassifier


@dataclass(frozen=True, eq=False)
class Split:
    """Data divided for training. No test image is a copy of a training image.

    Attributes:
        train: The images to train on.
        test: The images to score. Empty if all that were held out proved to be such copies.
        memo: Finds the test part again, through `data.held_out`. It also says how flat rows were read.
        unseen: False if a version-1 model, which does not record its training images, may have seen the test part.
        validation: Images to watch during training, if any were set aside.
    """

    train: Dataset
    test: Dataset
    memo: dict[str, Any]
    unseen: bool
    validation: Dataset | None = None


def split(data: Dataset, seed: int = 0, model: QCNNClassifier | None = None, validation: float = 0) -> Split:
    """Hold out a fifth of each class, or the source's own test part.

    Args:
        data: Labelled images.
        seed: Draws the test images.
        model: The model to train, if it was trained before. It keeps its classes and its split of the same data,
            and no image that it has seen is in the test part.
        validation: The share of the training part to set aside for validation.

    Examples:
        >>> from qcnn_photonic.data import load
        >>> parts = split(load("digits"))
        >>> len(parts.train), len(parts.test)
        (1438, 359)
    """
    data = data if model is None else own_classes(model, data)
    before = _held_out(model, data)
    if before is not None:
        data = replace(data, test=np.isin(data.origins, before.origins))
    train, test, memo = hold_out(data, seed)
    if data.row_shape is not None and data.row_shape != data.size:  # The model's own size tells any other.
        memo["row_shape"] = list(data.row_shape)
    elif model is not None and (shape := remembered_shape(model)):
        memo["row_shape"] = list(shape)
    aside = None
    if validation:
        train, aside, _ = hold_out(replace(train, test=None), seed, validation)
    test = test.subset(~(recognised(test.images, fingerprints(train.images)) | _trained_on(model, test)))
    unseen = model is None or model.seen is not None or (before is not None and _never_seen(model))
    return Split(train, test, memo if unseen else memo | {"unseen": False}, unseen, aside)


def split_three_ways(data: Dataset, seed: int, model: QCNNClassifier | None = None) -> Split:
    """Split as `split` does, with a fifth of the training part for validation, and at least one test image."""
    parts = split(data, seed, model, validation=0.2)
    if not len(parts.test):
        raise InputError("Every held-out image is a copy of a training image. Give data with more different images.")
    return parts


@dataclass(frozen=True, eq=False)
class Selection:
    """The images that a test score may count.

    Attributes:
        data: Those images.
        held_out: Whether they come from the part that the model's training held out of this very data.
        left_out: How many images were dropped besides, because the model was trained on them.
        checked: False for a version-1 model or one trained without `fit`, which do not record their training images.
    """

    data: Dataset
    held_out: bool
    left_out: int
    checked: bool

    def as_dict(self) -> dict[str, Any]:
        """The facts as plain data."""
        return {"held_out": self.held_out, "left_out": self.left_out, "training_images_known": self.checked}


def select(model: QCNNClassifier, data: Dataset, limit: int | None = None) -> Selection:
    """The images of `data` that `model` was not trained on. There may be none.

    Args:
        model: A trained model.
        data: Images at the model's size.
        limit: Take a fair and repeatable sample of at most this many.
    """
    test = _held_out(model, data)
    candidates = data if test is None else test
    new = candidates.subset(~_trained_on(model, candidates))
    held = test is not None and _never_seen(model)
    return Selection(new.sample(limit), held, len(candidates) - len(new), knows_its_images(model))


def knows_its_images(model: QCNNClassifier) -> bool:
    """Whether a trained model has a record of its training images. A loop of the user's own leaves an empty one."""
    return model.seen is not None and len(model.seen) > 0


def remembered_shape(model: QCNNClassifier) -> tuple[int, ...] | None:
    """The `shape` for `data.load` with which the model's training data was read, if its size does not tell."""
    shape = (model.split or {}).get("row_shape")
    return tuple(shape) if isinstance(shape, list) else None


def fair_targets(model: QCNNClassifier, data: Dataset) -> np.ndarray | None:
    """(N,) class indices, if every image has one of the model's classes and none was trained on. Otherwise None."""
    try:
        targets = data.targets(model.class_names)
    except InputError:
        return None
    return None if _trained_on(model, data).any() else targets


def own_classes(model: QCNNClassifier, data: Dataset) -> Dataset:
    """Drop the other classes, where the model was trained on only some classes of this data."""
    return data.only(model.class_names) if set(model.class_names) < set(data.classes()) else data


def _held_out(model: QCNNClassifier | None, data: Dataset) -> Dataset | None:
    if model is None or model.split is None:
        return None
    return held_out(own_classes(model, data), model.split)


def _never_seen(model: QCNNClassifier) -> bool:
    """False if a version-1 model went on to other data, whose test part its first training may have held."""
    return (model.split or {}).get("unseen") is not False


def _trained_on(model: QCNNClassifier | None, data: Dataset) -> np.ndarray:
    if model is None or model.seen is None:
        return np.zeros(len(data), bool)
    return recognised(data.images, model.seen)
