"""What each stage of a network does to an image."""

from typing import cast

import numpy as np
import torch

from ..backends import Simulator
from ..data import Dataset
from ..errors import whole_number
from ..model import QCNNClassifier
from ..model.phase_layer import PhaseLayer
from ..network.program import Program
from ..training.devices import device_of
from ..workflows import running_on
from ..workflows.images import own_classes
from .table import Table


def features(model: QCNNClassifier, data: Dataset, *, images: int = 4, seed: int = 0) -> Table:
    """What each stage does to a few images, on the ideal simulator.

    Args:
        model: A model for grey or colour images.
        data: The images to draw from, each of another of the model's classes as far as there are classes.
        images: The number of images to show.
        seed: Draws the images.

    Returns:
        Rows of `image`, `label`, `stage`, `row`, `column` and `probability`. Before the dense stage, that is the
        chance of finding the row and the column photon there, given that no light was dumped. After it, it is the
        chance that the lowest mode with a photon is `row` and the highest is `column`. The maps of an image's tiles
        stand side by side, each times its tile's share. The stage "input" is `model.prepared`. A `QPhase`
        has no registers, and so no map, and its "input" is the squares of the standardised values above their lowest.
    """
    images, rng = whole_number("images", images, 1, 64), np.random.default_rng(seed)
    data = own_classes(model, data)
    drawn = data.subset(rng.permutation(len(data)))
    firsts = np.unique(drawn.labels, return_index=True)[1].tolist() if drawn.labels is not None else []
    drawn = drawn.subset(list(dict.fromkeys([*sorted(firsts), *range(min(images, len(drawn)))]))[:images])
    x, dense = torch.from_numpy(drawn.batch()).to(device_of(model)), model.program.dense
    with torch.no_grad(), running_on(model, Simulator()):
        outcomes = model.probabilities(x).cpu().double().numpy().reshape(-1, dense.outcome_count)
        inputs = model.prepared(x).double()
        if model.program.phases:
            inputs = cast(PhaseLayer, model.layers.QPhase).standardised(inputs)
            inputs = inputs - inputs.amin((1, 2, 3), keepdim=True) + 1e-9
        maps = {"input": inputs.square().sum(1)}
        for depth, step in enumerate(() if model.program.phases else model.program.front, 1):
            state = model.layers[:depth](x)
            chances = state.probabilities()
            chances = chances.reshape(*chances.shape[:3], -1).sum(3)
            kept = state.join(torch.nn.functional.normalize(chances.flatten(1), p=1))
            maps[step.name] = _mosaic(kept.view_as(chances), model.program)
    modes, pairs = np.array(dense.outcomes), np.zeros((len(outcomes), dense.modes, dense.modes))
    np.add.at(pairs, (np.arange(len(outcomes))[:, None], modes[:, 0], modes[:, -1]), outcomes)
    maps[dense.name] = _mosaic(torch.from_numpy(pairs), model.program)
    tables = {name: (each / each.sum((1, 2), keepdim=True)).cpu().numpy() for name, each in maps.items()}
    labels = [""] * len(drawn) if drawn.labels is None else drawn.labels.tolist()
    return Table(
        {"image": origin, "label": label, "stage": name, "row": row, "column": column, "probability": float(chance)}
        for i, (origin, label) in enumerate(zip(drawn.origins.tolist(), labels, strict=True))
        for name, table in tables.items()
        for (row, column), chance in np.ndenumerate(table[i])
    )


def _mosaic(maps: torch.Tensor, program: Program) -> torch.Tensor:
    """Lay out the (images · tiles, rows, columns) maps of each image's tiles as the tiles lie in the image."""
    if program.tiling is None:
        return maps
    by_place = maps.unflatten(0, (-1, *program.tiling.grid))
    return by_place.transpose(2, 3).flatten(3).flatten(1, 2)
