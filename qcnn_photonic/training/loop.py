"""The training loop: restarts race, and the one with the lowest training loss finishes."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from .._support.compiling import repeated
from ..errors import InputError
from ..model.layers import StageLayer
from . import devices
from .batches import Examples
from .checkpoint import Checkpoint, Snapshot
from .history import History, Validation
from .parts import backends, is_unmodified, named_views, on_simulator, weights_of
from .recipe import Recipe, schedule
from .step import Adam, Stepper
from .targets import Values

REPORTS = 20
"""How often in a run the validation data is scored and the callback is called."""

_JUDGED_EXAMPLES = 4096
_UNREAD_STEPS = 1000


@dataclass
class Loop:
    """Trains `model` in place.

    `name` is a digest of the data and the options, which is the same on any machine. With `importance`, which weighs
    the validation examples, the model ends in the state that scored best on them. `_best` holds that state dict,
    with its score and the index of its report.
    """

    name: str
    model: nn.Module
    recipe: Recipe
    examples: Examples
    validation: Examples | None
    importance: Tensor | None
    checkpoint: Checkpoint | None
    progress: Callable[[int], object] | None
    callback: Callable[[History], object] | None

    def __post_init__(self) -> None:
        self._backends = backends(self.model)
        self._first_step = max(backend.step for backend in self._backends)
        self._saved = self.checkpoint.read() if self.checkpoint else None
        self.history = self._saved.history if self._saved else History()
        self._best = dict(self._saved.best) if self._saved else {}

    def train(self) -> History:
        """Run the loop. After an interruption, put the model where the same call will resume."""
        start = copy.deepcopy(self.model.state_dict())
        try:
            self._train()
        except BaseException:
            if self.checkpoint or any(each.replays for each in self._backends) or not self._past_race:
                saved = self.checkpoint.read() if self.checkpoint else None
                self.model.load_state_dict(saved.model if saved else start)
                self._seek(0)
            raise
        if self._best:
            self.history.kept, _ = int(self._best.pop("report")), self._best.pop("score")
            self.model.load_state_dict(self._best)
        self._seek(self.recipe.race_steps + self.recipe.steps)
        return self.history

    def _train(self) -> None:
        model, examples, judged = self.model, self.examples, self.examples.sample(_JUDGED_EXAMPLES)
        self._past_race = False
        if self._saved:
            model.load_state_dict(self._saved.model)
        elif isinstance(examples.targets, Values) and examples.head:
            examples.targets.aim(examples.head, examples.outputs(model, judged), judged)
        if self.recipe.race_steps and not self.history.final:
            with on_simulator(model):
                stepper = self._stepper(_restarts(model, self.recipe))
                self._descend(stepper, racing=True)
                stepper.copy_to_model(int(stepper.losses(judged).argmin()))
        self._past_race = True
        stepper = self._stepper(weights_of(model)[None])
        try:
            self._descend(stepper, racing=False)
        finally:
            stepper.copy_to_model()

    def _seek(self, step: int) -> None:
        for backend in self._backends:
            backend.seek(self._first_step + step)

    def _stepper(self, weights: Tensor) -> Stepper:
        """Build a stepper for these weights. The first one of a resumed run takes the saved state."""
        stepper = Stepper(self.model, self.examples, self.recipe, weights)
        if self._saved:
            for tensor, saved in zip(stepper.adam, self._saved.adam, strict=True):
                tensor.copy_(saved)
            self._saved = None
        return stepper

    def _descend(self, stepper: Stepper, racing: bool) -> None:
        """Take the steps that are left of the race, or of the run after it."""
        model, recipe, history, paid = self.model, self.recipe, self.history, self.examples.regime.paid
        earlier = 0 if racing else recipe.race_steps
        done, steps = (len(history.race), recipe.race_steps) if racing else (len(history.final), recipe.steps)
        paces = stepper.adam.weights.new_tensor([schedule(at, steps) * Adam.correction(at) for at in range(steps)])
        epochs = (np.ascontiguousarray(epoch) for epoch in recipe.epochs(len(self.examples), earlier + done))
        draws = (each for epoch in epochs for each in torch.from_numpy(epoch).to(paces.device, non_blocking=True))
        generator = None if is_unmodified(model) else devices.generator_of(model)
        journals = [backend for backend in self._backends if backend.replays and paid]
        # Another model's frozen part may be large, so it stands in the run's name and not in each step's record.
        frozen = [each.detach() for each in model.parameters() if self.examples.bare and not each.requires_grad]
        watched = not racing and (self.validation is not None or self.callback)
        stride = math.ceil(steps / REPORTS) if watched else _UNREAD_STEPS
        losses: list[Tensor] = []  # They stay on the device until a report, since reading them stalls a GPU.
        for step in range(done, steps):
            if self.progress:
                self.progress(earlier + step)
            self._seek(earlier + step)
            if generator:  # A step that is repeated must drop out the same units, or it would buy other settings.
                generator.manual_seed(int(np.random.SeedSequence([recipe.seed, earlier + step]).generate_state(1)[0]))
            for backend in journals:
                backend.anchor(self.name, [*stepper.adam, *frozen])
            with repeated(steps):
                losses.append(stepper.step(next(draws), paces[step]))
            reporting = (step + 1) % stride == 0 or step + 1 == steps
            saving = self.checkpoint is not None and (paid or self.checkpoint.due())
            if reporting or saving:
                self._record(stepper, torch.stack(losses).tolist(), racing)
                losses = []
            if reporting and watched:
                self._report()
            if saving and self.checkpoint:
                self.checkpoint.write(Snapshot(model.state_dict(), stepper.adam, history, self._best))

    def _record(self, stepper: Stepper, losses: list, racing: bool) -> None:
        """Bring the history up to date, and after the race the model too."""
        if not stepper.adam.weights.isfinite().all():
            raise InputError("Training diverged: the weights reached NaN or infinity. Lower the recipe's `pace`.")
        if racing:
            self.history.race += losses
        else:
            self.history.final += losses
            stepper.copy_to_model()

    def _report(self) -> None:
        history = self.history
        if (held_out := self.validation) is not None:
            rows = torch.arange(len(held_out), device=devices.device_of(self.model))
            outputs = held_out.outputs(self.model, rows)
            loss, merits = held_out.loss(outputs, rows).item() / len(rows), held_out.targets.merits(outputs).cpu()
            history.validation.append(Validation(len(history.final), loss, merits.mean().item()))
            if self.importance is not None and (score := merits @ self.importance) >= self._best.get("score", score):
                report = torch.tensor(len(history.validation) - 1)
                self._best = copy.deepcopy(self.model.state_dict()) | {"score": score, "report": report}
        if self.callback:
            self.callback(history)


def _restarts(model: nn.Module, recipe: Recipe) -> Tensor:
    """Return (restarts, parameters) weights: the model's own, and then copies whose angles each stage has redrawn."""
    rng = np.random.default_rng(np.random.SeedSequence(recipe.seed).spawn(1)[0])
    weights = weights_of(model).repeat(recipe.restarts, 1)
    for name, stack in named_views(model, weights).items():
        if isinstance(layer := model.get_submodule(name.rpartition(".")[0]), StageLayer):
            layer.draw_restarts(stack, rng)
    return weights
