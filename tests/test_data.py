"""Built-in sets, labels, resampling and the split."""

import json
from collections import Counter

import numpy as np
import pytest

from qcnn_photonic.data import Dataset, held_out, hold_out, load
from qcnn_photonic.data.labels import label_text
from qcnn_photonic.errors import InputError


def numbered(labels):
    images = np.arange(1, 4 * len(labels) + 1, dtype=np.float32).reshape(-1, 2, 2)
    return Dataset(images, np.array(list(labels)), np.array([f"f, row {i}" for i in range(len(labels))]))


@pytest.mark.parametrize(
    ("name", "side", "train", "test", "classes"),
    [("bas", 4, 400, 200, 2), ("custom-bas", 4, 400, 200, 2), ("digits-01", 8, 154, 200, 2)],
)
def test_the_papers_sets_keep_their_split(name, side, train, test, classes):
    data = load(name)
    assert data.images.shape == (train + test, side, side)
    assert data.test.tolist() == [False] * train + [True] * test
    assert len(data.classes()) == classes
    assert set(hold_out(data, seed=5)[1].origins) == set(data.origins[train:])


def test_bas_starts_with_the_papers_first_row():
    np.testing.assert_allclose(load("bas").images[0, 0], [1.1395, 1.5053, 0.7096, -1.2626], atol=1e-4)


def test_custom_bas_images_are_outer_products_that_vary_by_class():
    data = load("custom-bas")
    np.testing.assert_allclose(np.abs(data.images).sum(axis=(1, 2)), 1, atol=1e-6)
    assert np.linalg.svd(data.images, compute_uv=False)[:, 1].max() < 1e-6
    row_spread = np.abs(data.images).sum(axis=2).std(axis=1)
    assert row_spread[data.labels == "0"].mean() > 3 * row_spread[data.labels == "1"].mean()


@pytest.mark.parametrize("value", [3, 3.0, "3", " 3", b"3", "3.0", "3.000e+00", np.float32(3), "\uff13"])
def test_a_number_has_one_spelling(value):
    assert label_text(value) == "3"


@pytest.mark.parametrize("name", ["007", "1.10", "1e5", "nan", "NA", "=1+1", "caf\xe9", "9" * 30])
def test_other_names_survive(name):
    assert label_text(name) == name


def test_classes_are_in_natural_order():
    names = ["-1", "2", "10", "apple", "Bee", "cell2", "cell10"]
    assert numbered(names[::-1]).classes() == names


def test_targets_follow_the_model_and_name_an_unknown_label():
    data = numbered("abca")
    assert data.targets(["c", "a", "b"]).tolist() == [1, 2, 0, 1]
    with pytest.raises(InputError, match="f, row 2 has the label 'c'"):
        data.targets(["a", "b"])
    with pytest.raises(InputError, match="f, row 0 has no label"):
        Dataset(data.images, None, data.origins).targets(["a"])


def test_resampling_averages_over_area(tmp_path):
    np.savez(tmp_path / "d.npz", x=[[[-3, 0, 6], [-3, 0, 0]], [[1, 1, 1], [-1, -1, -1]]], y=[0, 1])
    assert load(tmp_path / "d.npz", size=(2, 2)).images[0].tolist() == [[-2, 4], [-2, 0]]
    assert load(tmp_path / "d.npz", size=(4, 3)).images[1, :, 0].tolist() == [1, 1, -1, -1]
    with pytest.raises(InputError, match="row 1 is blank once resampled to 1×3"):
        load(tmp_path / "d.npz", size=(1, 3))


def test_digits_split_is_stratified_seeded_and_mixed():
    data = load("digits")
    assert data.test is None
    train, test, memo = hold_out(data, seed=0)
    assert sorted([*train.origins, *test.origins]) == sorted(data.origins)
    assert Counter(test.labels) == {name: round(n / 5) for name, n in Counter(data.labels).items()}
    assert len(set(test.labels[:30])) >= 8
    assert hold_out(data, seed=1)[2] != memo
    shuffled = data.subset(np.random.default_rng(0).permutation(len(data)))
    assert hold_out(shuffled, seed=0)[2] == memo
    np.testing.assert_array_equal(held_out(shuffled, json.loads(json.dumps(memo))).images, test.images)


@pytest.mark.parametrize("fraction", [0.01, 0.99])
def test_every_class_keeps_a_training_image(fraction):
    train, test, _ = hold_out(numbered("abbccc"), seed=0, fraction=fraction)
    assert (train.classes(), test.classes()) == (["a", "b", "c"], ["b", "c"])
    with pytest.raises(InputError, match="Nothing can be held out"):
        hold_out(numbered("abc"), seed=0, fraction=fraction)


def test_a_saved_memo_still_finds_its_images():
    memo = {"fingerprint": "29c54783bef867dbe64d16ba4b5c50f2988b8860d866679e482a3150a5d13f93", "test": "RA=="}
    assert held_out(numbered("aaabbb"), memo).origins.tolist() == ["f, row 3", "f, row 0"]
    assert held_out(numbered("aaabba"), memo) is None
    assert held_out(numbered("aaabbbb"), memo) is None


@pytest.mark.parametrize(
    "change",
    [{"test": "!"}, {"test": 3}, {"test": "AA=="}, {"test": "/w=="}, {"test": "gAA="}, {"fingerprint": ""}],
)
def test_a_damaged_memo_is_reported(change):
    data = numbered("aaabbb")
    for memo in (hold_out(data, seed=0)[2] | change, change, None):
        with pytest.raises(InputError, match="damaged"):
            held_out(data, memo)
