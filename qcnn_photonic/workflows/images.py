"""Which images a model trains on, and which it may be scored on."""

import base64
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data import Dataset, fingerprints, held_out, hold_out, recognised
from ..data.identity import near
from ..errors import InputError, brief
from ..model import QCNNClassifier
from .reading import reading_memo


@dataclass(frozen=True, eq=False)
class Split:
    """Data divided for training. No test image is a copy of a training image.

    Attributes:
        train: The images to train on.
        test: The images to score. Empty if all that were held out proved to be such copies.
        memo: Finds the test part again, through `data.held_out`. It also says how the source was read.
        unseen: False if the model may have been trained on some of the test part, for all that is known of it.
        validation: Images by which training picks its best model, if any were set aside.
    """

    train: Dataset
    test: Dataset
    memo: dict[str, Any]
    unseen: bool
    validation: Dataset | None = None


def split(
    data: Dataset,
    seed: int = 0,
    model: QCNNClassifier | None = None,
    validation: float = 0,
    *,
    limit: int | None = None,
    any_scale: bool = False,
) -> Split:
    """Hold out a fifth of each class, or the source's own test part.

    Args:
        data: Labelled images.
        seed: Draws the test images.
        model: The model to train, if it was trained before. It keeps its classes, the images that it held out
            stay in the test part, and no image that it has seen is there.
        validation: The share of the training part to set aside for validation.
        limit: Cut the training part to a fair sample of this many images, the validation images included.
        any_scale: As for `hold_out`. Paid training needs it, or a rescaled copy of the data would be bought again.

    Examples:
        >>> from qcnn_photonic.data import load
        >>> parts = split(load("digits"))
        >>> len(parts.train), len(parts.test)
        (1438, 359)
    """
    unseen = True
    if model is not None:
        data = own_classes(model, data)
        data = replace(data, test=_test_part(model, data))
    train, test, memo = hold_out(data, seed, any_scale=any_scale)
    test = test.subset(~recognised(test.images, fingerprints(train.images)))
    if model is not None:
        test = test.subset(~_trained_on(model, test))
        unseen = not _verdict(model, data, test)[1]
    train, aside = train.sample(limit), None
    if validation:
        train, aside, _ = hold_out(replace(train, test=None), seed, validation, any_scale=any_scale)

    earlier = {} if model is None else model.split or {}
    prints = np.union1d(fingerprints(test.images), _held_prints(earlier if earlier.get("unseen", True) else {}))
    memo["images"] = base64.b64encode(prints.astype("<u8").tobytes()).decode()
    memo |= reading_memo(data, earlier) | ({} if unseen else {"unseen": False})
    return Split(train, test, memo, unseen, aside)


def training_images(model: QCNNClassifier, data: Dataset) -> Dataset:
    """The images that `model` would go on training on, on a platform. Without labels, that is all of `data`."""
    return data if data.labels is None else split(data, model=model, any_scale=True).train


def _test_part(model: QCNNClassifier, data: Dataset) -> np.ndarray | None:
    """Mark the test images for further training of `model`. None leaves them to be drawn."""
    numbered = replace(data, origins=np.arange(len(data)))
    if (before := _held_out(model, numbered)) is not None:
        return np.isin(numbered.origins, before.origins)
    if data.test is not None:
        return data.test
    held, seen = _held_prints(model.split or {}), _trained_on(model, data)
    test = recognised(data.images, held) & ~seen
    if not (test | seen).any():
        return None
    new = numbered.subset(~test & ~seen)
    count = round(len(new) / 5)
    if not len(held):  # The old test images are among the new ones, and cannot be told from them.
        count = len(new) if len(new) <= len(data) / 4 else round(len(data) / 5)
    return test | np.isin(numbered.origins, new.sample(count).origins) if count else test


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
        held_out: Whether they all are images that the model's training held out.
        left_out: How many images were dropped besides, because the model was trained on them.
        checked: False for a version-1 model or one trained outside `fit`, which do not record their training images.
        contaminated: Whether they may include training images that were not recognised.
    """

    data: Dataset
    held_out: bool
    left_out: int
    checked: bool
    contaminated: bool = False

    def as_dict(self) -> dict[str, Any]:
        """The facts as plain data."""
        return {
            "held_out": self.held_out,
            "left_out": self.left_out,
            "training_images_known": self.checked,
            "may_be_contaminated": self.contaminated,
        }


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
    held, contaminated = _verdict(model, data, new)
    return Selection(new.sample(limit), held, len(candidates) - len(new), model.knows_its_images, contaminated)


def _verdict(model: QCNNClassifier, data: Dataset, test: Dataset) -> tuple[bool, bool]:
    """Say whether the model held out the `test` images of `data`, and whether it may have been trained on some."""
    memo = model.split or {}
    if model.seen is not None and not model.knows_its_images:
        return False, True  # Its weights changed outside `fit`, perhaps after the memo was made.
    if _held_out(model, data) is not None or (len(test) and recognised(test.images, _held_prints(memo)).all()):
        unseen = memo.get("unseen") is not False
        return unseen, not unseen
    if model.seen is None or not len(model.seen):
        return False, model.seen is None
    # Where some of the training images are recognised, the others may be there too, changed beyond recognition.
    prints = model.fingerprints(data.batch())
    return False, 0 < len(np.unique(prints[near(prints, model.seen)])) < len(model.seen)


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


def _held_out(model: QCNNClassifier, data: Dataset) -> Dataset | None:
    return None if model.split is None else held_out(own_classes(model, data), model.split)


def _held_prints(memo: dict[str, Any]) -> np.ndarray:
    """The fingerprints of the images that were held out. A memo of format version 1 or 2 has none."""
    try:
        return np.frombuffer(base64.b64decode(memo.get("images", ""), validate=True), "<u8")
    except (TypeError, ValueError):
        raise InputError(f"The record of held-out images is damaged: {brief(memo)}. Train again.") from None


def _trained_on(model: QCNNClassifier, data: Dataset) -> np.ndarray:
    if model.seen is None or not len(model.seen):
        return np.zeros(len(data), bool)
    return near(model.fingerprints(data.batch()), model.seen)
