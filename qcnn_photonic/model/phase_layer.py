"""The layer of a `QPhase`, which also remembers where its training data lay."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ..backends.requests import dry_run, model_input
from ..network.program import Phases
from ..simulator import Engine, State
from .layers import StageLayer

FIRST_GAIN = 0.2
"""The radians for one spread of an input, before training."""

_FIRST_MESH = 0.3
"""The deviation of a free mesh's parameters before training. It spreads light over all the modes."""

_FAR, _FAINT = 2.0, 1 / 8
"""An input is far outside the training data past these multiples of `reach` and of `faintest`."""


class PhaseLayer(StageLayer):
    """`px` holds each mesh's parameters, then the gains and then the offsets, or else a user's circuit's angles.

    Attributes:
        centre: The training data's mean: of each column of a table, and otherwise of all values alike.
        spread: Their standard deviation. A user's circuit takes radians, so there these two change no phase.
        reach: The largest root mean square of a training input's values, in spreads from the centre. 0 before `adapt`.
        faintest: The smallest root mean square of a training image's pixels. A table has 0.
    """

    px: Tensor
    step: Phases
    centre: Tensor
    spread: Tensor
    reach: Tensor
    faintest: Tensor

    def __init__(self, engine: Engine, depth: int) -> None:
        super().__init__(engine, depth)
        program = engine.program
        self.register_buffer("centre", torch.zeros(program.input_shape[1] if program.takes_table else 1))
        self.register_buffer("spread", torch.ones_like(self.centre))
        self.register_buffer("reach", torch.zeros(()))
        self.register_buffer("faintest", torch.zeros(()))

    def reset_parameters(self) -> None:
        if self.step.meshes:
            self.px.detach().uniform_(0, 2 * torch.pi)
            self._start_as_given()
        else:
            meshes, gains, offsets = self.engine.phase_photons.parts(self.px.detach())
            meshes.normal_(0, _FIRST_MESH)
            gains.fill_(FIRST_GAIN)
            offsets.zero_()

    def draw_restarts(self, starts: Tensor, rng: np.random.Generator) -> None:
        for start in starts[1:]:
            drawn = start if self.step.meshes else self.engine.phase_photons.parts(start)[0]
            drawn.copy_(torch.from_numpy(rng.normal(0, np.pi if self.step.meshes else _FIRST_MESH, drawn.shape)))

    @property
    def is_new(self) -> bool:
        """Whether it has neither adapted to data nor learnt on inputs as they are, which moves the offsets from 0."""
        return not (self.reach or (not self.step.meshes and self.engine.phase_photons.parts(self.px)[2].any()))

    @torch.no_grad()
    def adapt(self, x: Tensor) -> None:
        """Take the centre, the spread and the reach from N training inputs. `fit` calls this if the layer `is_new`."""
        values = x.to(self.centre.device, torch.float64).reshape(len(x), -1, len(self.centre))
        spread, centre = torch.std_mean(values, (0, 1), correction=0)
        self.centre.copy_(centre)
        self.spread.copy_(spread).masked_fill_(self.spread == 0, 1)
        self.reach.copy_(_sizes(self.standardised(values), len(x)).max().clamp(min=1))
        self.faintest.copy_(_sizes(values, len(x)).min() * (self.engine.program.input_shape[0] > 1))

    def standardised(self, x: Tensor) -> Tensor:
        """(x - centre) / spread, for inputs in any shape whose last axis has a table's columns."""
        return (x - self.centre) / self.spread

    def _meet(self, state: State) -> State:
        standard = self.standardised(state.images)
        size, distance = (_sizes(each.detach(), state.batch) for each in (state.images, standard))
        outside = (distance > _FAR * self.reach) & (self.reach > 0) | (size < _FAINT * self.faintest) & (size > 0)
        return replace(state, images=state.images if self.step.meshes else standard, outside=outside)


@torch.no_grad()
def adapt_phases(model: nn.Module, x: Tensor) -> None:
    """Let each new `QPhase` adapt to the training inputs, if it takes them as they are. Any others move in training."""
    stages = [each for each in model.modules() if isinstance(each, StageLayer)]
    for place, layer in enumerate(stages):
        if isinstance(layer, PhaseLayer) and layer.is_new:
            first, sample = stages[place - layer.depth], model_input(model, x[:: 1 + len(x) // 16])
            taken: list[Tensor] = []
            with first.register_forward_pre_hook(partial(lambda taken, _, inputs: taken.extend(inputs), taken)):
                dry_run(model, sample)
            if taken and torch.equal(taken[0].flatten(), sample.to(taken[0]).flatten()):
                layer.adapt(first.prepare(x.reshape(-1, *taken[0].shape[1:]), layer.px.dtype))


def _sizes(values: Tensor, inputs: int) -> Tensor:
    """The root mean square of each input's values."""
    return values.reshape(inputs, values.numel() // max(1, inputs)).square().mean(1).sqrt()
