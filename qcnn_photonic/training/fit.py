"""`fit` and `fit_seeds`: what is checked and prepared before a run, and what a classifier remembers of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._support.display import progress_bar
from .._support.threads import useful_threads
from ..backends.requests import admitting, evaluating
from ..data.identity import coarse_fingerprints, projections
from ..errors import InputError, InputTypeError, argument, brief, counted
from ..model import QCNNClassifier
from . import devices
from .batches import Examples
from .checkpoint import Checkpoint, digest
from .freezing import fitted_to, frozen
from .history import History
from .loop import Loop
from .parts import backends, check_sees_input, is_unmodified, trainable
from .recipe import Recipe
from .scores import as_tensor, temperature
from .targets import Classes


def fit(
    model: nn.Module,
    x: Any,
    y: Any,
    recipe: Recipe | None = None,
    *,
    validation: tuple[Any, Any] | None = None,
    keep_best: bool = False,
    weights: Any = None,
    freeze: str | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Callable[[int], object] | bool | None = None,
    callback: Callable[[History], object] | None = None,
) -> History:
    """Train `model` in place, on its back end and its device.

    Every argument is checked before the first step. Frozen parameters stay as they are, and the model's own angles
    are the first restart. A `QCNNClassifier` adds the images to its `seen`, and fits its `temperature` to `validation`.
    A new one dims what the images have in common, if that takes more of their light than its `common_light`.

    Args:
        model: A `QCNNClassifier`, or any torch module that holds photonic layers.
        x: N inputs, as a tensor on any device or an array. A classifier's are (N, C, *input_shape) images.
        y: (N,) classes from 0, of any integer dtype. Floats, (N,) or (N, outputs), are fitted by squared error.
        recipe: The default is `Recipe.choose(model, N)`.
        validation: Other inputs and their targets, which are scored about 20 times in the run. Where steps cost
            settings the simulator scores them, so they cost none.
        keep_best: End with the weights that were most accurate on `validation`, whose images then count as seen.
            Where steps cost settings the last weights are kept, since the simulator cannot judge them for a chip.
        weights: (N,) factors on the images' losses, at any scale.
        freeze: "angles" or "readout" stay as they are in this run. With the angles frozen, a chip measures all of a
            classifier's images once, the validation images too, and its readout is fitted to those counts.
        checkpoint: A file that is written every two seconds, and after each step that costs settings. The same call
            carries on from it, with this model or a new one that starts alike, and ends as it would have without
            the interruption.
        progress: True shows a bar. A function is called before each step with the steps done, the race's included.
        callback: Called with the history so far, about 20 times in the run. The model is up to date then.

    Returns:
        The loss at each step, and the validation scores.

    Examples:
        >>> x, y = torch.eye(16).view(16, 1, 4, 4) + 0.1, torch.arange(16) // 8
        >>> history = fit(QCNNClassifier((4, 4), 2), x, y, Recipe(seed=0, steps=100, batch=16, restarts=1))
        >>> history.final[-1] < history.final[0]
        True
    """
    if not isinstance(checkpoint, str | PathLike | None):
        raise InputTypeError(f"Expected the name of a file as `checkpoint`; got {brief(checkpoint)}.")
    if keep_best and validation is None:
        raise InputError(f"`keep_best` judges by validation data. Pass {argument('validation')} too.")
    for role, function in (("progress", None if isinstance(progress, bool) else progress), ("callback", callback)):
        if function is not None and not callable(function):
            raise InputTypeError(f"Expected a function as `{role}`; got {brief(function)}.")
    x = as_tensor("inputs", x)
    with frozen(model, freeze):
        recipe = _checked_recipe(model, x, recipe, 0)
        with _conditions(model, recipe), admitting(model):
            examples = Examples(model, x, y, weights, recipe.noise)
            recipe.check(model, len(examples))
            held_out = None if validation is None else _validation(model, validation, examples)
            for backend in backends(model):
                if backend.replays:  # What the back end has run before must not make this another purchase.
                    backend.seek(0)
            name = _run_name(model, recipe, examples)
            saves = None if checkpoint is None else Checkpoint(Path(checkpoint), name, model.state_dict())
            judge = held_out if keep_best and not examples.regime.paid else None
            if isinstance(model, QCNNClassifier):
                if examples.regime.on_counts:
                    _measure(model, [examples, *filter(None, [held_out])])
                model.fitted_to = fitted_to(model.backend) if examples.regime.on_counts else None
                prints = [model.fingerprints(part.x) for part in filter(None, [examples, judge])]
                model.seen = np.unique(np.concatenate(prints if model.seen is None else [model.seen, *prints]))
            importance = None if judge is None else _importance(examples, judge)
            steps = recipe.race_steps + recipe.steps
            with progress_bar("Training", steps, disable=progress is not True) as advance:
                each_step = progress if callable(progress) else advance
                history = Loop(name, model, recipe, examples, held_out, importance, saves, each_step, callback).train()
                advance(steps)
            if held_out is not None and isinstance(held_out.targets, Classes):
                rows = held_out.sample(len(held_out))
                history.temperature = temperature(held_out.outputs(model, rows), held_out.targets.labels[rows])
    if isinstance(model, QCNNClassifier):
        model.temperature, model.regression = history.temperature, not isinstance(examples.targets, Classes)
    history.measured = None if held_out is None else held_out.measured
    return history


def fit_seeds(
    models: Sequence[nn.Module],
    x: Any,
    y: Any,
    recipes: Sequence[Recipe] | None = None,
    *,
    validation: tuple[Any, Any] | None = None,
    weights: Any = None,
    progress: Callable[[int], object] | None = None,
) -> list[History]:
    """`fit` several models to the same data, one after another.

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
    x = as_tensor("inputs", x)
    if not isinstance(models, list | tuple) or not models or len(set(map(id, models))) != len(models):
        raise InputError(f"Expected a list of different models; got {brief(models)}.")
    if recipes is not None and not (isinstance(recipes, list | tuple) and len(recipes) == len(models)):
        raise InputError(f"Expected a list of {counted(len(models), 'recipe')}, one per model; got {brief(recipes)}.")
    chosen = [_checked_recipe(model, x, recipes[seed] if recipes else None, seed) for seed, model in enumerate(models)]
    histories: list[History] = []

    def advance(steps: int) -> None:
        if progress:
            progress(sum(len(history.race) + len(history.final) for history in histories) + steps)

    for model, recipe in zip(models, chosen, strict=True):
        histories.append(fit(model, x, y, recipe, validation=validation, weights=weights, progress=advance))
    return histories


