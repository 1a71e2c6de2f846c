"""Built-in sets, labels, resampling and the split."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from sklearn.datasets import load_digits

from qcnn_photonic.data import Dataset, fingerprints, held_out, hold_out, load, recognised
from qcnn_photonic.data.identity import coarse_fingerprints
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


def test_digits_are_scikit_learns_without_importing_it():
    data, theirs = load("digits"), load_digits()
    np.testing.assert_array_equal(data.images, theirs.images)
    np.testing.assert_array_equal(data.targets(data.classes()), theirs.target)
    script = "import sys, qcnn_photonic.data as d; d.load('digits'); sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("size", "fingerprint", "first"),
    [
        (None, "786ad9fbbd2f3603", "digits, row 1119"),
        ((6, 6), "df5a7da77e5dd0a2", "digits, row 1295"),
        ((12, 12), "523081186fe4a70a", "digits, row 764"),
    ],
)
def test_a_seed_keeps_its_split(size, fingerprint, first):
    _, test, memo = hold_out(load("digits", size=size), seed=0)
    assert (memo["fingerprint"][:16], test.origins[0]) == (fingerprint, first)


@pytest.mark.parametrize("offset", [0, 1000])
def test_rescaled_images_are_recognised_and_others_are_not(offset):
    images = load("digits").images + np.float32(offset)
    seen = fingerprints(images[:1000])
    for copy in (images.astype(np.uint16), images / 255, images[:, None] * np.float64(1e-20), images * 0.7):
        assert recognised(copy, seen).tolist() == [True] * 1000 + [False] * 797


def test_rounding_often_moves_a_fingerprint_and_never_hides_an_image():
    images = np.random.RandomState(0).rand(50_000, 4, 4).astype(np.float32)
    seen, copies = fingerprints(images), images / 255 * np.float32(0.7)
    assert len(set(seen)) == len(images)
    assert (fingerprints(copies) != seen).any()
    assert recognised(copies, seen).all()


def test_saved_fingerprints_keep_their_meaning():
    images = [[[1, 2], [3, 4]], [[5, 5], [5, 5]], [[0, 0], [0, 0]]]
    assert coarse_fingerprints(images).tolist() == [5163038679683510402, 164089498892638103, 0]
    assert fingerprints(images).tolist() == [6774107991868271653, 7592243398022313048, 0]


def test_a_sample_of_sorted_data_is_fair_and_repeats():
    digits = load("digits")
    data = digits.subset(np.argsort(digits.labels, kind="stable"))
    sample = data.sample(50)
    assert Counter(sample.labels) == dict.fromkeys("0123456789", 5)
    assert sample.labels.tolist() == sorted(sample.labels)
    assert set(sample.origins) < set(data.sample(51).origins)
    assert set(Dataset(digits.images / 255, digits.labels, digits.origins).sample(50).origins) == set(sample.origins)
    unlabelled = Dataset(data.images, None, data.labels).sample(500)
    assert max(abs(count - 50) for count in Counter(unlabelled.origins).values()) < 4 * 6  # four standard deviations
    assert Counter(numbered("a" * 90 + "b" * 10).sample(20).labels) == {"a": 18, "b": 2}
    assert len(data.sample(None)) == len(data.sample(5000)) == 1797
    with pytest.raises(InputError, match="number of images"):
        data.sample(0)


def test_classes_are_picked_by_name_or_number():
    data = numbered("0120")
    assert data.only([" 2", 0.0]).origins.tolist() == ["f, row 0", "f, row 2", "f, row 3"]
    for classes, message in (([0, 7], "from '0', '1', '2'; got '7'"), ([], "got none"), ("01", "list of classes")):
        with pytest.raises(InputError, match=message):
            data.only(classes)


@pytest.mark.parametrize("noise", [1e-2, 1e-3, 2e-5])
def test_images_that_are_all_much_alike_are_not_taken_for_copies(noise):
    rng = np.random.default_rng(0)
    images = (rng.random((1, 8, 8)) + rng.normal(0, noise, (1200, 8, 8))).astype(np.float32)
    assert recognised(images * 3, fingerprints(images[:1000])).tolist() == [True] * 1000 + [False] * 200
    assert not recognised(-images, fingerprints(images)).any()


def test_a_data_loader_gives_batches_of_images_and_class_indices():
    from torch.utils.data import DataLoader

    data = load("digits").only([3, 7, 9])
    x, y = next(iter(DataLoader(data, batch_size=len(data))))
    np.testing.assert_array_equal(x, data.batch())
    assert y.tolist() == [["3", "7", "9"].index(label) for label in data.labels]
    nines = data.subset(data.labels == "9")
    assert {index for _, index in nines} == {2}
    unlabelled = Dataset(np.ones((5, 3, 2, 2), np.float32), None, np.arange(5))
    assert [batch.shape for batch in DataLoader(unlabelled, batch_size=3)] == [(3, 3, 2, 2), (2, 3, 2, 2)]
