"""scikit-learn's classifier and regressor, over the package's training code."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ._support.seeding import seeded
from .backends import Simulator
from .backends.config import HardwareSource
from .data.axes import CHANNELS, are_pixels, channels_last, checked_sides
from .errors import HardwareError, InputError, InputTypeError, argument, brief, counted
from .model import QCNNClassifier
from .network.stages import QDense, QPhase, Stage, parse_stages
from .presets import PHASE_STAGES, table_stages
from .training import Recipe, balanced_weights, fit, logits, pick_device
from .workflows import chip_backend, choose_chip, estimate, misfit, training_backend

_NUMBERS: dict[str, Any] = {"allow_nd": True, "dtype": [np.float64, np.float32]}


@dataclass(eq=False, repr=False)
class _Estimator(BaseEstimator):
    """What the classifier and the regressor share. `QCNNEstimator` describes the parameters."""

    stages: Sequence[Stage] | str | None = None
    _: KW_ONLY
    image_shape: Sequence[int] | None = None
    steps: int | None = None
    restarts: int | None = None
    hardware: HardwareSource | None = None
    indistinguishability: float = 1.0
    device: str = "cpu"
    random_state: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, outputs: int) -> None:
        """Train `model_`, on classes if `y` has integers and else on values."""
        stages: Any = parse_stages(self.stages) if isinstance(self.stages, str) else self.stages
        names = list(getattr(self, "feature_names_in_", [""] * X.shape[1]))
        for_images = self.image_shape is not None or (stages and not isinstance(stages[0], QPhase))
        if table := X.ndim == 2 and not (for_images or are_pixels(names)):
            X, y, weights = _distinct(X, y, weights)
        x = X[:, None, None] if table else _batch(X, self.image_shape)
        if stages is None and x.shape[2:-1] == (1,):
            stages = table_stages(X.shape[1]) if table else [QDense()]
        seed = int(check_random_state(self.random_state).randint(2**31))
        with seeded(seed):
            model = QCNNClassifier(x.shape[2:], outputs, stages, channels=x.shape[1])
        # A column or a target may vary by far less than its size, which float32 would round away.
        model.to(pick_device(self.device), torch.float64 if table or y.ndim == 2 else torch.float32)
        self._aim(model, seed)
        fit(model, x, y, Recipe.choose(model, len(x), seed, steps=self.steps, restarts=self.restarts), weights=weights)
        # In float64, an input's answer does not depend on the batch that it comes in.
        self.model_ = model.to("cpu", torch.float64)
        model.columns = names if table else None
        if self.hardware is not None:
            model.backend = chip_backend(model, None, seed=seed)

    def _aim(self, model: QCNNClassifier, seed: int) -> None:
        """Give a new model the back end to train on."""
        model.backend = Simulator(self.indistinguishability)
        if self.hardware is not None:
            if self.indistinguishability != 1:
                own, chip = argument("indistinguishability"), argument("hardware")
                raise InputError(f"A chip has its own {own}. Leave that out, or {chip}.")
            if reason := misfit(model, self.hardware):
                raise HardwareError(f"{reason} {argument('stages', PHASE_STAGES)} take any input.")
            model.trained_for = choose_chip(model, self.hardware)
            model.backend = training_backend(model, seed=seed)

    def _asked(self, X: Any) -> tuple[QCNNClassifier, np.ndarray]:
        """The model to ask, and X as its batch. A data frame may have its columns in any order."""
        check_is_fitted(self, "model_")
        if (names := list(getattr(self, "feature_names_in_", ()))) and set(getattr(X, "columns", ())) == set(names):
            X = X[names]
        X, model = validate_data(self, X, reset=False, **_NUMBERS), self.model_
        if self.hardware is not None or self.device != "cpu":  # A copy of a virtual chip repeats its draws.
            model = copy.deepcopy(model).to(pick_device(self.device))
        return model, X[:, None, None] if model.columns else _batch(X, self.image_shape)


@dataclass(eq=False, repr=False, kw_only=True)
class QCNNEstimator(ClassifierMixin, _Estimator):
    """A photonic network as a scikit-learn classifier, trained as `qcnn-photonic train` would.

    The shape of X says what it holds. An axis of 1 or 3, first or last, is the channels.

    | X | Holds |
    |---|---|
    | (n, columns) | A table, in any units. It is written as phases |
    | (n, pixels) | Flat images: with `image_shape`, with stages for images, or as unnamed squares from 4×4 |
    | (n, H, W), (n, 1, H, W) or (n, H, W, 1) | Grey images |
    | (n, 3, H, W) or (n, H, W, 3) | Colour images |
    | (n, C, 1, L), or (n, C, L) with `image_shape=(C, 1, L)` | Signals with any number of channels |
    | (n, D, H, W), or that with a channel axis | Volumes |

    Args:
        stages: A list of stages, or its text. The default is the model's for images, `QDense()` for a line of
            pixels, and for a table `QPhase(12, passes=2), QDense(bunching=False)`, with 3 passes up to 12 columns.
        image_shape: The shape of one flat row, such as (6, 10), (32, 32, 3) or (8, 8, 8).
        steps: Training steps. The default grows with the data.
        restarts: Random starting points, each trained briefly. The best one goes on.
        hardware: A chip's name, a TOML file or a `Hardware`, to train and predict through that virtual chip.
            Each prediction then has the chip's errors, and the shot noise of 100,000 samples.
        indistinguishability: Of the photons, from 0 to 1, where there is no `hardware`.
        device: Where to fit and predict: "cpu", "cuda" or "cuda:N".
        random_state: Seeds the first angles, the order of the batches and a chip's errors.
        class_weight: A factor on the loss for each label, or "balanced" to weigh all classes alike.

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

    class_weight: Mapping[Any, float] | str | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train a new model.

        Args:
            X: n inputs, in one of the shapes above. Only phases can encode a blank one.
            y: (n,) labels, as text or whole numbers.
            sample_weight: (n,) factors on the inputs' losses. They multiply those of `class_weight`, and
                "balanced" gives each class the same total of them.
        """
        inputs, labels = validate_data(self, X, y, **_NUMBERS)
        # scikit-learn's check knows neither bytes nor whole numbers that are stored as objects.
        whole = labels.dtype == object and all(isinstance(label, Integral) for label in labels)
        if not whole and labels.dtype.kind != "S":
            check_classification_targets(labels)
        self.classes_, targets = np.unique(labels, return_inverse=True)
        weights = _weights("sample_weight", sample_weight, len(targets))
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            weights = balanced_weights(targets, weights)
        elif self.class_weight is not None:
            weights = weights * _weights("class_weight", self._class_weights(), len(self.classes_))[targets]
        self._fit(inputs, targets, weights, len(self.classes_))
        self.model_.class_names = [str(label) for label in self.classes_]
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Give each input's probability of each class, as an (n, classes) array.

        Args:
            X: n inputs, in the shape that `fit` was given.
        """
        return (logits(*self._asked(X)) / self.model_.temperature).softmax(1).numpy()

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Give each input's likeliest label, as an (n,) array.

        Args:
            X: n inputs, in the shape that `fit` was given.
        """
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def _class_weights(self) -> list[float]:
        """Return each class's weight. scikit-learn's own function would look the label "7" up as the number 7."""
        wanted, labels = self.class_weight, self.classes_.tolist()
        # A fold may lack a class. But an unknown key beside a class without a weight is likelier a slip.
        if isinstance(wanted, Mapping) and (set(wanted) <= set(labels) or set(labels) <= set(wanted)):
            return [wanted.get(label, 1.0) for label in labels]
        raise InputError(
            f'Expected "balanced" or a dict of weights by label as `class_weight`; got {brief(wanted)} '
            f"for the labels {brief(labels)}."
        )


class QCNNRegressor(RegressorMixin, _Estimator):
    """A photonic network as a scikit-learn regressor, for one target or several.

    Args:
        stages: As for `QCNNEstimator`, whose inputs it takes too.
        image_shape: The shape of one flat row, if it is an image.
        steps: Training steps. The default grows with the data.
        restarts: Random starting points, each trained briefly. The best one goes on.
        hardware: A chip to train and predict through, as for `QCNNEstimator`.
        indistinguishability: Of the photons, from 0 to 1, where there is no `hardware`.
        device: Where to fit and predict: "cpu", "cuda" or "cuda:N".
        random_state: Seeds the first angles, the order of the batches and a chip's errors.

    Attributes:
        model_ (QCNNClassifier): The fitted torch module, in float64 and on the CPU. Its outputs are the targets.

    Examples:
        >>> x = np.random.default_rng(0).uniform(-2, 2, (500, 2))
        >>> y = x[:, 0] * x[:, 1]
        >>> QCNNRegressor(random_state=0).fit(x[:400], y[:400]).score(x[400:], y[400:]) > 0.9
        True
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train a new model by squared error, in which each target counts alike whatever its units.

        Args:
            X: n inputs, as for `QCNNEstimator`.
            y: (n,) or (n, targets) numbers.
            sample_weight: (n,) factors on the inputs' losses.
        """
        inputs, targets = validate_data(self, X, y, multi_output=True, y_numeric=True, **_NUMBERS)
        self._target_shape, values = targets.shape[1:], targets.reshape(len(targets), -1).astype(float)
        self._fit(inputs, values, _weights("sample_weight", sample_weight, len(values)), values.shape[1])
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Give each input's targets, as an (n,) or (n, targets) array like the `y` of `fit`.

        Args:
            X: n inputs, in the shape that `fit` was given.
            return_std: Also give the standard errors that the chip adds. They leave out the model's own error.
        """
        if not return_std:
            return logits(*self._asked(X)).numpy().reshape(-1, *self._target_shape)
        found = estimate(*self._asked(X))
        return tuple(each.cpu().numpy().reshape(-1, *self._target_shape) for each in (found.logits, found.logit_errors))


def _weights(name: str, given: ArrayLike | None, count: int) -> np.ndarray:
    try:
        weights = np.asarray(1.0 if given is None else given, float)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"Expected numbers in `{name}`: {error}.") from None
    if weights.shape not in ((), (count,)) or (weights < 0).any() or not weights.any():
        raise InputError(f"Expected {count:,} weights as `{name}`, none negative and not all zero; got {brief(given)}.")
    return weights * np.ones(count)


def _distinct(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort a table's rows and merge equal ones, so that their order plays no part and a weight is a repetition."""
    rows, first, same = np.unique(np.column_stack([X, y]), axis=0, return_index=True, return_inverse=True)
    totals = np.bincount(same, weights, len(rows))
    return X[first[totals != 0]], y[first[totals != 0]], totals[totals != 0]


def _batch(pixels: np.ndarray, image_shape: Sequence[int] | None) -> np.ndarray:
    """Reshape X to (n, channels, *input_shape)."""
    hint = None if image_shape is None else checked_sides("image_shape", image_shape)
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