def _checked_recipe(model: nn.Module, x: Tensor, recipe: object, seed: int) -> Recipe:
    """Return the recipe, or choose one, unless the model's parameters cannot be trained."""
    if not isinstance(recipe, Recipe | None):
        raise InputTypeError(f"Expected a Recipe or None; got {brief(recipe)}. Use Recipe.choose.")
    recipe = recipe or Recipe.choose(model, len(x) if x.dim() else 0, seed)
    parameters = devices.parameters(model)
    if not any(parameter.requires_grad for parameter in parameters):
        raise InputError("Expected a model with something to train; all its parameters are frozen.")
    kinds = {(parameter.dtype, parameter.device) for parameter in parameters if parameter.requires_grad}
    if len(kinds) > 1 or not {dtype for dtype, _ in kinds} <= {torch.float32, torch.float64}:
        got = ", ".join(sorted(f"{dtype} on {device}" for dtype, device in kinds))
        raise InputError(f"Expected a model in float32 or float64, on one device; got {got}. Use model.to.")
    if not all(parameter.isfinite().all() for parameter in parameters):
        raise InputError("Expected finite weights; got NaN or infinity. Build the model again, or load a sound one.")
    check_sees_input(model)
    return recipe


def _run_name(model: nn.Module, recipe: Recipe, examples: Examples) -> str:
    """A digest of the data and the options, by which a checkpoint or a journal knows the run again.

    Journals hold these names, so a classifier's must stay as it is. For that, the usual `noise` is left out.
    """
    numbers = [examples.targets.labels, *([] if examples.weights is None else [examples.weights])]
    if (bare := examples.bare) is None:
        fixed = [parameter for parameter in model.parameters() if not parameter.requires_grad]
        runs = [(backend.identity(), backend.step) for backend in backends(model)]
        return digest([examples.x, *numbers, *fixed], repr((model, list(trainable(model)), runs, recipe)))
    if bare.backend.replays:
        # Rescaling changes one fingerprint in 10,000, so all the batches together get a single one.
        rows = torch.cat(list(islice(recipe.batches(len(examples)), recipe.steps)))
        batches = projections(examples.x.to("cpu", torch.float64).numpy())[rows.numpy()]
        prints, numbers = coarse_fingerprints(batches[None]), [each[rows] for each in numbers]
    else:
        prints = bare.fingerprints(examples.x)
    options = repr((bare.export_config(), str(bare.layers), list(trainable(bare)), bare.backend.identity(), recipe))
    return digest(numbers, f"{options.replace(', noise=1.0)', ')')} {bare.backend.step} {prints.tobytes().hex()}")


