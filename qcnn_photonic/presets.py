"""Ready-made networks: one for each chip, and the paper's two circuits."""

from collections.abc import Sequence
from typing import Any

from .chip.hardware import load_hardware
from .errors import InputError, brief, check_choice
from .model import QCNNClassifier, TrainedFor

__all__ = ["preset"]

# None has a QMerge, which would dump three pairs of photons in four. Without one, the dense mesh includes any conv.
_FOR_CHIPS = {
    "belenos": ("belenos", 12, "QLoad(2), QDense(bunching=False)"),
    "ascella": ("ascella", 6, "QLoad(2), QDense(bunching=False)"),
    "ascella-tiled": ("ascella", 18, "QTile(6, 4), QLoad(1), QDense(bunching=False)"),
}
"""The chip, the images' side and the stages of each."""

PHASES, PHASE_STAGES, PHASE_SIZE = "ascella-phases", "QPhase(12, passes=2), QDense(bunching=False)", (12, 12)
"""The preset for any data, its stages, and the size that the command line gives its images."""

_OF_THE_PAPER: dict[str, dict[str, Any]] = {
    "paper-4x4": {
        "input_shape": (4, 4),
        "stages": "QConv(2, 2), QPool(2), QDense(empty_modes=2, mesh=(2, 1, 3, 0, 2, 4, 1, 3))",
        "detector_groups": [[2, 3]],
    },
    "paper-8x8": {"input_shape": (8, 8), "detector_groups": [[0, 1]]},
}


def table_stages(columns: int) -> str:
    """The default for a table. Where a pass is a single layer, two of them often miss a column's curved effect."""
    return f"QPhase(12, passes={3 if columns <= 12 else 2}), QDense(bunching=False)"


def preset(name: str, num_classes: int = 2, shape: Sequence[int] = (1, *PHASE_SIZE)) -> QCNNClassifier:
    """An untrained model. The command line resamples images to its size.

    Args:
        name: "belenos" and "ascella" fit that chip whole, under the "routed" lowering, in two settings per image.
            They give every mode to the dense stage, with no conv and no pool, and have `trained_for`
            set. "ascella-tiled" does the same with each of 16 tiles, at one setting per tile, and is the most
            accurate. "paper-4x4" and "paper-8x8" are the paper's circuits, which are read out by detector groups,
            and take images undimmed. All those take grey images. "ascella-phases" writes any data as phases, in one
            setting per input.
        num_classes: The number of logits. The paper's circuits have two.
        shape: For "ascella-phases", one input's (channels, *axes). That of a table's row is (1, 1, columns).

    Examples:
        >>> model = preset("belenos", num_classes=10)
        >>> model.input_shape, model.trained_for.lowering
        ((12, 12), 'routed')
        >>> [sum(p.numel() for p in preset(name).parameters()) for name in ("paper-4x4", "paper-8x8")]
        [10, 30]
    """
    check_choice("The preset", name, (PHASES, *_FOR_CHIPS, *_OF_THE_PAPER))
    if name == PHASES:
        channels, *axes = shape
        model = QCNNClassifier(axes, num_classes, PHASE_STAGES, channels=channels)
        model.resample, model.trained_for = axes[0] > 1, TrainedFor(load_hardware("ascella"), "folded")
    elif name in _OF_THE_PAPER:
        if num_classes != 2:
            raise InputError(
                f"Expected two classes for the preset {name}; got {brief(num_classes)}. "
                f"The presets {', '.join((PHASES, *_FOR_CHIPS))} take any number."
            )
        model = QCNNClassifier(num_classes=num_classes, **_OF_THE_PAPER[name])
        model.resample, model.common_light = True, 1
    else:
        chip, side, stages = _FOR_CHIPS[name]
        model = QCNNClassifier((side, side), num_classes, stages)
        model.resample, model.trained_for = True, TrainedFor(load_hardware(chip), "routed")
    return model
