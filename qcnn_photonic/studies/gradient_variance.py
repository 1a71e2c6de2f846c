"""The variance of a network's gradient at random angles, against the size of its images."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from .._support import limits
from .._support.threads import useful_threads
from ..data import Dataset
from ..errors import InputError, whole_number
from ..model import QCNNClassifier
from ..network.program import Program, Shape
from ..network.stages import QConv, QTile, Stage
from ..training.devices import device_of
from .runs import Keep, Progress, spread
from .table import Row, Table
from .trials import rebuilt

_SIDES = (4, 6, 8, 12, 16, 24, 32)


def gradients(
    model: QCNNClassifier,
    data: Dataset,
    *,
    sides: Sequence[int] = _SIDES,
    draws: int = 300,
    seed: int = 0,
    keep: Keep = None,
    progress: Progress = None,
) -> Table:
    """The variance of the gradient at random angles, against the image's size. A barren plateau would show here.

    The gradient is that of the chance that every photon leaves in the first half of the dense stage's modes, so no
    readout plays a part. Each draw takes every angle uniformly from 0 to 2π, and one image.

    Args:
        model: Gives the stages and the device. A conv that is as wide as its register grows with the image.
            A `QTile` is left out, so that the sides are those of the one tile that the circuit takes.
        data: Images, which are resampled to each size, and then prepared as for a new model.
        sides: The sides to try. Those that the stages do not fit are left out.
        draws: The number of draws at each size.
        seed: Draws the angles and the images.
        keep: A file for finished runs. The same call again takes them from it.
        progress: Called with the runs done and the runs in all.

    Returns:
        Rows of `side`, dense `modes`, `stage`, its number of `angles`, and their mean `variance`.
    """
    program, draws = model.program, whole_number("draws", draws, 2, 10**6)
    if len(program.input_shape) != 2:
        raise InputError(f"Expected a model for images; got one for inputs of shape {program.input_shape}.")
    data, runs = data.sample(draws), []
    for side in sides:
        height, width = (whole_number("A side", side, 1, limits.SIDE) if own > 1 else 1 for own in program.input_shape)
        shape = height, width
        with suppress(InputError):
            like = rebuilt(model, seed, stages=_grown(program, shape), input_shape=shape, detector_groups=None)
            runs.append((_variances, like, data.resampled(shape), draws, seed))
    if not runs:
        raise InputError(f"The model's stages fit none of the sides {list(sides)}. Pass `sides` that its pools divide.")
    return Table(row for rows in spread(runs, keep, progress) for row in rows)


def _grown(program: Program, shape: Shape) -> Iterator[Stage]:
    """The stages for images of another shape. A conv that is as wide as its register stays so."""
    for step, stage in zip((*program.front, None), program.stages, strict=True):
        if isinstance(stage, QConv) and step and stage.kernel_size == stage.stride == max(step.shape[:2]) > 2:
            width = max(2, stage.kernel_size * max(shape) // max(program.registers[:2]))
            yield replace(stage, kernel_size=width, stride=width)
        elif not isinstance(stage, QTile):
            yield stage


def _variances(model: QCNNClassifier, data: Dataset, draws: int, seed: int) -> list[Row]:
    """The rows for one size, one for each stage that has angles."""
    model.double().dim_common_image(data.batch())
    device = device_of(model)
    dense, rng = model.program.dense, np.random.default_rng(seed)
    in_first_half = torch.tensor([max(modes) < dense.modes // 2 for modes in dense.outcomes], device=device)
    angles, x, found = dict(model.layers[:-1].named_parameters()), torch.from_numpy(data.batch()).to(device), []
    with useful_threads(), torch.enable_grad():
        for image in rng.integers(len(x), size=draws):
            for own in angles.values():
                own.data.copy_(torch.from_numpy(rng.uniform(0, 2 * math.pi, len(own))))
            chance = (model.probabilities(x[image][None]) * in_first_half).sum()
            found.append(torch.autograd.grad(chance, list(angles.values())))
    sizes = {"side": max(data.size), "modes": dense.modes}
    return [
        sizes | {"stage": name.split(".")[0], "angles": len(own[0]), "variance": torch.stack(own).var(0).mean().item()}
        for name, own in zip(angles, zip(*found, strict=True), strict=True)
        if len(own[0])
    ]
