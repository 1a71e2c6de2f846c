"""The fixtures of shortcuts.py change no result."""

import numpy as np
import torch
from networks import images, seeded
from perceval.serialization import OutputArchive, Serialization

from qcnn_photonic.backends import VirtualChip
from qcnn_photonic.counts import diagnosis
from qcnn_photonic.counts.mesh_error import MeshModel


def test_an_indexed_archive_writes_the_same_text(request):
    angles = np.random.default_rng(0).random(5).tolist()
    rows = [{"circuit_params": dict(zip("abc", angles[first:], strict=False)), "shots": 9} for first in (0, 1, 1, 2)]

    def written():
        Serialization.serialize(rows, archive := OutputArchive())
        return archive.to_text()

    plain = written()
    request.getfixturevalue("indexed_archives")
    assert written() == plain


def test_shared_mesh_models_give_the_same_estimates(monkeypatch):
    model = seeded((4, 4), 2)

    def estimates():
        for chip, seed in [("ascella", 0), ("ascella", 1), ("belenos", 1)]:
            model.backend = VirtualChip(chip, "probed", 100_000, seed=seed)
            found = model.estimate(images(model))
            yield found.logits, found.logit_errors

    shared = list(estimates())
    monkeypatch.setattr(diagnosis, "MeshModel", MeshModel)
    torch.testing.assert_close(shared, list(estimates()), rtol=0, atol=0)
