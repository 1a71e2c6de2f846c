"""A scikit-learn classifier over the package's training code."""

import copy
import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ._support.seeding import seeded
from ._support.threads import useful_threads
from .backends import Simulator
from .data.axes import CHANNELS, channels_last
from .errors import InputError, InputTypeError, argument, brief, counted, whole_number
from .model import QCNNClassifier
from .network.stages import QDense, Stage
from .training import Recipe, balanced_weights, fit, logits, pick_device


class QCNNEstimator(ClassifierMixin, BaseEstimator):
    """A photonic QCNN as a scikit-learn classifier, trained as `qcnn-photonic train` would.

    The shape of X says what it holds. An axis of 1 or 3, first or last, is the channels.

    | X | Holds |
    |---|---|
    | (n, H, W), (n, 1, H, W) or (n, H, W, 1) | Grey images |
    | (n, 3, H, W) or (n, H, W, 3) | Colour images |
    | (n, C, 1, L), or (n, C, L) with `image_shape=(C, 1, L)` | Signals with any number of channels |
    | (n, D, H, W), or that with a channel axis | Volumes |
    | (n, pixels) | Flat rows of `image_shape`. Without it, squares if the length allows, or else lines of pixels |

    Args:
        stages: A list of stages, or its text. The default is the model's, or `[QDense()]` for a line of pixels.
        image_shape: The shape of one flat row, such as (6, 10), (32, 32, 3) or (8, 8, 8).
        steps: Training steps. The default grows with the data.
        restarts: Random starting points, each trained briefly. The best one goes on.
        indistinguishability: Of the photons, from 0 to 1.
        class_weight: A factor on the loss for each label, or "balanced" to weigh all classes alike.
        device: Where to fit and predict: "cpu", "cuda" or "cuda:N".
        random_state: Seeds the first angles and the order of the batches.

    Attributes:
        model_ (QCNNClassifier): The fitted torch module, in float64 and on the CPU.
        classes_ (numpy.ndarray): (classes,) labels, in the order of `predict_proba`'s columns.

    Examples:
        >>> from qcnn_photonic.data import load
        >>> bars = load("bas")
        >>> estimator = QCNNEstimator(steps=100, restarts=2, random_state=0).fit(bars.images[:400], bars.labels[:400])
        >>> estimator.score(bars.images[400:], bars.labels[400:]) > 0.85
        True
    """

    def __init__(
        self,
        stages: Sequence[Stage] | str | None = None,
        *,
        image_shape: Sequence[int] | None = None,
        steps: int | None = None,
        restarts: int | None = None,
        indistinguishability: float = 1.0,
        class_weight: Mapping[Any, float] | str | None = None,
        device: str = "cpu",
        random_state: Any = None,
    ) -> None:
        self.stages = stages
        self.image_shape = image_shape
        self.steps = steps
        self.restarts = restarts
        self.indistinguishability = indistinguishability
        self.class_weight = class_weight
        self.device = device
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.classifier_tags.poor_score = True  # On tables, that is: a row's sign and length are not encoded.
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train a new model.

        Args:
            X: n images, in one of the shapes above. None may be blank.
            y: (n,) labels, as text or whole numbers.
            sample_weight: (n,) factors on the images' losses. They multiply those of `class_weight`, and
                "balanced" gives each class the same total of them.
        """
        device = pick_device(self.device)
        pixels, labels = validate_data(self, X, y, allow_nd=True, dtype=[np.float64, np.float32])
        # scikit-learn's check knows neither bytes nor whole numbers that are stored as objects.
        whole = labels.dtype == object and all(isinstance(label, Integral) for label in labels)
        if not whole and labels.dtype.kind != "S":
            check_classification_targets(labels)
        self.classes_, targets = np.unique(labels, return_inverse=True)
        weights = self._weights(targets, sample_weight)
        images = _batch(pixels, self.image_shape)
        seed = int(check_random_state(self.random_state).randint(2**31))
        with useful_threads():
            model = self._new_model(images.shape[1], images.shape[2:], seed).to(device)
            recipe = Recipe.choose(model, len(images), seed, steps=self.steps, restarts=self.restarts)
            fit(model, _in_range(images).astype(np.float32), targets, recipe, weights=weights)
        # In float64, an image's answer does not depend on the batch that it comes in.
        self.model_ = model.to("cpu", torch.float64)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Give each image's probability of each class, as an (n, classes) array.

        Args:
            X: n images, in the shape that `fit` was given.
        """
        check_is_fitted(self, "model_")
        device = pick_device(self.device)
        pixels = validate_data(self, X, allow_nd=True, reset=False, dtype=[np.float64, np.float32])
        model = self.model_ if device.type == "cpu" else copy.deepcopy(self.model_).to(device)
        with useful_threads():
            found = logits(model, _in_range(_batch(pixels, self.image_shape)))
        return (found / model.temperature).softmax(1).numpy()

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Give each image's likeliest label, as an (n,) array.

        Args:
            X: n images, in the shape that `fit` was given.
        """
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def _new_model(self, channels: int, shape: tuple[int, ...], seed: int) -> QCNNClassifier:
        is_line = len(shape) == 2 and shape[0] == 1
        stages = [QDense()] if self.stages is None and is_line else self.stages
        with seeded(seed):
            model = QCNNClassifier(shape, len(self.classes_), stages, channels=channels)
        model.class_names = [str(label) for label in self.classes_]
        model.backend = Simulator(self.indistinguishability)
        return model

    def _weights(self, targets: np.ndarray, sample_weight: ArrayLike | None) -> np.ndarray | None:
        """Return each image's factor on the loss, or None if no weights were given."""
        if self.class_weight is None and sample_weight is None:
            return None
        balanced = isinstance(self.class_weight, str) and self.class_weight == "balanced"
        by_class = np.ones(len(self.classes_)) if balanced else self._class_weights()
        try:
            weights = np.asarray(by_class, float)[targets]
            given = np.asarray(1.0 if sample_weight is None else sample_weight, float)
        except (TypeError, ValueError) as error:
            raise InputTypeError(
                f"Expected numbers in {argument('class_weight')} and `sample_weight`: {error}."
            ) from None
        if given.shape not in ((), weights.shape):
            raise InputError(f"Expected `sample_weight` of shape {weights.shape}, one per image; got {given.shape}.")
        return balanced_weights(targets, given) if balanced else weights * given

    def _class_weights(self) -> list[float]:
        """Return each class's weight. scikit-learn's own function would look the label "7" up as the number 7."""
        wanted, labels = {} if self.class_weight is None else self.class_weight, self.classes_.tolist()
        # A fold may lack a class. But an unknown key beside a class without a weight is likelier a slip.
        if isinstance(wanted, Mapping) and (set(wanted) <= set(labels) or set(labels) <= set(wanted)):
            return [wanted.get(label, 1.0) for label in labels]
        raise InputError(
            f'Expected "balanced" or a dict of weights by label as {argument("class_weight")}; got '
            f"{brief(self.class_weight)} "
            f"for the labels {brief(labels)}."
        )


