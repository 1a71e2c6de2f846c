"""The classical models that stand beside a network, in the ablation, in `design` and in the benchmarks.

Each is tuned on a fifth of the training images, and then trained on all of them.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from .._support.seeding import seeded
from .._support.threads import useful_threads
from ..backends import resolve
from ..data import Dataset, hold_out
from ..lowerings import LOWERINGS, fitted_circuit
from ..lowerings.lowered import ROUNDING
from ..model import QCNNClassifier
from ..simulator import State
from ..training import Recipe, balanced_weights
from ..training.devices import device_of, images_at_once
from ..training.recipe import schedule
from ..workflows import Split
from .trials import Trial, rebuilt

MOST_FOR_KERNEL = 20_000
"""The kernel machine takes at most this many training images, since its time grows with their square."""

_MOST_FOR_TUNING = 5000
_MOST_TUNING_STEPS = 600
_IMAGES_AT_ONCE = 256

_MOST_NUMBERS = 5 * 10**7
"""Training images times their features. Past it, the regression takes a sample of the images."""

_MOST_AT_ONCE = 256


class Task(NamedTuple):
    """What a baseline is to learn, and which images it is to classify.

    Attributes:
        train: Labelled images.
        test: The images to classify. No baseline reads their labels.
        class_names: The classes, in the order in which the answers number them.
        recipe: The network's, whose seed, steps and batches the baselines take too.
        balanced: Whether each class weighs the same, in training and in tuning.
    """

    train: Dataset
    test: Dataset
    class_names: list[str]
    recipe: Recipe
    balanced: bool = False

    @classmethod
    def of(cls, trial: Trial, parts: Split) -> Self:
        recipe = trial.recipe(len(parts.train))
        return cls(parts.train, parts.test, trial.like.class_names, recipe, trial.class_weight is not None)

    def as_input_of(self, like: QCNNClassifier) -> "Task":
        """The task with what a new network of that kind would encode: amplitudes, or a `QPhase`'s scaled values."""
        model = rebuilt(like).cpu()
        model.dim_common_image(self.train.batch())
        task = self.mapped(lambda x: model.prepared(x).numpy())
        return _standardised(task) if model.program.phases else task

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        """The task with a function of each part's (N, channels, H, W) images in their place."""
        train, test = (replace(part, images=function(part.batch())) for part in (self.train, self.test))
        return self._replace(train=train, test=test)

    def weights(self, part: Dataset) -> np.ndarray:
        """A weight for each image of a part, with a mean of 1."""
        return balanced_weights(part.targets(self.class_names)) if self.balanced else np.ones(len(part))


class Answers(NamedTuple):
    """A trained model's class for each test image, the number of its parameters, and of its training images."""

    predicted: np.ndarray
    parameters: int
    trained_on: int

    def accuracy(self, task: Task, weighted: bool = False) -> float:
        """The share of the task's test images that are right."""
        right = self.predicted == task.test.targets(task.class_names)
        return float(np.average(right, weights=task.weights(task.test) if weighted else None))


def rivals(model: QCNNClassifier) -> dict[str, Callable[[Task], Answers]]:
    """The baselines for a network, by their names. Phases see an input's sign, so there the kernel has a constant."""
    sized = partial(mlp, parameters=sum(parameter.numel() for parameter in model.parameters()))
    for_phases = {"quadratic": partial(quadratic, constant=1), "fourier": partial(fourier, model.program.output_size)}
    usual: dict[str, Any] = {"linear": linear, "mlp": sized, "quadratic": quadratic, "cnn": cnn}
    return usual | for_phases if model.program.phases else usual


def linear(task: Task) -> Answers:
    """Logistic regression, with its penalty tuned."""
    return _tuned(regression, _standardised(task), [(0.001,), (0.01,), (0.1,), (1,), (10,)])


def quadratic(task: Task, constant: float = 0) -> Answers:
    """A support vector machine with the kernel (constant + x·y)², at a mean |x|² of 1. Its penalty is tuned."""
    from sklearn.svm import SVC

    fewer = task.train.sample(MOST_FOR_KERNEL)
    gamma = len(fewer) / (np.square(fewer.images, dtype=float).sum() or 1)
    machine = partial(SVC, kernel="poly", degree=2, gamma=gamma, coef0=constant, max_iter=10**6)
    return _tuned(lambda own, C: _fitted(machine(C=C), own), task._replace(train=fewer), [(1,), (10,), (100,), (1000,)])


