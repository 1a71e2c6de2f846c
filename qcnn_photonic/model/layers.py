"""One torch module for each stage. They pass a `State` along, and the dense layer has it evaluated."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ..backends import Simulator
from ..backends.requests import PhotonicLayer
from ..errors import InputError
from ..lowerings.views import stage_circuit
from ..network.program import Conv, Dense, Phases, Pool, Step
from ..simulator import Engine, Factors, State
from ..simulator.encoding import real_pixels
from .preparation import Prepared, dimmed, without_background

if TYPE_CHECKING:
    import perceval

PREPARATION = ("background", "common_image", "common_kept")
"""The buffers by which a first stage prepares pixels. Each is None, and so not in the state dict, unless it acts."""


class StageLayer(nn.Module):
    """Stage number `depth`. Its angles, if it has any, are `px`, in radians."""

    px: Tensor | None
    background: Tensor | None
    """Marks the state dict of a first stage that subtracts each image's background."""
    common_image: Tensor | None
    common_kept: Tensor | None
    """The factor on `common_image`'s amplitude in each image."""

    def __init__(self, engine: Engine, depth: int) -> None:
        super().__init__()
        self.engine, self.depth = engine, depth
        for name in PREPARATION:
            self.register_buffer(name, None)
        program = engine.program
        self.step: Step | Dense = (*program.front, program.dense)[depth]
        self.angle_names = self.step.angle_names if isinstance(self.step, Phases | Conv | Dense) else ()
        if not isinstance(self.step, Phases | Conv | Dense):
            self.px = None
            return
        self.px = nn.Parameter(torch.empty(len(self.angle_names)))
        self._mark_angles()
        self.reset_parameters()
        self.register_load_state_dict_pre_hook(_require_convention)
        if program.convention == "ry":
            # Marks the state dict. One without the mark is MerLin's, whose gate is Rx.
            self.register_buffer("ry", torch.ones(()))

    def _mark_angles(self) -> None:
        """Let the parameter itself name its convention, for a dict of `named_parameters`, which has no buffers."""
        if self.px is not None:
            self.px.convention = self.engine.program.convention  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._mark_angles()  # A deep copy of a parameter drops the mark.

    def reset_parameters(self) -> None:
        # Nearly balanced splitters send the sum of two pixels to the mode that a pool keeps. Training that
        # starts there generalises better than from random angles.
        if self.px is not None:
            nn.init.normal_(self.px, math.pi / 2, 0.2)
            self._start_as_given()

    def _start_as_given(self) -> None:
        """Set the angles that had a value in the user's circuit."""
        assert self.px is not None
        given = {place: start for place, start in enumerate(getattr(self.step, "starts", ())) if start is not None}
        self.px.detach()[list(given)] = self.px.new_tensor(list(given.values()))

    def draw_restarts(self, starts: Tensor, rng: np.random.Generator) -> None:
        """Redraw rivals for a race in `starts`, whose rows are copies of `px`. The first row must stay."""
        drawn = starts[(len(starts) + 1) // 2 :]  # Half of them keep these angles, which start well placed.
        drawn.copy_(torch.from_numpy(rng.uniform(0, 2 * math.pi, drawn.shape)))

    def extra_repr(self) -> str:
        return repr(self.engine.program.stages[self.depth])

    def prepare(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """The pixels that it encodes for `x`, in `dtype` or a wider one."""
        program = self.engine.program
        x = real_pixels(x, program.input_shape, dtype, program.channels)
        if self.background is not None:
            x = without_background(x)
        if self.common_image is not None and self.common_kept is not None:
            x = dimmed(x, self.common_image, self.common_kept)
        return x

    def _encode(self, x: Tensor | Factors | Prepared) -> State:
        dtype = torch.float64 if self.px is None else self.px.dtype  # Without angles, it loses no precision.
        if isinstance(x, Prepared):
            x, dtype = x.inputs, torch.float32  # They have the model's precision, and are not narrowed.
        elif self.background is not None or self.common_image is not None:
            if isinstance(x, Factors):
                raise InputError(
                    "This model dims the common image or subtracts backgrounds, which it cannot do to factors. "
                    "Pass it the images, or `model.factors(images)`."
                )
            x = self.prepare(x, dtype)
        return State.of(self.engine, x, dtype)

    def forward(self, x: Tensor | Factors | Prepared | State) -> Any:
        return self.advance(x, keep=True)

    def advance(self, x: Tensor | Factors | Prepared | State, keep: bool = False) -> State:
        """Give the state after this stage. With `keep` it has a copy of the angles, safe from later training."""
        px = self.px
        if not isinstance(x, State):
            x = self._encode(x)
        elif x.engine is not self.engine:
            self.require_program(x.engine)
        if x.depth != self.depth:
            raise InputError(
                f"Stage {self.depth} expected the state after {self.depth} stages; got it after {x.depth}. "
                "Stages cannot be skipped or reordered: build a new model with the stages that you want."
            )
        if px is None:
            return State(self.engine, x.images, x.angles, self.depth + 1, x.factors, x.shares)
        x = self._meet(x)
        if x.images.dtype != px.dtype:
            x = x.to(x.images.device, px.dtype)
        angles = (*x.angles, px.clone() if keep else px)
        return State(self.engine, x.images, angles, self.depth + 1, x.factors, x.shares, x.outside)

    def _meet(self, state: State) -> State:
        """The state as this stage's gates take it."""
        return state

    def require_program(self, engine: Engine) -> None:
        """Refuse to work beside layers that were built for other stages, where its angles would mean something else."""
        own, other = (
            (p.input_shape, p.channels, p.stages, p.convention) for p in (self.engine.program, engine.program)
        )
        if own != other:
            raise InputError(
                f"Stage {self.depth}, {self.extra_repr()}, was built for a model with another shape, other stages or "
                "another convention than the layers beside it. Build one model with the stages that you want, and "
                "copy angles into a layer with load_state_dict."
            )

    @property
    def circuit(self) -> "perceval.Circuit | perceval.Experiment":
        """This stage alone in Perceval, with its present angles. A pool measures, so it gives an Experiment."""
        angles = [] if self.px is None else self.px.tolist()
        return stage_circuit(self.engine, self.depth, dict(zip(self.angle_names, angles, strict=True)))

    @property
    def measured_modes(self) -> list[int]:
        """The modes that a pool detects, numbered over all the registers, rows first. Other stages have none."""
        program = self.engine.program
        if not isinstance(step := self.step, Pool):
            return []
        starts = accumulate(program.shape_after(self.depth), initial=0)
        return [start + mode for start, modes in zip(starts, step.measured, strict=False) for mode in modes]


def _require_convention(layer: StageLayer, state_dict: Mapping[str, Any], prefix: str, metadata: Any, *_: Any) -> None:
    """Refuse to load angles that were trained for the other beam splitter, or that may have been."""
    own, angles = layer.engine.program.convention, state_dict.get(f"{prefix}px")
    named = "ry" if f"{prefix}ry" in state_dict else getattr(angles, "convention", None)
    theirs = named or "rx"
    if angles is None or theirs == own:
        return
    if named or "version" in metadata:  # Only a whole state dict has a version, so this one never had the mark.
        raise InputError(
            f'These angles are for convention="{theirs}", and the model has "{own}". '
            f'Build it with convention="{theirs}", or use QCNNClassifier.from_merlin for a MerLin checkpoint.'
        )
    if layer.px is None or not torch.equal(layer.px, angles.to(layer.px)):
        raise InputError(
            "These angles do not say which beam splitter they are for. If they come from a model like this one, load "
            '`model.state_dict() | angles`. If they are MerLin\'s, they are for convention="rx": build the model so.'
        )


class DenseLayer(StageLayer, PhotonicLayer):
    """The last stage. It gives (batch, `output_size`) probabilities, from `backend`."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, len(engine.program.front))
        self.backend = Simulator()

    def reset_parameters(self) -> None:
        if self.px is not None:
            meshes = self.px.detach().view(math.prod(self.program.dense.records), self.program.dense.angles_per_mesh)
            meshes[1:] = nn.init.uniform_(meshes[0], 0, 2 * math.pi)  # Every record starts with the same mesh.
            self._start_as_given()

    def draw_restarts(self, starts: Tensor, rng: np.random.Generator) -> None:
        meshes = starts[1:].unflatten(1, (-1, self.program.dense.angles_per_mesh))  # Every record starts alike.
        meshes.copy_(torch.from_numpy(rng.uniform(0, 2 * math.pi, meshes[:, :1].shape)))

    @property
    def output_size(self) -> int:
        """The number of outcomes, times the number of tiles."""
        return self.engine.program.output_size

    @property
    def output_keys(self) -> list[tuple[int, ...]]:
        """The photons in each mode, for each output. The list repeats for each tile."""
        dense, tiles = self.engine.program.dense, self.engine.program.tiles
        return [tuple(modes.count(mode) for mode in range(dense.modes)) for modes in dense.outcomes] * tiles

    def forward(self, x: Tensor | Factors | Prepared | State) -> Tensor:
        return self.detect(self.advance(x))
