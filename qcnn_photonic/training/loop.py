"""The training loop: restarts race, and the one with the lowest training loss finishes."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..backends import Backend, Simulator
from ..errors import InputError
from ..model import QCNNClassifier
from ..model.optics import evaluating, running_on
from . import devices, graphs
from .batches import LabelledImages
from .checkpoint import Checkpoint, Snapshot
from .gradients import named_views, weights_of
from .history import History, Validation
from .recipe import Recipe, schedule
from .step import Adam, Stepper, cross_entropy
from .temperature import temperature

REPORTS = 20
"""How often in a run the validation images are scored and the callback is called."""

_JUDGED_IMAGES = 4096
_UNREAD_STEPS = 1000


@dataclass
class Loop:
    """Trains `models` in place, each by its recipe. Several must run as a graph, and differ only in their seeds.

    `name` is a digest of the data and the options, which is the same on any machine. With `merits`, which weigh
    the validation images, the one model ends in the state that scored best on them. `best` holds that state
    dict, with its score and the index of its report.
    """

    name: str
    models: list[QCNNClassifier]
    recipes: list[Recipe]
    images: LabelledImages
    validation: LabelledImages | None
    checkpoint: Checkpoint | None
    progress: Callable[[int], object] | None
    callback: Callable[[History], object] | None
    merits: Tensor | None = None
    histories: list[History] = field(init=False)
    past_race: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        self.model, self.recipe = self.models[0], self.recipes[0]
        self.device = devices.device_of(self.model)
        self.first_step = self.model.backend.step
        self._saved = self.checkpoint.read() if self.checkpoint else None
        self.histories = [self._saved.history] if self._saved else [History() for _ in self.models]
        self.best = dict(self._saved.best) if self._saved else {}

    def train(self) -> None:
        if self._saved:
            self.model.load_state_dict(self._saved.model)
        if self.recipe.race_steps and not self.histories[0].final:
            with running_on(self.model, _exact(self.model.backend)):
                self._race()
        self.past_race = True
        stepper = self._stepper(torch.stack([weights_of(model) for model in self.models]))
        try:
            self._descend(stepper, racing=False)
        finally:
            stepper.copy_to(self.models)
        if self.best:
            state = dict(self.best)
            self.histories[0].kept, _ = int(state.pop("report")), state.pop("score")
            self.model.load_state_dict(state)
        for model, history in zip(self.models, self.histories, strict=True):
            if self.validation is not None:
                history.temperature = temperature(_score(model, self.validation)[1], self.validation.labels)
            model.temperature = history.temperature
        self.model.backend.seek(self.first_step + self.recipe.race_steps + self.recipe.steps)

    def _race(self) -> None:
        rivals = [_restarts(model, recipe) for model, recipe in zip(self.models, self.recipes, strict=True)]
        stepper = self._stepper(torch.cat(rivals))
        self._descend(stepper, racing=True)
        losses = stepper.losses(self.images.sample(_JUDGED_IMAGES)).view(len(self.models), -1)
        winners = [index * self.recipe.restarts + best for index, best in enumerate(losses.argmin(1).tolist())]
        stepper.copy_to(self.models, winners)

    def _stepper(self, weights: Tensor) -> Stepper:
        """Build a stepper for these weights. The first one of a resumed run takes the saved state."""
        stepper = Stepper(self.model, self.images, self.recipe, weights)
        if self._saved:
            for tensor, saved in zip(stepper.adam, self._saved.adam, strict=True):
                tensor.copy_(saved)
            self._saved = None
        return stepper

    def _descend(self, stepper: Stepper, racing: bool) -> None:
        """Take the steps that are left of the race, or of the run after it."""
        history = self.histories[0]
        earlier = 0 if racing else self.recipe.race_steps
        done, steps = (len(history.race), self.recipe.race_steps) if racing else (len(history.final), self.recipe.steps)
        paces = [schedule(step, steps) * Adam.correction(step) for step in range(steps)]
        paces_on_device = stepper.adam.weights.new_tensor(paces)
        take_step = graphs.Replayed(stepper.step, self.device) if devices.runs_as_graph(self.model) else stepper.step
        backend, watched = self.model.backend, not racing and (self.validation is not None or self.callback)
        stride = math.ceil(steps / REPORTS) if watched else _UNREAD_STEPS
        frozen = [p.detach() for p in self.model.parameters() if not p.requires_grad]
        losses: list[Tensor] = []  # They stay on the device until a report, since reading them stalls a GPU.
        for step, draws in zip(range(done, steps), self._draws(earlier + done, stepper.replicas), strict=False):
            if self.progress:
                self.progress(earlier + step)
            backend.seek(self.first_step + earlier + step)
            if backend.replays and self.images.measured is None:
                backend.anchor(self.name, [*stepper.adam, *frozen])
            losses.append(take_step(draws, paces_on_device[step]))
            reporting = (step + 1) % stride == 0 or step + 1 == steps
            saving = self.checkpoint is not None and (backend.costly or self.checkpoint.due())
            if reporting or saving:
                self._record(stepper, losses, racing)
                losses = []
            if reporting and watched:
                self._report()
            if saving and self.checkpoint:
                self.checkpoint.write(Snapshot(self.model.state_dict(), stepper.adam, history, self.best))

    def _draws(self, start: int, replicas: int) -> Iterator[Tensor]:
        """Yield the `draws` of `Stepper.step` for each step from `start` on."""
        for epochs in zip(*(recipe.epochs(len(self.images), start) for recipe in self.recipes), strict=True):
            draws = epochs[0] if len(epochs) == 1 else np.stack(epochs, 2).repeat(replicas // len(epochs), 2)
            yield from torch.from_numpy(np.ascontiguousarray(draws)).to(self.device, non_blocking=True)

    def _record(self, stepper: Stepper, losses: list[Tensor], racing: bool) -> None:
        """Bring the histories up to date, and after the race the models too."""
        if not stepper.adam.weights.isfinite().all():
            raise InputError("Training diverged: the weights reached NaN or infinity. Lower the recipe's `pace`.")
        by_model = torch.stack(losses).cpu().chunk(len(self.models), 1)
        for history, own in zip(self.histories, by_model, strict=True):
            if racing:
                history.race += own.tolist()
            else:
                history.final += own.flatten().tolist()
        if not racing:
            stepper.copy_to(self.models)

    def _report(self) -> None:
        for model, history in zip(self.models, self.histories, strict=True):
            if self.validation is not None:
                loss, logits = _score(model, self.validation)
                right = (logits.argmax(1) == self.validation.labels).to("cpu", torch.float64)
                history.validation.append(Validation(len(history.final), loss, right.mean().item()))
                if self.merits is not None and (score := right @ self.merits) >= self.best.get("score", 0):
                    report = torch.tensor(len(history.validation) - 1)
                    self.best = copy.deepcopy(model.state_dict()) | {"score": score, "report": report}
            if self.callback:
                self.callback(history)


def _restarts(model: QCNNClassifier, recipe: Recipe) -> Tensor:
    """Return (restarts, parameters) weights: the model's own, and then copies with random angles."""
    rng = np.random.default_rng(np.random.SeedSequence(recipe.seed).spawn(1)[0])
    weights = weights_of(model).repeat(recipe.restarts, 1)
    for name, stack in named_views(model, weights).items():
        if name.endswith("QDense.px"):  # If clicks choose the mesh, every record starts with the same one.
            meshes = stack[1:].unflatten(1, (-1, len(model.program.dense.gates)))
            meshes.copy_(torch.from_numpy(rng.uniform(0, 2 * math.pi, meshes[:, :1].shape)))
        elif name.endswith(".px"):  # Half of the restarts keep the model's conv angles, which start well placed.
            drawn = stack[(len(stack) + 1) // 2 :]
            drawn.copy_(torch.from_numpy(rng.uniform(0, 2 * math.pi, drawn.shape)))
    return weights


@torch.no_grad()
def _score(model: QCNNClassifier, images: LabelledImages) -> tuple[float, Tensor]:
    """Return the model's mean loss and its (N, classes) logits, without buying any setting."""
    loss, found = 0.0, []
    with evaluating(model), running_on(model, _exact(model.backend) if model.backend.costly else model.backend):
        for rows in torch.arange(len(images), device=devices.device_of(model)).split(devices.images_at_once(model)):
            batch = images.batch(rows)
            logits = batch.logits(model)
            found.append(logits)
            loss += cross_entropy(logits, batch)[0].item()
    return loss / len(images), torch.cat(found)


def _exact(backend: Backend) -> Backend:
    """Return a back end that gives exact probabilities, with the same photons as `backend`."""
    return backend if backend.pure else Simulator(backend.indistinguishability)
