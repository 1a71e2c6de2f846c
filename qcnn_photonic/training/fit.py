"""`fit` and `fit_seeds`: what is checked before a run, and what an interruption leaves behind."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._support.threads import useful_threads
from ..data.identity import coarse_fingerprints, projections
from ..errors import InputError, InputTypeError, brief, counted
from ..model import QCNNClassifier
from . import devices
from .batches import LabelledImages, as_tensor
from .checkpoint import Checkpoint, digest
from .freezing import fitted_to, frozen, measures_once
from .gradients import trainable
from .history import History
from .loop import Loop
from .recipe import Recipe, classifier
from .scores import evaluating


def fit(
    model: QCNNClassifier,
    x: Any,
    y: Any,
    recipe: Recipe | None = None,
    *,
    validation: tuple[Any, Any] | None = None,
    keep_best: bool = False,
    weights: Any = None,
    freeze: str | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Callable[[int], object] | None = None,
    callback: Callable[[History], object] | None = None,
) -> History:
    """Train `model` in place, on its back end and its device.

    Every argument is checked before the first step. Frozen parameters stay as they are, and the model's own angles
    are the first restart. The images are added to `model.seen`. A new model dims what they have in common, if
    that takes more of their light than `model.common_light`.

    Args:
        model: The model to train.
        x: (N, C, *input_shape) images, as a tensor on any device or an array.
        y: (N,) classes from 0, of any integer dtype.
        recipe: The default is `Recipe.choose(model, N)`.
        validation: Other images and their classes, which are scored about 20 times in the run. Where steps cost
            settings the simulator scores them, so they cost none.
        keep_best: End with the weights that were most accurate on `validation`, whose images then count as seen.
            Where steps cost settings the last weights are kept, since the simulator cannot judge them for a chip.
        weights: (N,) factors on the images' losses, at any scale.
        freeze: "angles" or "readout" stay as they are in this run. With the angles frozen, a chip measures all the
            images once, the validation images too, and the readout is fitted to those counts.
        checkpoint: A file that is written every two seconds, and after each step that costs settings. The same call
            carries on from it, with this model or a new one that starts alike, and ends as it would have without
            the interruption.
        progress: Called before each step with the number of steps done, those of the race included.
        callback: Called with the history so far, about 20 times in the run. The model is up to date then.

    Returns:
        The loss at each step, and the validation scores.

    Examples:
        >>> x, y = torch.eye(16).view(16, 1, 4, 4) + 0.1, torch.arange(16) // 8
        >>> history = fit(QCNNClassifier((4, 4), 2), x, y, Recipe(seed=0, steps=100, batch=16, restarts=1))
        >>> history.final[-1] < history.final[0]
        True
    """
    x = as_tensor("images", x)
    if not isinstance(checkpoint, str | PathLike | None):
        raise InputTypeError(f"Expected the name of a file as `checkpoint`; got {brief(checkpoint)}.")
    path = None if checkpoint is None else Path(checkpoint)
    if keep_best and validation is None:
        raise InputError("`keep_best` judges by validation images. Pass `validation` too.")
    with frozen(classifier(model), freeze):
        recipes = [_recipe(model, x, recipe, 0)]
        return _fit([model], x, y, recipes, validation, weights, path, progress, callback, keep_best)[0]


def fit_seeds(
    models: Sequence[QCNNClassifier],
    x: Any,
    y: Any,
    recipes: Sequence[Recipe] | None = None,
    *,
    validation: tuple[Any, Any] | None = None,
    weights: Any = None,
    progress: Callable[[int], object] | None = None,
) -> list[History]:
    """Train several models on the same data, each as `fit` would.

    On a GPU, models and recipes that differ only in their seeds share one CUDA graph. Otherwise they take turns.

    Args:
        models: The models to train in place.
        x: As for `fit`.
        y: As for `fit`.
        recipes: One for each model. The default is `Recipe.choose` with the seeds 0, 1, 2 and so on.
        validation: As for `fit`.
        weights: As for `fit`.
        progress: Called before each step with the number of steps done, summed over the models.

    Returns:
        A history for each model.
    """
    x = as_tensor("images", x)
    if not isinstance(models, list | tuple) or not models or len(set(map(id, models))) != len(models):
        raise InputError(f"Expected a list of different models; got {brief(models)}.")
    if recipes is not None and not (isinstance(recipes, list | tuple) and len(recipes) == len(models)):
        raise InputError(f"Expected a list of {counted(len(models), 'recipe')}, one per model; got {brief(recipes)}.")
    chosen = [_recipe(model, x, recipes[seed] if recipes else None, seed) for seed, model in enumerate(models)]
    size = len(models) if _share_a_graph(models, chosen) else 1
    histories: list[History] = []

    def advance(steps: int) -> None:
        if progress:
            progress(sum(len(history.race) + len(history.final) for history in histories) + size * steps)

    for start in range(0, len(models), size):
        group = slice(start, start + size)
        histories += _fit(list(models[group]), x, y, chosen[group], validation, weights, None, advance, None)
    return histories


def _recipe(model: object, x: torch.Tensor, recipe: object, seed: int) -> Recipe:
    _check_model(classifier(model))
    if not isinstance(recipe, Recipe | None):
        raise InputTypeError(f"Expected a Recipe or None; got {brief(recipe)}. Use Recipe.choose.")
    return recipe or Recipe.choose(classifier(model), len(x) if x.dim() else 0, seed)


def _check_model(model: QCNNClassifier) -> None:
    """Refuse a model that would fail in its first step, before that step is paid for."""
    if not trainable(model):
        raise InputError("Expected a model with something to train; all its parameters are frozen.")
    like = next(model.parameters())
    if like.dtype not in (torch.float32, torch.float64):
        raise InputError(f"Expected a model in float32 or float64; got {like.dtype}. Use model.float().")
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise InputError("Expected finite weights; got NaN or infinity. Build the model again, or load a sound one.")
    outcomes = model.program.output_size
    expected = f"Expected a readout from {outcomes:,} probabilities to {counted(model.num_classes, 'logit')}"
    try:
        with torch.no_grad(), evaluating(model):
            shape = model.readout(like.new_full((2, outcomes), 1 / outcomes)).shape
    except RuntimeError as error:
        raise InputError(f"{expected}; it failed on them: {error}") from None
    if shape != (2, model.num_classes):
        raise InputError(f"{expected}; it gives {tuple(shape)} for a batch of 2.")


def _description(model: QCNNClassifier, recipe: Recipe) -> str:
    """Describe everything that decides a run, except the data and the first weights."""
    backend = model.backend
    return repr((model.export_config(), str(model.layers), list(trainable(model)), backend.identity(), recipe))


def _share_a_graph(models: Sequence[QCNNClassifier], recipes: list[Recipe]) -> bool:
    descriptions = {_description(model, replace(recipe, seed=0)) for model, recipe in zip(models, recipes, strict=True)}
    parameters = [parameter for model in models for parameter in model.parameters()]
    alike = len(descriptions) == 1 and len({(parameter.device, parameter.dtype) for parameter in parameters}) == 1
    # They share one table of images, so none may prepare them in a way of its own.
    alike = alike and len({(m.common_light, m.is_new) for m in models}) == 1 and not any(m.prepares for m in models)
    # Under vmap, all would get the first one's frozen parameters.
    return alike and all(p.requires_grad for p in parameters) and all(map(devices.runs_as_graph, models))


def _fit(
    models: list[QCNNClassifier],
    x: torch.Tensor,
    y: Any,
    recipes: list[Recipe],
    validation: tuple[Any, Any] | None,
    weights: Any,
    path: Path | None,
    progress: Callable[[int], object] | None,
    callback: Callable[[History], object] | None,
    keep_best: bool = False,
) -> list[History]:
    model, recipe = models[0], recipes[0]
    for role, function in (("progress", progress), ("callback", callback)):
        if function is not None and not callable(function):
            raise InputTypeError(f"Expected a function as `{role}`; got {brief(function)}.")
    with _conditions(model, recipe):
        images = LabelledImages(model, x, y, weights, noisy=not model.backend.costly)  # Noise would add settings.
        recipe.check(model, len(images))
        for other in models[1:]:
            other.dim_common_image(x)
        if model.dim_common_image(x):
            images = LabelledImages(model, x, y, weights, noisy=not model.backend.costly)
        held_out = None if validation is None else _validation(model, validation)
        prints = model.fingerprints(x)
        if model.backend.replays:  # What the back end has run before must not make this another purchase.
            model.backend.seek(0)
        name = _run_name(model, recipe, images, x, prints)
        checkpoint = None if path is None else Checkpoint(path, name, model.state_dict())
        pixels = [x, *([as_tensor("images", validation[0])] if validation else [])]
        if once := measures_once(model):
            _measure(model, pixels, [images, held_out])
        for each in models:
            each.fitted_to = fitted_to(model.backend) if once else None
        merits = _merits(images, held_out) if held_out and keep_best and not model.backend.costly else None
        if merits is not None:
            prints = np.concatenate([prints, model.fingerprints(pixels[1])])
        start = copy.deepcopy(model.state_dict())
        for each in models:
            each.seen = np.unique(prints) if each.seen is None else np.union1d(each.seen, prints)
        loop = Loop(name, models, recipes, images, held_out, checkpoint, progress, callback, merits)
        _train(loop, start)
    loop.histories[0].measured = None if held_out is None else held_out.measured
    return loop.histories


def _run_name(
    model: QCNNClassifier, recipe: Recipe, images: LabelledImages, x: torch.Tensor, prints: np.ndarray
) -> str:
    """A digest of the data and the options, by which a checkpoint or a journal knows the run again."""
    numbers = [images.labels, *([] if images.weights is None else [images.weights])]
    if model.backend.replays:
        # Rescaling changes one fingerprint in 10,000, so all the batches together get a single one.
        rows = torch.cat(list(islice(recipe.batches(len(images)), recipe.steps)))
        batches = projections(x.to("cpu", torch.float64).numpy())[rows.numpy()]
        prints, numbers = coarse_fingerprints(batches[None]), [each[rows] for each in numbers]
    return digest(numbers, f"{_description(model, recipe)} {model.backend.step} {prints.tobytes().hex()}")


def _train(loop: Loop, start: dict[str, torch.Tensor]) -> None:
    """Run the loop. After an interruption, put the model where the same call will resume: its checkpoint or `start`."""
    try:
        loop.train()
    except BaseException:
        if loop.checkpoint or loop.model.backend.replays or not loop.past_race:
            saved = loop.checkpoint.read() if loop.checkpoint else None
            loop.model.load_state_dict(saved.model if saved else start)
            loop.model.backend.seek(loop.first_step)
        raise


def _merits(images: LabelledImages, validation: LabelledImages) -> torch.Tensor:
    """Weigh each validation image as the training images of its class are weighed on average."""
    labels, wanted = images.labels.cpu(), validation.labels.cpu()
    weights = torch.ones(len(labels)) if images.weights is None else images.weights.flatten().cpu()
    means = torch.ones(int(max(labels.max(), wanted.max())) + 1, dtype=torch.float64)
    return means.scatter_reduce(0, labels, weights.double(), "mean", include_self=False)[wanted]


@torch.no_grad()
def _measure(model: QCNNClassifier, pixels: list[torch.Tensor], parts: list[LabelledImages | None]) -> None:
    """Give each part its probabilities from one run of the chip, which a later classification finds in the journal."""
    like = next(model.parameters())
    found = model.probabilities(torch.cat([each.to(like) for each in pixels]))
    for part, own in zip(filter(None, parts), found.split([len(each) for each in pixels]), strict=True):
        part.measured = own


def _validation(model: QCNNClassifier, validation: object) -> LabelledImages:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise InputTypeError(f"Expected `validation` as a pair of images and labels; got {type(validation).__name__}.")
    try:
        return LabelledImages(model, *validation)
    except InputError as error:
        raise type(error)(f"In the validation data: {error}") from None


@contextmanager
def _conditions(model: QCNNClassifier, recipe: Recipe) -> Iterator[None]:
    """Set torch's threads and modes for a run, and restore them after it."""
    device = devices.device_of(model)
    on_cores = device.type == "cpu" and not model.backend.costly
    work = devices.pass_bytes(model, min(recipe.batch, devices.images_at_once(model))) if on_cores else 0
    with useful_threads(work), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        try:
            yield
        except torch.OutOfMemoryError:
            raise InputError(f"{device} ran out of memory. Use fewer or smaller images, or the CPU.") from None
