"""The training loop: restarts race together, and the one with the lowest training loss finishes."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from ..backends.chip import ChipBackend
from ..errors import InputError
from ..model import QCNNClassifier
from .checkpoint import Checkpoint
from .recipe import LABEL_SMOOTHING, Recipe, schedule

Parameters = dict[str, Tensor]
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.99,
    "eps": 1e-8,
    "weight_decay": 0,
    "fused": True,
    "amsgrad": False,
    "maximize": False,
}


@dataclass
class History:
    """The loss on each step's batch."""

    race: list[list[float]] = field(default_factory=list)
    """For each step of the race, that of every restart."""
    final: list[float] = field(default_factory=list)
    resumed_at: int = 0


def fit(
    model: QCNNClassifier,
    x: Tensor,
    y: Tensor,
    recipe: Recipe | None = None,
    *,
    checkpoint: Path | None = None,
    progress: Callable[[int], None] = lambda steps_done: None,
) -> History:
    """Train `model` in place on (N, 1, H, W) images and (N,) class indices, on its back end.

    Frozen parameters stay as they are. The model's own angles are the first restart. A run that is started
    again with the same `checkpoint` carries on, and ends as it would have without the interruption.
    """
    if len(x) != len(y) or len(x) < (recipe.batch if recipe else 1):
        raise InputError(f"Expected a label for each image, and one batch or more; got {len(x)} and {len(y)} labels.")
    recipe = recipe or Recipe.choose(model, len(x))
    digest = hashlib.sha256(repr((model.export_config(), model.backend, recipe)).encode())
    for tensor in (x, y, *model.state_dict().values()) if checkpoint else ():
        digest.update(tensor.cpu().contiguous().numpy().data)
    run = _Run(model, x, y, recipe, Checkpoint(checkpoint, digest.hexdigest()), progress)
    own: Parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
    if recipe.race_steps and not run.history.final:
        _race(run, own)
    run.descend(own, lambda x, y: _loss(model(x), y), run.history.final, recipe.race_steps, recipe.steps)
    return run.history


def _loss(logits: Tensor, y: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits, y, label_smoothing=LABEL_SMOOTHING)


def _race(run: "_Run", own: Parameters) -> None:
    generator = torch.Generator().manual_seed(run.recipe.seed + 1)
    rivals = {name: torch.stack([p.detach()] * run.recipe.restarts) for name, p in own.items()}
    for name, stack in rivals.items():
        if name.endswith(".px"):  # Half of the restarts keep the model's conv angles, which start well placed.
            drawn = stack[1:] if "QDense" in name else stack[(len(stack) + 1) // 2 :]
            drawn.copy_(2 * math.pi * torch.rand(drawn.shape, generator=generator))
        stack.requires_grad_()

    def losses(x: Tensor, y: Tensor) -> Tensor:
        return torch.vmap(lambda one: _loss(torch.func.functional_call(run.model, one, x), y))(rivals)

    run.descend(rivals, losses, run.history.race, 0, run.recipe.race_steps)
    with torch.no_grad():
        batches = run.recipe.batches(len(run.x))
        sample = (next(batches) for _ in range(min(len(run.x) // run.recipe.batch, 32)))
        winner = torch.stack([losses(run.x[rows], run.y[rows]) for rows in sample]).sum(0).argmin()
        for name, parameter in own.items():
            parameter.copy_(rivals[name][winner])


@dataclass
class _Run:
    model: QCNNClassifier
    x: Tensor
    y: Tensor
    recipe: Recipe
    checkpoint: Checkpoint
    progress: Callable[[int], None]

    def __post_init__(self) -> None:
        self.on_chip = isinstance(self.model.backend, ChipBackend)
        self.start = getattr(self.model.backend, "step", 0)
        with torch.no_grad():  # All at once, so that a blank image is reported by its index before any work.
            self.x = self.model.final_state(self.x).images[:, None]
        self.saved = self.checkpoint.read()
        race, final = (self.saved.pop(name, torch.zeros(0)).tolist() for name in ("race", "final"))
        self.history = History(race, final, len(race) + len(final))

    def descend(
        self,
        parameters: Parameters,
        loss_of: Callable[[Tensor, Tensor], Tensor],
        losses: list,
        first: int,
        steps: int,
    ) -> None:
        """Adam, until `losses` has `steps` entries. `first` is the number of steps in earlier phases."""
        # The functional form: torch's optimizer classes import the compiler, which takes longer than a small run.
        state = {name: parameter.detach() for name, parameter in parameters.items()}
        for name, parameter in parameters.items():
            state |= {f"{name}/{moment}": torch.zeros_like(parameter) for moment in ("mean", "square")}
            state[f"{name}/steps"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
        while self.saved:
            name, tensor = self.saved.popitem()
            state[name].copy_(tensor)
        rates = [self.recipe.rate(self.model, name) for name in parameters]
        batches = self.recipe.batches(len(self.x), first + len(losses))
        for step, rows in zip(range(len(losses), steps), batches, strict=False):
            self.progress(first + step)
            self.model.backend.seek(self.start + first + step)
            # On a chip, noise would raise each image's rank, and with it the cost.
            x = self.x[rows] if self.on_chip else self.recipe.noisy(self.x[rows], first + step)
            loss = loss_of(x, self.y[rows])
            gradients = torch.autograd.grad(loss.sum(), list(parameters.values()))
            for name, gradient, rate in zip(parameters, gradients, rates, strict=True):
                value, mean, square, count = ([state[name + part]] for part in ("", "/mean", "/square", "/steps"))
                lr = rate * schedule(step, steps)
                adam(value, [gradient.contiguous()], mean, square, [], count, lr=lr, **_ADAM)
            losses.append(loss.tolist())
            if self.checkpoint.due():
                curves = {name: getattr(self.history, name) for name in ("race", "final")}
                self.checkpoint.write(
                    state | {name: torch.tensor(c, dtype=torch.float64) for name, c in curves.items()}
                )
