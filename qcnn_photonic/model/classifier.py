"""`QCNNClassifier`."""

import zlib
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .._support import limits
from .._support.torch_private import exporting, has_hooks, has_pre_hooks, is_watched
from ..data import fingerprints
from ..data.identity import exact_fingerprints
from ..errors import InputError, argument, brief, whole_number
from ..network import stages as stage_kinds
from ..network.program import Convention
from ..network.stages import Stage, stage_config, stage_from_config
from ..simulator import Factors, encode, factor, factor_tiles
from ..simulator.encoding import phase_inputs
from .layers import PREPARATION, DenseLayer, StageLayer
from .optics import Optics
from .phase_layer import PhaseLayer
from .preparation import COMMON_LIGHT, Prepared, common_image, kept_amplitude
from .readouts import DetectorGroups, ScaledLinear, new_readout
from .storage import FittedTo, Record, read_model, write_model

_RECORDED = ("resample", "columns", "regression", "split", "trained_for", "fitted_to", "common_light", "temperature")
"""The attributes that a model's file holds as they are."""


class QCNNClassifier(Optics):
    """A photonic QCNN. It maps (batch, channels, *input_shape) images to (batch, num_classes) logits.

    Args:
        input_shape: (height, width), (1, length) for a signal, or (depth, height, width).
        num_classes: The number of logits.
        stages: A list that ends in `QDense`, or its text. The default is `QConv(2, 2), QPool(2), QDense()`.
        convention: The beam splitter: "ry" is the paper's real rotation, and "rx" is MerLin's gate.
        channels: With more than one, the channels are a register of their own, with one more photon.
        detector_groups: Replaces the linear readout by the paper's, with a list of dense modes for each class.

    Attributes:
        class_names: One for each logit.
        resample: Whether the command line resamples images to `input_shape`.
        columns: The names of the table's columns that it takes, by which commands find them in a file. None for images.
        regression: Whether `fit` gave it floating-point targets, so that its outputs are values and not logits.
        fitted_to: The chip whose counts its readout was fitted to, with the angles frozen, or None.
        split: Which images `train` held out, or None.
        seen: The sorted `fingerprints` of the images that `fit` has trained it on. None if it has no such record.

    Examples:
        >>> QCNNClassifier((4, 4), 2)(torch.rand(3, 1, 4, 4)).shape
        torch.Size([3, 2])
        >>> model = QCNNClassifier((12, 12), 10, "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)")
        >>> model.layers.QDense.output_size
        66
    """

    QTile = stage_kinds.QTile
    QLoad = stage_kinds.QLoad
    QPhase = stage_kinds.QPhase
    QConv = stage_kinds.QConv
    QPool = stage_kinds.QPool
    QMerge = stage_kinds.QMerge
    QDense = stage_kinds.QDense

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        stages: Sequence[Stage] | str | None = None,
        convention: Convention = "ry",
        *,
        channels: int = 1,
        detector_groups: Sequence[Sequence[int]] | None = None,
    ) -> None:
        num_classes = whole_number("num_classes", num_classes, 1, limits.CLASSES)
        super().__init__(input_shape, stages, convention, channels=channels)
        self.num_classes = num_classes
        self.class_names = [str(i) for i in range(num_classes)]
        self.resample = self.regression = False
        self.columns: list[str] | None = None
        self.temperature = 1.0
        self.fitted_to: FittedTo | None = None
        self.split: dict[str, Any] | None = None
        self._common_light = COMMON_LIGHT
        self.register_load_state_dict_pre_hook(_adopt_preparation)
        self.layers.Readout = new_readout(self.program, num_classes, detector_groups)
        self.seen: np.ndarray | None = np.zeros(0, np.uint64)
        self._first_weights = set(self._checksum())

    @property
    def is_new(self) -> bool:
        """Whether nothing has fitted or loaded it, and no loop of your own has changed all its weights."""
        return not self._first_weights.isdisjoint(self._checksum()) if self._first_weights else False

    @property
    def has_front_end(self) -> bool:
        """Whether a subclass, a hook or a layer of your own may change the images before the first stage."""
        first = self._first_stage[1]
        own_forward = getattr(self.forward, "__func__", None) is QCNNClassifier.forward
        return not own_forward or self.layers[0] is not first or any(map(has_pre_hooks, (self, self.layers, first)))

    @property
    def common_light(self) -> float:
        """The largest share of the light that `fit` leaves to what a new model's training images have in common.

        Set it before `fit`. With 1, images stay as they are.
        """
        return self._common_light

    @common_light.setter
    def common_light(self, limit: float) -> None:
        if not (isinstance(limit, Real) and 0 < limit <= 1):
            raise InputError(f"Expected {argument('common_light')} above 0 and at most 1; got {brief(limit)}.")
        if limit != self._common_light and not self.is_new:
            raise InputError(
                f"A trained model keeps the input that it learnt on. Give {argument('common_light')} to a new one."
            )
        self._common_light = float(limit)

    @property
    def common_image(self) -> Tensor | None:
        """The (channels, *input_shape) image, of unit norm, that the model dims in every input, or None."""
        return self._first_stage[1].common_image

    def dim_common_image(self, x: Tensor | np.ndarray) -> bool:
        """Find what a new model's training images have in common, and from now on dim it to `common_light`.

        `fit` calls this, and a loop of your own may. A trained model, or one with a front end, stays as it is.

        Args:
            x: (N, channels, *input_shape) pixels.

        Returns:
            Whether this call has changed what the model encodes.
        """
        share = 0.0
        if self.is_new and not self.has_front_end and self._common_light < 1 and not self.program.phases:
            common, share = common_image(self.prepared(x).detach())
        self._first_weights = set()
        if share <= self._common_light:
            return False
        first, like = self._first_stage[1], next(self.parameters())
        first.common_image = common.to(like)
        first.common_kept = like.new_tensor(kept_amplitude(share, self._common_light))
        return True

    @property
    def subtracts_background(self) -> bool:
        """Whether the median of each image's border is subtracted from it first. Only you switch this on."""
        return self._first_stage[1].background is not None

    @subtracts_background.setter
    def subtracts_background(self, wanted: bool) -> None:
        device = next(self.parameters(), torch.empty(0)).device
        self._first_stage[1].background = torch.ones((), device=device) if wanted else None

    def prepared(self, x: Tensor | np.ndarray) -> Tensor:
        """The amplitudes that the model encodes for images: after any dimming or subtraction, and at unit norm.

        A `QPhase` takes values and not amplitudes, so for that they keep their scale.

        Args:
            x: (N, channels, *input_shape) pixels. The result has the same shape.
        """
        like = next(self.parameters(), torch.empty(0))
        pixels = self._first_stage[1].prepare(torch.as_tensor(x).to(like.device), like.dtype)
        if self.program.phases:
            phase_inputs(pixels, self.program, like.dtype)  # It refuses what is no phase.
            return pixels.to(like.dtype)
        amplitudes = encode(pixels, self.input_shape, like.dtype, self.channels).to(like.dtype)
        return amplitudes[:, None] if self.channels == 1 else amplitudes.movedim(-1, 1)

    def factors(self, x: Tensor | np.ndarray) -> Prepared:
        """The product states that `QLoad` makes of a batch. The model takes them for the images, and saves the SVD."""
        tiling, rank = self.program.tiling, self.program.rank
        if rank is None:
            raise InputError("Only a model with QLoad takes the factors of images.")
        images = self.prepared(x)[:, 0]
        return Prepared(factor(images, rank) if tiling is None else factor_tiles(images, tiling, rank))

    @property
    def _first_stage(self) -> tuple[str, StageLayer]:
        return next((name, layer) for name, layer in self.named_modules() if isinstance(layer, StageLayer))

    def _checksum(self) -> list[int]:
        weights = (p.detach().to("cpu", torch.float32) for p in self.parameters() if p.numel() and not p.is_meta)
        return [zlib.crc32(each.numpy().tobytes()) for each in weights]

    def fingerprints(self, x: Tensor | np.ndarray) -> np.ndarray:
        """The `data.fingerprints` of a batch, as `seen` holds them. This alone decides which images count as copies."""
        pixels = torch.as_tensor(x).detach().cpu()
        recipe = exact_fingerprints if self.program.phases else fingerprints  # Phases see an input's scale.
        return recipe((pixels.float() if pixels.dtype == torch.bfloat16 else pixels).numpy())

    @property
    def temperature(self) -> float:
        """What the logits are divided by for the probabilities and confidences that are shown. Training sets it.

        It is at least 1, so it only softens them. The logits themselves, and so classes and scores, never see it.
        """
        return self._temperature

    @temperature.setter
    def temperature(self, value: float) -> None:
        if not (isinstance(value, int | float) and 1 <= value <= limits.TEMPERATURE):
            raise InputError(f"Expected a temperature from 1 to {limits.TEMPERATURE:g}; got {brief(value)}.")
        self._temperature = float(value)

    @property
    def plain(self) -> bool:
        """Whether the model has its own stages and a linear readout, with no layer added, replaced or hooked."""
        *stages, readout = self.layers
        return (
            len(stages) == len(self.program.stages)
            and type(readout) in (ScaledLinear, nn.Linear, DetectorGroups)
            and all(
                type(layer) in (StageLayer, PhaseLayer, DenseLayer) and layer.engine is self.engine for layer in stages
            )
            and not is_watched(self.layers, *stages, readout)
        )

    def forward(self, x: Tensor | Factors | Prepared) -> Tensor:
        """The (batch, num_classes) logits for a batch of images. A model with `QLoad` also takes their `factors`."""
        if (torch.compiler.is_compiling() and not exporting()) or not self.plain:
            self._check_layers()
            return self.layers(x)
        # Nobody is looking at the probabilities, so the back end may go straight to their weighted sums.
        layers: list[Any] = list(self.layers)
        *stages, readout = layers
        state: Any = x
        for stage in stages:
            state = stage.advance(state)
        if isinstance(readout, DetectorGroups):
            return stages[-1].detect(state, readout.weights(state.angles[-1]))
        sums, bias = stages[-1].detect(state, readout.weight), readout.bias
        scale = readout.in_features if isinstance(readout, ScaledLinear) else 1
        return sums * scale if bias is None else torch.add(bias, sums, alpha=scale)

    def readout(self, probabilities: Tensor) -> Tensor:
        """Apply whatever follows `layers.QDense` to (batch, outcomes) probabilities, which gives the logits."""
        return self.layers[len(self.program.stages) :](probabilities)

    def summary(self) -> str:
        """The architecture, on one line."""
        stages = " -> ".join(map(repr, self.program.stages))
        shape = f"input_shape={self.input_shape}{f', channels={self.channels}' if self.channels > 1 else ''}"
        return f"QCNNClassifier({shape}, num_classes={self.num_classes}, stages=[{stages}])"

    def export_config(self) -> dict[str, Any]:
        """The architecture as plain data, for `from_config`."""
        config: dict[str, Any] = {
            "input_shape": self.input_shape,
            "num_classes": self.num_classes,
            "stages": [stage_config(stage) for stage in self.program.stages],
            "convention": self.convention,
        }
        if self.channels > 1:
            config["channels"] = self.channels
        if isinstance(readout := self.layers.Readout, DetectorGroups):
            config["detector_groups"] = readout.groups
        return config

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """An untrained model from an `export_config`. One that names no convention is MerLin's, so it gives "rx"."""
        required = {"input_shape", "num_classes", "stages"}
        if not (isinstance(config, Mapping) and required <= set(config) and isinstance(config["stages"], list | tuple)):
            raise InputError(
                f"Expected a config with input_shape, num_classes and a list of stages; got {brief(config)}."
            )
        return cls(
            config["input_shape"],
            config["num_classes"],
            [stage_from_config(stage) for stage in config["stages"]],
            config.get("convention", "rx"),
            channels=config.get("channels", 1),
            detector_groups=config.get("detector_groups"),
        )

    @classmethod
    def from_merlin(cls, config: Mapping[str, Any], state_dict: Mapping[str, Tensor]) -> Self:
        """The model that gives the logits of one of MerLin's, from its `export_config()` and its `state_dict()`."""
        if not (isinstance(state_dict, Mapping) and all(isinstance(t, Tensor) for t in state_dict.values())):
            raise InputError(
                f"Expected a state dict of tensors; got {brief(state_dict)}. "
                "If a checkpoint wraps it in another dict, pass that entry."
            )
        model = cls._restore(config, state_dict)
        model.seen = None
        return model

    @classmethod
    def _restore(cls, config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        with torch.random.fork_rng(devices=[]):
            model = cls.from_config(config)
        dtype = next((t.dtype for name, t in tensors.items() if name.endswith(".px")), torch.float32)
        if not all(t.is_floating_point() and t.double().isfinite().all() for t in tensors.values()):
            raise InputError("Expected finite real weights; got NaN, infinity or another kind of number.")
        try:
            model.to(torch.float64 if dtype == torch.float64 else torch.float32).load_state_dict(tensors)
        except RuntimeError as error:
            raise InputError(f"The weights do not match the config. {' '.join(str(error).split())}") from None
        return model

    def save(self, path: str | Path) -> None:
        """Write one safetensors file. An existing file is replaced atomically."""
        self._check_layers()
        config, tensors = self.export_config(), self.state_dict()
        # Nothing is written that `load` would refuse, or read as another model.
        try:
            if _structure(self) != _structure(QCNNClassifier._restore(config, tensors)):
                raise InputError("It has a `forward`, a hook or a layer of your own, and a file holds no code.")
        except InputError as error:
            raise InputError(f"This model could not be loaded again, so save its state_dict(). {error}") from None
        names = self._checked_names([str(name) for name in self.class_names])
        record = Record(config=config, class_names=names, **{name: getattr(self, name) for name in _RECORDED})
        write_model(Path(path), record, tensors, self.seen)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a file from `save` or `train` onto the CPU. Loading never runs code."""
        record, tensors, seen = read_model(Path(path))
        try:
            model = cls._restore(record.config, tensors)
            model.class_names = model._checked_names(record.class_names)
            model._common_light, model.seen = record.common_light, seen
            for name in _RECORDED:
                setattr(model, name, getattr(record, name))
        except InputError as error:
            raise InputError(f"{path} is damaged, or from a newer release. {error}") from None
        return model

    def _checked_names(self, names: list[str]) -> list[str]:
        if len(set(names)) != len(names) or len(names) != self.num_classes:
            raise InputError(f"Expected {self.num_classes} different class names; got {brief(names)}.")
        return names


def _adopt_preparation(model: QCNNClassifier, state_dict: Mapping[str, Any], prefix: str, *_: Any) -> None:
    """Let a whole state dict say how the model prepares pixels. A part of one can only add to that."""
    name, first = model._first_stage
    keys = {f"{prefix}{name}.{buffer}": buffer for buffer in PREPARATION}
    whole = set(model.state_dict(prefix=prefix)) - set(keys) <= set(state_dict)
    like = next(model.parameters(), torch.empty(0))
    for key, buffer in keys.items():
        if key in state_dict:
            setattr(first, buffer, like.new_zeros((model.channels, *model.input_shape) * (buffer == "common_image")))
        elif whole:
            setattr(first, buffer, None)
    if (first.common_image is None) != (first.common_kept is None):
        raise InputError("Expected both `common_image` and `common_kept` among the weights, or neither.")
    if whole:
        model._first_weights = set()


def _structure(model: nn.Module) -> list[tuple[object, ...]]:
    """For the model and each of its modules, the code that a call runs."""
    return [
        (name, type(each).__call__, getattr(each.forward, "__func__", None), has_hooks(each), name and type(each))
        for name, each in model.named_modules()
    ]
