"""The training loop: restarts race, and the one with the lowest training loss finishes."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..backends import Simulator
from ..errors import InputError
from ..model import QCNNClassifier
from . import devices, graphs
from .batches import Examples
from .checkpoint import Checkpoint, Snapshot
from .gradients import named_views, weights_of
from .history import History, Validation
from .recipe import Recipe, schedule
from .scores import evaluating
from .step import Adam, Team, cross_entropy

REPORTS = 20
"""How often in a run the validation images are scored and the callback is called."""

_JUDGED_IMAGES = 4096
_UNREAD_STEPS = 1000


@dataclass
class Run:
    """Trains `models` in place, each by its recipe. Several must run as a graph, and differ only in their seeds.

    `name` is a digest of the data and the options, which is the same on any machine.
    """

    name: str
    models: list[QCNNClassifier]
    recipes: list[Recipe]
    examples: Examples
    validation: Examples | None
    checkpoint: Checkpoint | None
    progress: Callable[[int], object] | None
    callback: Callable[[History], object] | None
    histories: list[History] = field(init=False)
    past_race: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        self.model, self.recipe = self.models[0], self.recipes[0]
        self.device = devices.device_of(self.model)
        self.first_step = self.model.backend.step
        self._saved = self.checkpoint.read() if self.checkpoint else None
        self.histories = [self._saved.history] if self._saved else [History() for _ in self.models]

    def train(self) -> None:
        if self._saved:
            self.model.load_state_dict(self._saved.model)
        if self.recipe.race_steps and not self.histories[0].final:
            with _on_simulator(self.model):
                self._race()
        self.past_race = True
        team = self._team(torch.stack([weights_of(model) for model in self.models]))
        try:
            self._descend(team, racing=False)
        finally:
            self._hand_over(team)
        self.model.backend.seek(self.first_step + self.recipe.race_steps + self.recipe.steps)

    def _race(self) -> None:
        rivals = [_restarts(model, recipe) for model, recipe in zip(self.models, self.recipes, strict=True)]
        team = self._team(torch.cat(rivals))
        self._descend(team, racing=True)
        losses = team.losses(self.examples.sample(_JUDGED_IMAGES)).view(len(self.models), -1)
        for index, winner in enumerate(losses.argmin(1).tolist()):
            team.hand_over(index * self.recipe.restarts + winner, self.models[index])

    def _team(self, weights: Tensor) -> Team:
        """The first team of a resumed run is the one that was saved."""
        team = Team(self.model, self.examples, self.recipe, weights)
        if self._saved:
            for tensor, saved in zip(team.adam, self._saved.adam, strict=True):
                tensor.copy_(saved)
            self._saved = None
        return team

    def _hand_over(self, team: Team) -> None:
        for member, model in enumerate(self.models):
            team.hand_over(member, model)

    def _descend(self, team: Team, racing: bool) -> None:
        """Take the steps that are left of the race, or of the run after it."""
        history = self.histories[0]
        earlier = 0 if racing else self.recipe.race_steps
        done, steps = (len(history.race), self.recipe.race_steps) if racing else (len(history.final), self.recipe.steps)
        paces = team.adam.weights.new_tensor([schedule(step, steps) * Adam.correction(step) for step in range(steps)])
        take_step = graphs.Replayed(team.step, self.device) if devices.runs_as_graph(self.model) else team.step
        backend, watched = self.model.backend, not racing and (self.validation is not None or self.callback)
        stride = math.ceil(steps / REPORTS) if watched else _UNREAD_STEPS
        frozen = [p.detach() for p in self.model.parameters() if not p.requires_grad]
        losses: list[Tensor] = []  # They stay on the device until a report, since reading them stalls a GPU.
        for step, draws in zip(range(done, steps), self._draws(earlier + done, team.members), strict=False):
            if self.progress:
                self.progress(earlier + step)
            backend.seek(self.first_step + earlier + step)
            if backend.replays:
                backend.anchor(self.name, [*team.adam, *frozen])
            losses.append(take_step(draws, paces[step]))
            reporting = (step + 1) % stride == 0 or step + 1 == steps
            saving = self.checkpoint is not None and self.checkpoint.due()
            if reporting or saving:
                self._record(team, losses, racing)
                losses = []
            if reporting and watched:
                self._report()
            if saving and self.checkpoint:
                self.checkpoint.write(Snapshot(self.model.state_dict(), team.adam, history))

    def _draws(self, start: int, members: int) -> Iterator[Tensor]:
        """The argument of `Team.step` for each step from `start` on."""
        for epochs in zip(*(recipe.epochs(len(self.examples), start) for recipe in self.recipes), strict=True):
            draws = epochs[0] if len(epochs) == 1 else np.stack(epochs, 2).repeat(members // len(epochs), 2)
            yield from torch.from_numpy(np.ascontiguousarray(draws)).to(self.device, non_blocking=True)

    def _record(self, team: Team, losses: list[Tensor], racing: bool) -> None:
        """Bring the histories up to date, and after the race the models too."""
        if not team.adam.weights.isfinite().all():
            raise InputError("Training diverged: the weights reached NaN or infinity. Lower the recipe's pace.")
        by_model = torch.stack(losses).cpu().chunk(len(self.models), 1)
        for history, own in zip(self.histories, by_model, strict=True):
            if racing:
                history.race += own.tolist()
            else:
                history.final += own.flatten().tolist()
        if not racing:
            self._hand_over(team)

    def _report(self) -> None:
        for model, history in zip(self.models, self.histories, strict=True):
            if self.validation is not None:
                history.validation.append(Validation(len(history.final), *_score(model, self.validation)))
            if self.callback:
                self.callback(history)


def _restarts(model: QCNNClassifier, recipe: Recipe) -> Tensor:
    """(restarts, parameters): the model's own weights, and copies with random angles."""
    rng = np.random.default_rng(np.random.SeedSequence(recipe.seed).spawn(1)[0])
    weights = weights_of(model).repeat(recipe.restarts, 1)
    for name, stack in named_views(model, weights).items():
        if name.endswith(".px"):  # Half of the restarts keep the model's conv angles, which start well placed.
            drawn = stack[1:] if "QDense" in name else stack[(len(stack) + 1) // 2 :]
            drawn.copy_(torch.from_numpy(rng.uniform(0, 2 * math.pi, drawn.shape)))
    return weights


@torch.no_grad()
def _score(model: QCNNClassifier, examples: Examples) -> tuple[float, float]:
    """The mean loss and the accuracy. Nothing is bought for them."""
    loss = right = 0.0
    with evaluating(model), _on_simulator(model, model.backend.costly):
        for rows in torch.arange(len(examples), device=devices.device_of(model)).split(devices.images_at_once(model)):
            batch = examples.batch(rows)
            logits = model(batch.inputs)
            right += (logits.argmax(1) == examples.labels[rows]).sum().item()
            loss += cross_entropy(logits, batch)[0].item()
    return loss / len(examples), right / len(examples)


@contextmanager
def _on_simulator(model: QCNNClassifier, wanted: bool = True) -> Iterator[None]:
    """If `wanted`, the exact simulator stands in for the model's back end, with the same photons."""
    backend = model.backend
    if wanted and not backend.pure:
        model.backend = Simulator(backend.indistinguishability)
    try:
        yield
    finally:
        model.backend = backend
