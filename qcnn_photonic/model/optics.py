"""The stages without a readout: all that `QCNNLayer` and `QCNNClassifier` share."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, get_args

import torch
from torch import Tensor, nn

from ..backends import Backend, Simulator
from ..backends.config import TrainedFor
from ..backends.requests import dry_run, model_input, running_on
from ..chip.hardware import Hardware, load_hardware
from ..errors import InputError, InputTypeError, check_choice, whole_number
from ..lowerings import LOWERINGS, views
from ..lowerings.resources import Footprint, footprints
from ..network.circuits import MeshCircuit
from ..network.compiler import compile_stages
from ..network.gates import Gate
from ..network.program import Convention, Phases, Program, Shape
from ..network.stages import DEFAULT_STAGES, Stage, parse_stages
from ..simulator import Engine, Factors, State
from .estimate import Estimate, estimate
from .layers import DenseLayer, StageLayer
from .phase_layer import PhaseLayer

if TYPE_CHECKING:
    import perceval
    import sympy

# Stages are plain data, so a checkpoint that holds them, as Lightning's do, may load under `weights_only`.
torch.serialization.add_safe_globals([*get_args(Stage), *get_args(Gate), MeshCircuit])


@dataclass(frozen=True)
class Resources:
    """What a network takes.

    Attributes:
        photons: Those that carry an input, one for each register.
        parameters: All the model's, the readout's included.
        angles: Those of them that are angles of the stages.
        outcomes: The probabilities that it gives, over all its tiles.
        lowerings: For each lowering that can run it, the circuit's `photons`, `modes`, `depth` and `gates`, and the
            most `settings` that one image can need.
    """

    photons: int
    parameters: int
    angles: int
    outcomes: int
    lowerings: dict[str, Footprint]


class Optics(nn.Module):
    """One layer for each stage, in `layers`, and the back end that runs them."""

    def __init__(
        self,
        input_shape: Sequence[int],
        stages: Sequence[Stage] | str | None = None,
        convention: Convention = "ry",
        *,
        channels: int = 1,
    ) -> None:
        super().__init__()
        listed = parse_stages(stages) if isinstance(stages, str) else DEFAULT_STAGES if stages is None else stages
        self.program: Program = compile_stages(input_shape, listed, convention, channels)
        self.stages = None if stages is None else list(listed)
        self.engine = Engine(self.program)
        kinds = {step.name: PhaseLayer if isinstance(step, Phases) else StageLayer for step in self.program.front}
        front = ((name, kind(self.engine, depth)) for depth, (name, kind) in enumerate(kinds.items()))
        self.layers = nn.Sequential(OrderedDict[str, nn.Module]([*front, ("QDense", DenseLayer(self.engine))]))

    @property
    def input_shape(self) -> Shape:
        """The spatial axes of one input."""
        return self.program.input_shape

    @property
    def channels(self) -> int:
        """The channels of one input."""
        return self.program.channels

    @property
    def convention(self) -> Convention:
        """The beam splitter: "ry" or "rx"."""
        return self.program.convention

    @property
    def resolved_stages(self) -> list[Stage]:
        """The stages, also where they are the default ones."""
        return list(self.program.stages)

    @property
    def _dense(self) -> DenseLayer:
        return self.layers.QDense  # type: ignore[return-value]

    @property
    def backend(self) -> Backend:
        """Who computes the probabilities. It is not saved with the model."""
        return self._dense.backend

    @backend.setter
    def backend(self, backend: Backend) -> None:
        self._dense.backend = backend

    @property
    def trained_for(self) -> TrainedFor | None:
        """The chip and the lowering that the model was trained for, or None. They are the defaults of its runs."""
        return self._dense.trained_for

    @trained_for.setter
    def trained_for(self, chip: TrainedFor | None) -> None:
        if chip is not None:
            check_choice("The lowering", chip[1], LOWERINGS)
        self._dense.trained_for = None if chip is None else TrainedFor(load_hardware(chip[0]), chip[1])

    def probabilities(self, x: Tensor | Factors) -> Tensor:
        """The (batch, outcomes) chances for a batch of inputs, in the order of `layers.QDense.output_keys`."""
        return self._dense(self._front(x))

    def estimate(self, x: Tensor) -> Estimate:
        """Run the back end once on a batch of inputs, and give the model's outputs with their standard errors."""
        return estimate(self, x)

    def final_state(self, x: Tensor | Factors) -> State:
        """What a back end is given for a batch of inputs: the encoded images and all the angles."""
        return self._dense.advance(self._front(x))

    def _front(self, x: Any) -> Tensor | Factors | State:
        self._check_layers()
        for layer in list(self.layers)[: len(self.program.front)]:
            x = layer(x)
        return x

    def _check_layers(self) -> None:
        for layer in self.layers:
            if isinstance(layer, StageLayer):
                layer.require_program(self.engine)

    def to_perceval(self, image: Any, *, values: bool = True, tile: int | None = None) -> "perceval.Experiment":
        """The network with feed-forward, and one image as its input.

        Args:
            image: Of shape `input_shape`, or (channels, *input_shape).
            values: If False, the angles are left as parameters without a value.
            tile: After a `QTile`, the number of the tile that is the input. The circuit takes one at a time.
        """
        pixels, whole = torch.as_tensor(image).detach().cpu(), (self.channels, *self.input_shape)
        expected = self.input_shape if self.channels == 1 else whole
        if pixels.shape not in (expected, whole):
            raise InputError(f"Expected one image of shape {expected}; got {tuple(pixels.shape)}.")
        if tile is None and self.program.tiles > 1:
            raise InputError(
                f"The circuit takes one of the {self.program.tiles} tiles at a time. Choose it with `tile`."
            )
        row = whole_number("`tile`", tile or 0, 0, self.program.tiles - 1)
        with torch.no_grad(), running_on(self, Simulator()):
            (_, state), *_ = dry_run(self, model_input(self, pixels.reshape(1, *whole)))
        if not (self.program.phases or state.images[row].any()):
            raise InputError(f"Tile {row} of this image is blank, so no photons carry it. Choose another `tile`.")
        return views.network_experiment(state, row, self.angles(), values)

    def to_sympy(self) -> dict[str, "sympy.Matrix"]:
        """Each stage's matrix on one photon's amplitudes, rows first, in the symbols of `angles`."""
        from ..network.symbolic import stage_matrices

        return stage_matrices(self.program)

    def angles(self) -> dict[str, float]:
        """Every angle by the name of its Perceval parameter, in radians."""
        self._check_layers()
        layers = (layer for layer in self.layers if isinstance(layer, StageLayer))
        values = [value for layer in layers if layer.px is not None for value in layer.px.tolist()]
        return dict(zip(self.program.angle_names, values, strict=True))

    def resources(self, hardware: str | Path | Hardware | None = None) -> Resources:
        """Photons and parameters, and the modes, depth, gates and settings under each lowering.

        Args:
            hardware: The chip whose detectors to assume. Without one they only click, as on today's chips.
        """
        program, chip = self.program, None if hardware is None else load_hardware(hardware)
        parameters = sum(parameter.numel() for parameter in self.parameters())
        sizes = program.photons, parameters, len(program.angle_names), program.output_size
        return Resources(*sizes, footprints(program, chip))

    def _repr_svg_(self) -> str | None:
        """A notebook shows the circuit, unless it is too large to read."""
        return views.network_svg(self.engine, self.angles())


