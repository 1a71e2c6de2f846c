"""Which images a model trains on, and which it may be scored on.

Only true copies of training images are ever left out. A cropped, rounded or noisy one cannot be told from a new image,
so images are called held out only if they are the test part of the data that the model was trained on.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..data import Dataset, fingerprints, held_out, hold_out
from ..data.identity import are_copies, coarse_fingerprints, exact_fingerprints
from ..errors import InputError, brief
from ..model import QCNNClassifier
from .reading import reading_memo


@dataclass(frozen=True, eq=False)
class Selection:
    """The images that a test score counts.

    Attributes:
        data: Those images.
        held_out: Whether they are test images of the data that the model was trained on. Of any others, nobody can
            tell whether it has met them in another form.
        left_out: How many images were dropped besides, as copies of training images.
        likely_copies: How many of `data` resemble a training image, by the coarse record of a model from 0.3.0 or
            earlier. They still count.
    """

    data: Dataset
    held_out: bool
    left_out: int = 0
    likely_copies: int = 0

    @classmethod
    def of(cls, model: QCNNClassifier, data: Dataset) -> Self:
        """All of `data`, with what the model's records say of it."""
        held = (model.split or {}).get("unseen", True) and _copies(model, data, _test_prints(model)).all()
        return cls(data, bool(held and len(data)), 0, int(_likely_copies(data, model.seen).sum()))

    def as_dict(self) -> dict[str, Any]:
        """The facts as plain data."""
        return {"held_out": self.held_out, "left_out": self.left_out, "likely_copies": self.likely_copies}


@dataclass(frozen=True, eq=False)
class Split:
    """Data divided for training. No test image is a copy of a training image.

    Attributes:
        train: The images to train on.
        test: The images to score. Empty if all that were held out proved to be such copies.
        memo: Finds the test part again, through `data.held_out`. It also says how the source was read.
        unseen: False if the model was trained before, unless that training held out the whole test part too.
        validation: Images by which training picks its best model, if any were set aside.
        left_out: How many images the test part lost, as copies of training images.
    """

    train: Dataset
    test: Dataset
    memo: dict[str, Any] = field(repr=False)
    unseen: bool
    validation: Dataset | None = None
    left_out: int = 0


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
        model: The model to train. If it was trained before, it keeps its classes, the images that it held out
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
    earlier, source = {}, None
    if model is not None:
        earlier, source = model.split or {}, _source_with_test_part(model, data)
        data = _with_test_part(model, own_classes(model, data)) if source is None else source
    train, drawn, memo = hold_out(data, seed, any_scale=any_scale)
    test = _without_copies(model, drawn, train)
    if source is not None:
        unseen = earlier.get("unseen", True)
    else:
        unseen = model is None or model.is_new or Selection.of(model, test).held_out
    memo["images"] = base64.b64encode(np.unique(_prints(model, test)).astype("<u8").tobytes()).decode()
    memo |= reading_memo(data, earlier) | ({} if unseen else {"unseen": False})
    parts = Split(train.sample(limit), test, memo, unseen, left_out=len(drawn) - len(test))
    return with_validation(parts, seed, validation, any_scale=any_scale)


def with_validation(parts: Split, seed: int = 0, share: float = 0.2, *, any_scale: bool = False) -> Split:
    """Set a `share` of the training images aside, unless some are already. The other arguments are `split`'s."""
    if parts.validation is not None or not share:
        return parts
    rest, aside, _ = hold_out(replace(parts.train, test=None), seed, share, any_scale=any_scale)
    return replace(parts, train=rest, validation=aside)


def scorable_split(data: Dataset, seed: int, model: QCNNClassifier | None = None, validation: float = 0) -> Split:
    """Split as `split` does, with at least one test image."""
    parts = split(data, seed, model, validation)
    if not len(parts.test):
        raise InputError("Every held-out image is a copy of a training image. Give data with more different images.")
    return parts


def training_images(model: QCNNClassifier, data: Dataset) -> Dataset:
    """The images that `model` would go on training on, on a platform. Without labels, that is all of `data`."""
    return data if data.labels is None else split(data, model=model, any_scale=True).train