def _importance(examples: Examples, validation: Examples) -> Tensor:
    """Weigh each validation example as the training examples of its class are weighed on average."""
    if examples.weights is None or not isinstance(examples.targets, Classes):
        return torch.ones(len(validation), dtype=torch.float64)
    labels, wanted = examples.targets.labels.cpu(), validation.targets.labels.cpu()
    means = torch.ones(int(max(labels.max(), wanted.max())) + 1, dtype=torch.float64)
    return means.scatter_reduce(0, labels, examples.weights.flatten().to(means), "mean", include_self=False)[wanted]


@torch.no_grad()
def _measure(model: QCNNClassifier, parts: list[Examples]) -> None:
    """Give each part its probabilities from one run of the chip, which a later classification finds in the journal."""
    like = next(model.parameters())
    found = model.probabilities(torch.cat([part.x.to(like) for part in parts]))
    for part, own in zip(parts, found.split([len(part) for part in parts]), strict=True):
        part.measured = own


def _validation(model: nn.Module, validation: object, training: Examples) -> Examples:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise InputTypeError(
            f"Expected {argument('validation')} as a pair of inputs and labels; got {type(validation).__name__}."
        )
    try:
        held_out = Examples(model, *validation)
    except InputError as error:
        raise type(error)(f"In the validation data: {error}") from None
    if type(held_out.targets) is not type(training.targets):
        raise InputError("Expected training and validation targets of one kind: floats in both or in neither.")
    return held_out


@contextmanager
def _conditions(model: nn.Module, recipe: Recipe) -> Iterator[None]:
    """Set torch's threads and modes for a run. Restore them after it, and the state of its random numbers too."""
    device, generator = devices.device_of(model), devices.generator_of(model)
    work = devices.pass_bytes(model, min(recipe.batch, devices.images_at_once(model))) if device.type == "cpu" else 0
    modes = {module: module.training or not model.training for module in model.modules()}
    state = None if is_unmodified(model) else generator.get_state()
    with useful_threads(work), torch.enable_grad(), torch.autocast(device.type, enabled=False), evaluating(model):
        for module, training in modes.items():
            module.training = training
        for module in modes:  # A frozen part keeps its running statistics, and drops nothing out.
            if {parameter.requires_grad for parameter in module.parameters()} == {False}:
                module.eval()
        try:
            yield
        except torch.OutOfMemoryError:
            raise InputError(f"{device} ran out of memory. Use a smaller batch, fewer inputs, or the CPU.") from None
        finally:
            if state is not None:
                generator.set_state(state)
