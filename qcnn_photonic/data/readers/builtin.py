"""The built-in sets, made from the recipes of Monbroussou et al., arXiv 2504.20989."""

import itertools
from importlib.metadata import distribution

import numpy as np

# A built-in set is its images, their labels and their parts.
_Made = tuple[np.ndarray, np.ndarray, list[str]]


def _digits() -> _Made:
    # The file behind scikit-learn's load_digits. Importing that would take longer than a short training run.
    path = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(path), delimiter=",", dtype=np.uint8)
    return table[:, :-1].reshape(-1, 8, 8), table[:, -1], ["train"] * len(table)


def _digits_01() -> _Made:
    images, labels, _ = _digits()
    rows = np.flatnonzero(labels < 2)[: 154 + 200]
    return images[rows], labels[rows], ["train"] * 154 + ["test"] * 200


def _bars_and_stripes() -> _Made:
    # The order of the draws is that of XanaduAI/qml-benchmarks, and fixes the paper's exact images.
    random = np.random.RandomState(42)
    images, labels = np.empty((1200, 4, 4)), np.empty(1200, int)
    for i in range(1200):
        labels[i] = random.rand() <= 0.5
        lines = np.where(random.rand(4) > 0.5, 1.0, -1.0)
        images[i] = (lines if labels[i] else lines[:, None]) + random.normal(0, 0.5, (4, 4))
    rows = np.r_[:400, 1000:1200]
    return images[rows], labels[rows], ["train"] * 400 + ["test"] * 200


def _custom_bas() -> _Made:
    # RandomState, because numpy never changes its stream.
    random = np.random.RandomState(0)
    half = np.pi / 2
    grid = list(itertools.product((0, half, np.pi), repeat=3))
    bases = (
        [(*rows, half, 1.91, half, np.pi) for rows in grid if rows != (half, half, half)],
        [(half, half, half, half, *columns) for columns in grid],
    )
    labels = random.randint(2, size=600)
    angles = np.array([bases[label][random.randint(len(bases[label]))] for label in labels])
    angles += random.normal(0, (0.2, 0.2, 0.2, 0.15, 0.2, 0.2, 0.2), angles.shape)
    s, c = np.abs(np.sin(angles.T / 2)), np.abs(np.cos(angles.T / 2))
    rows = [s[0] * s[1], s[0] * c[1], c[0] * c[2], c[0] * s[2]]
    columns = [
        s[3] * s[4] * s[5],
        s[3] * s[4] * c[5],
        c[3] * s[6] + s[3] * c[4] * c[6],
        s[3] * c[4] * s[6] - c[3] * c[6],
    ]
    images = np.einsum("in,jn->nij", rows, columns)
    return images / np.abs(images).sum(axis=(1, 2), keepdims=True), labels, ["train"] * 400 + ["test"] * 200


BUILT_IN = {"digits": _digits, "digits-01": _digits_01, "bas": _bars_and_stripes, "custom-bas": _custom_bas}