def _batch(pixels: np.ndarray, image_shape: Sequence[int] | None) -> np.ndarray:
    """Reshape X to (n, channels, *input_shape)."""
    hint = _checked_shape(image_shape)
    if pixels.ndim == 2:
        count = pixels.shape[1]
        side = math.isqrt(count)
        shape = hint or ((side, side) if side**2 == count else (1, count))
        if math.prod(shape) != count:
            raise InputError(
                f"Expected rows of {counted(math.prod(shape), 'pixel')}, for `image_shape={shape}`; got {count:,}."
            )
        pixels = pixels.reshape(len(pixels), *shape)
    if hint and hint[1:2] == (1,) and pixels.shape[1:] == (hint[0], *hint[2:]):
        pixels = pixels[:, :, None]
    stored = pixels.shape[1:]
    if len(stored) == 3 and stored[1] == 1 and stored[2] not in CHANNELS:
        return pixels
    if len(stored) == 2 or (stored[0] not in CHANNELS and stored[-1] not in CHANNELS):
        return pixels[:, None]
    last = channels_last(stored, hint, colour=False)
    if last is None:
        raise InputError(
            f"X has images of shape {stored}, so the channels could be the first axis or the last. "
            f"Put them last, and pass `image_shape` as the shape of one image then, such as {(*stored[1:], 3)}."
        )
    return np.moveaxis(pixels, -1, 1) if last else pixels


def _checked_shape(image_shape: Sequence[int] | None) -> tuple[int, ...] | None:
    if image_shape is None:
        return None
    if np.ndim(image_shape) != 1 or not 2 <= len(image_shape) <= 4:
        raise InputError(f"Expected `image_shape` like (8, 8), (32, 32, 3) or (8, 8, 8); got {brief(image_shape)}.")
    return tuple(whole_number("Each side of image_shape", side, 1, 2**31) for side in image_shape)


def _in_range(images: np.ndarray) -> np.ndarray:
    """Divide each image by its peak, in float64. Its scale is not encoded, and might not fit in float32."""
    peaks = np.abs(images).max(axis=tuple(range(1, images.ndim)), keepdims=True)
    return images / np.where(peaks > 0, peaks, np.float64(1))