def select(
    model: QCNNClassifier, data: Dataset, limit: int | None = None, classes: Sequence[str] | None = None
) -> Selection:
    """The test part of the data that `model` was trained on, or all of any other, without copies of training images.

    Args:
        model: A trained model.
        data: Images at the model's size. None of them may remain.
        limit: Take a fair and repeatable sample of at most this many.
        classes: Take only these. It is the whole of `data` that tells the test part.
    """
    source, train = _source_with_test_part(model, data), None
    if source is not None:
        data, train = source.subset(mask := np.asarray(source.test)), source.subset(~mask)
    data = data if classes is None else data.only(classes)
    test = _without_copies(model, data, train)
    found = replace(Selection.of(model, test.sample(limit)), left_out=len(data) - len(test))
    return found if source is None else replace(found, held_out=(model.split or {}).get("unseen", True))


def fair_targets(model: QCNNClassifier, data: Dataset) -> np.ndarray | None:
    """(N,) class indices, if every image has one of the model's classes and none was trained on. Otherwise None."""
    try:
        targets = data.targets(model.class_names)
    except InputError:
        return None
    return None if _copies(model, data, model.seen).any() else targets


def own_classes(model: QCNNClassifier, data: Dataset) -> Dataset:
    """Drop the other classes, where the model has only some classes of this data."""
    return data.only(model.class_names) if set(model.class_names) < set(data.classes()) else data


def _source_with_test_part(model: QCNNClassifier, data: Dataset) -> Dataset | None:
    """`data` in the model's classes and with its test images marked, if it is just what the model was trained on.

    They come in the order that `split` gave them, so that a chip with the same seed gives each the same errors.
    """
    # The model's classes were picked either before its training, or after it.
    for source in {own_classes(model, data), data}:
        rows = np.arange(len(source))
        if model.split is not None and (test := held_out(replace(source, origins=rows), model.split)) is not None:
            ordered = source.subset(np.concatenate([test.origins, np.delete(rows, test.origins)]))
            return own_classes(model, replace(ordered, test=rows < len(test)))
    return None


def _with_test_part(model: QCNNClassifier, data: Dataset) -> Dataset:
    """Keep the model's training and test images in their parts, and hold out a fifth of those that are new to it."""
    if data.test is not None or model.is_new:
        return data
    seen, held = (_copies(model, data, each) | _likely_copies(data, each) for each in (model.seen, _test_prints(model)))
    if not (seen | held).any():
        return data
    rows = np.arange(len(data))
    others = replace(data, origins=rows).subset(~seen & ~held)
    count = round((len(others) if held.any() else len(data)) / 5)  # Up to version 2, the test images look new too.
    return replace(data, test=(held & ~seen) | np.isin(rows, others.sample(count).origins if count else []))


def _without_copies(model: QCNNClassifier | None, test: Dataset, train: Dataset | None = None) -> Dataset:
    """Leave out of `test` the copies of what the model has seen, and of the images of `train`."""
    copies = _copies(model, test, None if model is None else model.seen)
    return test.subset(~copies if train is None else ~copies & ~_copies(model, test, _prints(model, train)))


def _prints(model: QCNNClassifier | None, data: Dataset) -> np.ndarray:
    """A model knows which inputs it cannot tell apart. Without one, a table's scale counts, and an image's does not."""
    by_kind = fingerprints if data.columns is None else exact_fingerprints
    return (by_kind if model is None else model.fingerprints)(data.batch())


def _copies(model: QCNNClassifier | None, data: Dataset, prints: np.ndarray | None) -> np.ndarray:
    return are_copies(_prints(model, data), [] if prints is None else prints)


def _likely_copies(data: Dataset, prints: np.ndarray | None) -> np.ndarray:
    """Match the images to any coarse ones among `prints`. A fingerprint of one kind never equals one of the other."""
    return np.isin(coarse_fingerprints(data.images), [] if prints is None else prints)


def _test_prints(model: QCNNClassifier) -> np.ndarray:
    """The fingerprints of the images that the model's training held out. Format versions 1 and 2 have none."""
    try:
        return np.frombuffer(base64.b64decode((model.split or {}).get("images", ""), validate=True), "<u8")
    except (TypeError, ValueError):
        raise InputError(f"The record of held-out images is damaged: {brief(model.split)}. Train again.") from None