def fourier(features: int, task: Task) -> Answers:
    """Logistic regression on that many random Fourier features, with their bandwidth and its penalty tuned."""
    from sklearn.kernel_approximation import RBFSampler

    def learner(own: Task, gamma: float, inverse_penalty: float) -> Answers:
        waves = RBFSampler(gamma=gamma / own.train.images[0].size, n_components=features, random_state=own.recipe.seed)
        own = own.mapped(lambda x: waves.fit_transform(x.reshape(len(x), -1))[:, None])  # The seed alone draws them.
        return regression(_standardised(own), inverse_penalty)

    return _tuned(learner, _standardised(task), list(product((0.01, 0.03, 0.1, 0.3, 1), (0.1, 10))))


def mlp(task: Task, parameters: int) -> Answers:
    """A network with one hidden layer and about that many parameters, with its learning rate and noise tuned."""
    inputs, classes = task.train.images[0].size, len(task.class_names)
    hidden = max(round((parameters - classes) / (inputs + 1 + classes)), 1)

    def build() -> nn.Module:
        # So narrow a layer cannot afford the units that a ReLU would leave dead.
        return nn.Sequential(nn.Flatten(), nn.Linear(inputs, hidden), nn.ELU(), nn.Linear(hidden, classes))

    return _tuned(partial(_network, build), _standardised(task), [(0.025, 0.5), (0.005, 0.5), (0.025, 0), (0.005, 0)])


def cnn(task: Task) -> Answers:
    """The small CNN, with its learning rate and noise tuned."""
    return _tuned(trained_cnn, _standardised(task), [(0.02, 0.5), (0.02, 0), (0.002, 0)])


def regression(task: Task, inverse_penalty: float) -> Answers:
    """Logistic regression with a given penalty, on the images as they are."""
    from sklearn.linear_model import LogisticRegression

    return _fitted(LogisticRegression(C=inverse_penalty, max_iter=1000), task)


def trained_cnn(task: Task, rate: float, noise: float = 0) -> Answers:
    """The small CNN with a given learning rate and noise, on the images as they are."""
    return _network(partial(small_cnn, task.train.size, len(task.class_names), task.train.channels), task, rate, noise)


