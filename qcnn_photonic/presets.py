"""Ready-made networks: one for each chip, and the paper's two circuits."""

from typing import Any

from .chip.hardware import load_hardware
from .errors import InputError, brief
from .model import QCNNClassifier, TrainedFor

__all__ = ["preset"]

_SHAPES = {"belenos": (12, 12), "ascella": (6, 6)}

_CHIP_STAGES = "QLoad(2), QDense(bunching=False)"
"""There is no QMerge, which would dump three pairs of photons in four. The dense mesh then includes any conv."""

_OF_THE_PAPER: dict[str, dict[str, Any]] = {
    "paper-4x4": {
        "input_shape": (4, 4),
        "stages": "QConv(2, 2), QPool(2), QDense(empty_modes=2, mesh=(2, 1, 3, 0, 2, 4, 1, 3))",
        "detector_groups": [[2, 3]],
    },
    "paper-8x8": {"input_shape": (8, 8), "detector_groups": [[0, 1]]},
}


def preset(name: str, num_classes: int = 2) -> QCNNClassifier:
    """An untrained model for grey images.

    Args:
        name: "belenos" and "ascella" fit that chip whole, under the "routed" lowering, in two settings per image.
            They give every mode to the dense stage, with no conv and no pool, and have `resample` and `trained_for`
            set. "paper-4x4" and "paper-8x8" are the paper's circuits, which are read out by detector groups.
        num_classes: The number of logits. The paper's circuits have two.

    Examples:
        >>> model = preset("belenos", num_classes=10)
        >>> model.input_shape, model.trained_for.lowering
        ((12, 12), 'routed')
        >>> [sum(p.numel() for p in preset(name).parameters()) for name in ("paper-4x4", "paper-8x8")]
        [10, 30]
    """
    if name not in (names := (*_SHAPES, *_OF_THE_PAPER)):
        raise InputError(f"Expected the preset {', '.join(names[:-1])} or {names[-1]}; got {brief(name)}.")
    if name in _OF_THE_PAPER:
        if num_classes != 2:
            raise InputError(
                f"Expected two classes for the preset {name}; got {brief(num_classes)}. "
                f"The presets {' and '.join(_SHAPES)} take any number."
            )
        return QCNNClassifier(num_classes=num_classes, **_OF_THE_PAPER[name])
    model = QCNNClassifier(_SHAPES[name], num_classes, _CHIP_STAGES)
    model.resample, model.trained_for = True, TrainedFor(load_hardware(name), "routed")
    return model
