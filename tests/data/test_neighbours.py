"""Small sets are searched pair by pair, and large ones with a tree. Both must recognise the same images."""

import numpy as np

from qcnn_photonic.data import fingerprints, identity, load, recognised


def test_both_searches_agree(monkeypatch):
    images = load("digits").images
    noise = np.random.default_rng(0).normal(size=images.shape) * np.geomspace(1e-3, 0.3, len(images))[:, None, None]
    by_pairs = recognised(images + noise, fingerprints(images[::2]))
    monkeypatch.setattr(identity, "_PAIRS_WORTH_A_TREE", 0)
    assert 0.1 < by_pairs.mean() < 0.45
    assert recognised(images + noise, fingerprints(images[::2])).tolist() == by_pairs.tolist()