def small_cnn(size: int | tuple[int, int], classes: int = 10, channels: int = 1) -> nn.Module:
    """Eight 3×3 filters, a ReLU, a 2×2 pool and a linear layer. A signal is pooled along its length only."""
    height, width = (size, size) if isinstance(size, int) else size
    window = min(height, 2), min(width, 2)
    return nn.Sequential(
        nn.Conv2d(channels, 8, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(window),
        nn.Flatten(),
        nn.Linear(8 * (height // window[0]) * (width // window[1]), classes),
    )


def _tuned(learner: Callable[..., Answers], task: Task, settings: Sequence[tuple[float, ...]]) -> Answers:
    """The answers with the setting that does best on validation images. A tie goes to the earlier setting."""
    train, validation, _ = hold_out(replace(task.train.sample(_MOST_FOR_TUNING), test=None), task.recipe.seed)
    recipe = replace(task.recipe, steps=min(task.recipe.steps, _MOST_TUNING_STEPS))
    trial = task._replace(train=train, test=validation, recipe=recipe)
    with useful_threads():
        best = max(settings, key=lambda setting: learner(trial, *setting).accuracy(trial, task.balanced))
        return learner(task, *best)


def _standardised(task: Task) -> Task:
    """The task less its mean training input, at a scale of about 1: all pixels alike, or a table's columns each."""
    mean = task.train.batch().mean(0)
    spread = (task.train.batch() - mean).std(0 if task.train.columns else None)
    return task.mapped(lambda x: (x - mean) / np.where(spread > 0, spread, 1))


def _fitted(estimator: Any, task: Task) -> Answers:
    """The answers of a linear model or a kernel machine of scikit-learn's."""
    train, test = (part.images.reshape(len(part), -1) for part in (task.train, task.test))
    with warnings.catch_warnings(action="ignore"):  # Validation judges a fit that did not converge, too.
        estimator.fit(train, task.train.targets(task.class_names), sample_weight=task.weights(task.train))
    weights = np.count_nonzero(estimator.dual_coef_) if hasattr(estimator, "dual_coef_") else estimator.coef_.size
    return Answers(estimator.predict(test), int(weights) + estimator.intercept_.size, len(train))


def _network(build: Callable[[], nn.Module], task: Task, rate: float, noise: float = 0) -> Answers:
    """Train with Adam at that peak rate, on the recipe's batches and schedule.

    `noise` is the standard deviation that is added to each training pixel. The photonic networks are trained with
    noise too, and without it a small classical one loses several points.
    """
    recipe = replace(task.recipe, batch=min(task.recipe.batch, len(task.train)))
    x, test = torch.from_numpy(task.train.batch()), torch.from_numpy(task.test.batch())
    y, weights = torch.from_numpy(task.train.targets(task.class_names)), torch.from_numpy(task.weights(task.train))
    with seeded(recipe.seed):
        model = build()
    generator = torch.Generator().manual_seed(recipe.seed)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    with torch.enable_grad():
        for step, rows in enumerate(islice(recipe.batches(len(x)), recipe.steps)):
            optimizer.param_groups[0]["lr"] = rate * schedule(step, recipe.steps)
            optimizer.zero_grad()
            images = x[rows]
            if noise:
                images += noise * torch.randn(images.shape, generator=generator)
            loss = nn.functional.cross_entropy(model(images), y[rows], reduction="none")
            (loss * weights[rows]).mean().backward()
            optimizer.step()
    with torch.no_grad():
        predicted = torch.cat([model(part).argmax(1) for part in test.split(_IMAGES_AT_ONCE)])
    return Answers(predicted.numpy(), sum(parameter.numel() for parameter in model.parameters()), len(x))


def host_only(model: QCNNClassifier, task: Task) -> Answers:
    """The answers of logistic regression on the `host_features` of a trained model."""
    first = task.train.subset([0])
    train = task.train.sample(max(_MOST_NUMBERS // host_features(model, first, first)[0].size, 100))
    parts = zip((train, task.test), host_features(model, train, task.test), strict=True)
    train, test = (replace(part, images=features[:, None]) for part, features in parts)
    return linear(task._replace(train=train, test=test))


def host_features(model: QCNNClassifier, train: Dataset, test: Dataset) -> list[np.ndarray]:
    """(images, features) for each part: the weights, and the amplitudes that are loaded, times the weights' roots.

    A state's overall phase means nothing to the photons, but a regression would be lost if it were left to chance.
    So each state is turned towards the main direction of the training images' states in its place.
    """
    images = torch.from_numpy(np.concatenate([train.batch(), test.batch()]))
    piece = min(images_at_once(model), _MOST_AT_ONCE)
    with torch.no_grad():
        found = [_loaded(model, model.final_state(x.to(device_of(model)))) for x in images.split(piece)]
    weights, *registers = (torch.cat(pieces).cpu() for pieces in zip(*found, strict=True))
    features = [weights]
    for states in registers:
        if model.program.rank is not None:  # Without a QLoad the state is the image, whose sign is the data's.
            known = states[: len(train)]
            main = torch.linalg.eigh(torch.einsum("nsi,nsj->sij", known, known.conj())).eigenvectors[..., -1]
            overlap = (states.conj() * main).sum(2, keepdim=True)
            states = states * torch.where(overlap == 0, 1, overlap.sgn())
        states = states * weights.sqrt()[..., None]
        features.append(torch.view_as_real(states) if states.is_complex() else states)
    return np.split(torch.cat([each.flatten(1).float() for each in features], 1).numpy(), [len(train)])


def _loaded(model: QCNNClassifier, state: State) -> list[Tensor]:
    """The (images, states) weights of what the host loads, and each register's (images, states, modes) amplitudes."""
    config, rows = resolve(model), len(state.images)
    lowering = LOWERINGS[config.lowering]
    if lowering.front_on_host:
        lowered = lowering.lower(state, fitted_circuit(model.program, config.hardware, config.lowering), ROUNDING)
        found = [lowered.coefficients]  # Where all images share the settings, only the weights tell them apart.
        if (owners := lowered.owners) is not None:
            places = owners, torch.arange(len(owners), device=owners.device) - torch.searchsorted(owners, owners)
            most = lowering.settings(model.program) // model.program.tiles
            found = [
                each.new_zeros(rows, most, *each.shape[1:]).index_put(places, each) for each in (*found, *lowered.loads)
            ]
    elif state.factors is not None:
        found = [state.factors.singular.square(), state.factors.rows, state.factors.columns]
    else:
        found = [state.images.new_ones(rows, 1), state.images.reshape(rows, 1, -1)]
    if state.shares is not None:
        found[0] = found[0] * state.shares.reshape(rows, 1).to(found[0])
    return [each.reshape(state.batch, -1, *each.shape[2:]) for each in found]
