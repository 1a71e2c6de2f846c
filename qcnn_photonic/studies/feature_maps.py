"""What each stage of a network does to an image."""

import numpy as np
import torch

from ..backends import Simulator
from ..data import Dataset
from ..errors import whole_number
from ..model import QCNNClassifier
from ..training.devices import device_of
from ..workflows import running_on
from ..workflows.images import own_classes
from .runs import Table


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
        chance that the lowest mode with a photon is `row` and the highest is `column`.
    """
    images, rng = whole_number("images", images, 1, 64), np.random.default_rng(seed)
    data = own_classes(model, data)
    drawn = data.subset(rng.permutation(len(data)))
    firsts = np.unique(drawn.labels, return_index=True)[1].tolist() if drawn.labels is not None else []
    drawn = drawn.subset(list(dict.fromkeys([*sorted(firsts), *range(min(images, len(drawn)))]))[:images])
    x, dense = torch.from_numpy(drawn.batch()).to(device_of(model)), model.program.dense
    with torch.no_grad(), running_on(model, Simulator()):
        outcomes = model.probabilities(x).cpu().double().numpy()
        maps = {"input": x.double().square().sum(1)}
        for depth, step in enumerate(model.program.front, 1):
            chances = model.layers[:depth](x).probabilities()
            maps[step.name] = chances.reshape(*chances.shape[:3], -1).sum(3)
    tables = {name: (each / each.sum((1, 2), keepdim=True)).cpu().numpy() for name, each in maps.items()}
    tables[dense.name], modes = np.zeros((len(x), dense.modes, dense.modes)), np.array(dense.outcomes)
    np.add.at(tables[dense.name], (np.arange(len(x))[:, None], modes[:, 0], modes[:, -1]), outcomes)
    labels = [""] * len(drawn) if drawn.labels is None else drawn.labels.tolist()
    return [
        {"image": origin, "label": label, "stage": name, "row": row, "column": column, "probability": float(chance)}
        for i, (origin, label) in enumerate(zip(drawn.origins.tolist(), labels, strict=True))
        for name, table in tables.items()
        for (row, column), chance in np.ndenumerate(table[i])
    ]