class QCNNLayer(Optics):
    """The optics without a readout, for hybrid models, regression and several filters side by side.

    It maps (batch, channels, *input_shape) inputs to (batch, `output_size`) features. They are the outcomes'
    probabilities times their number, so their mean is 1 and an ordinary head trains well on them. A blank input,
    which no amplitudes can encode, gives zeros unless it is written as phases.

    Args:
        input_shape: (height, width), (1, length) for a signal, or (depth, height, width).
        stages: A list that ends in `QDense`, or its text. The default is `QConv(2, 2), QPool(2), QDense()`.
        convention: The beam splitter: "ry" is the paper's real rotation, and "rx" is MerLin's gate.
        channels: With more than one, the channels are a register of their own, with one more photon.

    Examples:
        >>> layer = QCNNLayer((4, 4))
        >>> network = nn.Sequential(nn.Conv2d(3, 1, 3), nn.ReLU(), layer, nn.Linear(layer.output_size, 1))
        >>> network(torch.rand(5, 3, 6, 6)).shape
        torch.Size([5, 1])
    """

    @property
    def output_size(self) -> int:
        """The number of features."""
        return self.program.output_size

    def forward(self, x: Tensor) -> Tensor:
        """(batch, `output_size`) features for (batch, channels, *input_shape) inputs."""
        if self.program.phases or not isinstance(x, Tensor) or x.dim() < 2:  # No input is blank, or this is no batch.
            return self.probabilities(x) * self.output_size
        lit = x.flatten(1).ne(0).any(1)
        if self.backend.hardware is not None:  # A chip is not asked to run anything for a blank input.
            found = self.probabilities(x[lit])
            return found.new_zeros(len(x), self.output_size).index_put((lit,), found) * self.output_size
        stand_ins = torch.where(lit.view(-1, *[1] * (x.dim() - 1)), x, 1)
        return self.probabilities(stand_ins) * (lit[:, None] * self.output_size)

    def save(self, path: str | Path) -> NoReturn:
        """Refuse, since a model file holds a whole classifier."""
        raise InputTypeError("Only a QCNNClassifier has a model file. Save a QCNNLayer's `state_dict()` with torch.")
