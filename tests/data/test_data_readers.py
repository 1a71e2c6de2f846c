"""Each format gives the same images and labels, or a message that names the cause."""

import struct
import zipfile
import zlib

import numpy as np
import pytest
from data_files import FLAT, PIXELS, SPLIT, X, Y, assert_is_sample, csv_text, idx, npz, picture, pictures, table

from qcnn_photonic._support import limits
from qcnn_photonic.data import held_out, hold_out, load
from qcnn_photonic.errors import InputError


@pytest.mark.parametrize("size", [None, (3, 2), (6, 6)])
def test_every_form_gives_the_same_split(tmp_path, size):
    np.save(tmp_path / "x.npy", X[::-1] * 1.0)
    np.save(tmp_path / "y.npy", Y[::-1] * 1.0)
    idx(tmp_path / "a-labels-idx1-ubyte.gz", Y)
    train, test, memo = hold_out(load(npz(tmp_path, x=X, y=Y), size=size), seed=3)
    for source in (
        tmp_path / "x.npy",
        idx(tmp_path / "a-images-idx3-ubyte.gz", X),
        pictures(tmp_path / "grey"),
        pictures(tmp_path / "colour", np.stack([X] * 3, -1)),
        table(tmp_path, csv_text()),
    ):
        data = load(source, size=size)
        other_train, other_test, other_memo = hold_out(data, seed=3)
        assert other_memo == memo
        for ours, theirs in ((train, other_train), (test, other_test), (test, held_out(data, memo))):
            np.testing.assert_array_equal(ours.images, theirs.images)
            np.testing.assert_array_equal(ours.labels, theirs.labels)


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": FLAT, "Y": Y[:, None]},
        {"Images": X[:, None], "LABELS": Y[None], "image_ids": np.arange(6)},
        {"data": X[..., None], "target": Y * 1.0, "target_names": np.array([{}])},
        {"data": FLAT, "images": X, "target": Y.astype("S")},
        {"arr_0": np.stack([X] * 3, -1), "arr_1": np.eye(11)[Y]},
        {"x": np.stack([X] * 3, 1).astype(">f8"), "y": [f" {y}" for y in Y]},
    ],
    ids=lambda arrays: "-".join(arrays),
)
def test_npz_keys_and_layouts(tmp_path, arrays):
    assert_is_sample(load(npz(tmp_path, **arrays)))


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "trainX trainY testX testY",
        "train_images train_labels test_images test_labels",
        "X_train y_train X_val y_val",
    ],
)
def test_npz_with_its_own_split(tmp_path, keys):
    arrays = dict(zip(keys.split(), (X[:4], Y[:4], X[4:], Y[4:]), strict=True))
    assert_is_sample(load(npz(tmp_path, **arrays)), SPLIT)


def test_arrays_of_no_part_beside_a_test_part_are_trained_on(tmp_path):
    assert_is_sample(load(npz(tmp_path, x=X[:4], y=Y[:4], x_test=X[4:], y_test=Y[4:])), SPLIT)


def with_row_2(value):
    images = X.astype(float)
    images[2] = value
    return {"x": images, "y": Y}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (with_row_2(0), r"d.npz\[x\], row 2 is blank"),
        (with_row_2(np.nan), "row 2 has a value that is NaN"),
        (with_row_2(1e60), "row 2 .* range of float32"),
        (with_row_2(1e-60), "row 2 .* range of float32"),
        ({"x": X, "y": [0, 1, np.nan, 0, 1, 0]}, "row 2 has no label"),
        ({"x": X, "y": Y[:5]}, "needs 6 labels"),
        ({"x": X, "y": np.ones((6, 2))}, "row 0: .* one-hot"),
        ({"x": X, "y": Y.astype(object)}, r"\[y\]: it holds Python objects"),
        ({"x": X, "y": ["cat"] * 5 + ["Cat"]}, r"'Cat' \(.*row 5\) and 'cat'"),
        ({"x": X * 1j, "y": Y}, "real numbers"),
        ({"x": X[:0], "y": Y[:0]}, "no images"),
        ({"x": np.ones((6, 785)), "y": Y}, r"785 pixels.*`shape=\(1, 785\)`"),
        ({"x": X}, "has no labels"),
        ({"x": X, "labels": Y, "target": Y}, "both labels and target"),
        ({"foo": X, "bar": Y}, "got 'bar', 'foo'"),
    ],
)
def test_bad_arrays_name_the_cause(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load(npz(tmp_path, **arrays))


def test_shape_is_a_hint_for_flat_rows(tmp_path):
    path = npz(tmp_path, x=FLAT, y=Y)
    np.testing.assert_array_equal(load(path, shape=(2, 8)).images, X.reshape(6, 2, 8))
    assert_is_sample(load(path, shape=(8, 8)))


def test_npy_files_find_their_own_labels(tmp_path):
    for name, array in {"x": X, "y": Y, "images": X[::-1], "labels": Y[::-1], "y_test": Y[:2]}.items():
        np.save(tmp_path / f"{name}.npy", array)
    assert_is_sample(load(tmp_path / "x.npy"))
    assert_is_sample(load(tmp_path / "images.npy").subset(slice(None, None, -1)))
    with pytest.raises(InputError, match="holds labels"):
        load(tmp_path / "y.npy")


@pytest.mark.parametrize(
    ("stored", "shape", "expected"),
    [
        ((4, 4), None, (1, 4, 4)),
        ((5, 7), None, (1, 5, 7)),
        ((2, 4), (2, 4), (1, 2, 4)),
        ((16,), None, (1, 4, 4)),
        ((8, 8, 3), None, (1, 8, 8)),
        ((3, 16), None, (3, 4, 4)),
        ((16, 16), (4, 4), (16, 4, 4)),
    ],
)
def test_unlabelled_npy_is_one_image_or_several(tmp_path, stored, shape, expected):
    np.save(tmp_path / "image.npy", np.ones(stored))
    np.save(tmp_path / "labels.npy", np.arange(50))
    data = load(tmp_path / "image.npy", shape=shape, labelled=False)
    assert (data.images.shape, data.labels) == (expected, None)


@pytest.mark.parametrize("endings", [["-idx{}-ubyte.gz"], [".idx{}-ubyte"], ["-idx{}-ubyte", "-idx{}-ubyte.gz"]])
def test_mnist_folder_has_the_official_split(tmp_path, endings):
    for ending in endings:
        for part, rows in (("train", slice(4)), ("t10k", slice(4, 6))):
            idx(tmp_path / f"{part}-images{ending.format(3)}", X[rows])
            idx(tmp_path / f"{part}-labels{ending.format(1)}", Y[rows])
    assert_is_sample(load(tmp_path), SPLIT)


def test_headers_that_promise_too_much_are_refused(tmp_path):
    (tmp_path / "x.idx").write_bytes(struct.pack(">4I", 0x803, 2**32 - 1, 28, 28))
    with pytest.raises(InputError, match=r"by its header.*limit"):
        load(tmp_path / "x.idx")
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "u1", "fortran_order": False, "shape": (10**14,)})
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(tmp_path / "x.npy", "x.npy")
    for name in ("x.npy", "x.npz"):
        with pytest.raises(InputError, match=f"Cannot read .*{name}"):
            load(tmp_path / name, labelled=False)
    png = picture(tmp_path / "a.png", X[0]).read_bytes()
    header = b"IHDR" + struct.pack(">2I", 12_000, 12_000) + png[24:29]
    (tmp_path / "a.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(InputError, match=r"12,000×12,000.*limit"):
        load(tmp_path / "a.png", labelled=False)


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="from 1 to 512"):
        load("bas", size=(513, 4))
    monkeypatch.setattr(limits, "CLASSES", 2)
    with pytest.raises(InputError, match="3 different labels"):
        load(npz(tmp_path, x=X, y=Y))
    monkeypatch.setattr(limits, "FILE_BYTES", 10_000)
    with pytest.raises(InputError, match=r"at 64×64, would take .*limit"):
        load(tmp_path / "d.npz", size=(64, 64))
    with pytest.raises(InputError, match="would take 20,000 bytes"):
        load(table(tmp_path, "1," * 10_000))
    np.savez_compressed(tmp_path / "bomb.npz", x=np.ones((6, 64, 64)), y=Y)
    with pytest.raises(InputError, match="unpacked"):
        load(tmp_path / "bomb.npz")


BY_NAME = np.argsort(PIXELS)
TABLES = {
    "windows": "\ufeff" + csv_text(end="\r\n"),
    "old mac": csv_text(end="\r"),
    "tabs": csv_text(separator="\t"),
    "spaces after commas": csv_text(separator=", "),
    "savetxt": "# " + csv_text(row=lambda i, y, x: [f"{v:.18e}" for v in (y, *x)], separator=" "),
    "decimal commas": "sep=;\n" + csv_text(row=lambda i, y, x: [f"{v},0" for v in (y, *x)], separator=";"),
    "quoted decimal commas": csv_text(row=lambda i, y, x: (y, *(f'"{v},00"' for v in x))),
    "title and empty rows": "Scans of May 3, 2024\n\n" + csv_text(end=",,\n,,,\n"),
    "label last": csv_text((*PIXELS, " CLASS "), lambda i, y, x: (*x, y)),
    "pandas": csv_text(("", *range(16), "target"), lambda i, y, x: (i, *x, y)),
    "id and notes": csv_text(("Id", "fold", "Label", *PIXELS, "Notes"), lambda i, y, x: (i, 1, y, *x, "ok")),
    "another number": csv_text(("label", "run2", "weight", *PIXELS), lambda i, y, x: (y, i, 5, *x)),
    "sorted by name": csv_text(("label", *sorted(PIXELS)), lambda i, y, x: (y, *x[BY_NAME])),
    "a list in one cell": csv_text(("image", "label"), lambda i, y, x: (f'"{(x * 1.0).tolist()}"', y)),
    "spaces in one cell": csv_text(("label", "pixels", "Usage"), lambda i, y, x: (y, " ".join(map(str, x)), "Train")),
    "commas in one cell": csv_text(("class", "x"), lambda i, y, x: (y, ",".join(map(str, x))), separator=";"),
    "nested lists": "Scans\n" + csv_text(("", "x", "label"), lambda i, y, x: (i, f'"{X[i].tolist()}"', y)),
    "as numpy prints": csv_text(("label", "image"), lambda i, y, x: (y, f'"{X[i] * 1.0}"')),
    "a list as a note": csv_text(("label", *PIXELS, "box"), lambda i, y, x: (y, *x, "0 0 4 4")),
    "dates": csv_text(("day", "label", *PIXELS), lambda i, y, x: ("2024-05-03", y, *x)),
    "a few decimal commas": csv_text(row=lambda i, y, x: (y, *x[:5], f"{x[5]},0", *x[6:]), separator="\t"),
    "and spaces": csv_text(row=lambda i, y, x: (y, *x[:5], f"{x[5]},0", *x[6:]), separator=" "),
    "x before y": csv_text(("label", *(f"x{i % 4}y{i // 4}" for i in range(16)))),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(tmp_path, name):
    assert_is_sample(load(table(tmp_path, TABLES[name])))


def test_a_typeset_minus_sign_is_read(tmp_path):
    data = load(table(tmp_path, "label;a;b;c;d\n1;-1,5;-2;-3;4\n".replace("-", "\u2212")))
    assert data.images.tolist() == [[[-1.5, -2, -3, 4]]]


def test_label_option_takes_a_name_or_a_number(tmp_path):
    assert_is_sample(load(table(tmp_path, csv_text(("Digit", *PIXELS))), label="digit"))
    assert_is_sample(load(table(tmp_path, csv_text(())), label="1"))
    assert_is_sample(load(table(tmp_path, csv_text((), lambda i, y, x: (" ".join(map(str, x)), y))), label="2"))


@pytest.mark.parametrize("header", [PIXELS, range(16), ()])
def test_table_without_labels(tmp_path, header):
    data = load(table(tmp_path, csv_text(header, lambda i, y, x: tuple(x))), labelled=False)
    np.testing.assert_array_equal(data.images, X)
    assert data.labels is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,a,b,c,d\n\n1,5,6,7,8\n1,5,6,7\n", "d.csv, row 4 has 4 cells where the table has 5"),
        ("label,a,b,c,d\n1,5,6,7,8,9\n", "row 2 has 6 cells"),
        ("label,a,b,c,d\n1,5,6,7,8\n1,5,n/a,7,8\n", "row 3, column 'b': expected a number; got 'n/a'"),
        ("label,a,b,c,d\n1,5,6,7,8\n1,0,0,0,0\n", "row 3 is blank"),
        ("label,a,b,c,d\n1,5,6,7,8\n,5,6,7,8\n", "row 3 has no label"),
        ("digit,a,b,c,d\n1,5,6,7,8\n", "no column called label, class or target.*`label`"),
        ("label,class,a,b,c,d\n1,1,5,6,7,8\n", "column 1 .* and column 2 .* could both"),
        ("label,weight,a,b,c,d\n1,1,5,6,7,8\n", "'weight' to 'd': a row has 5 pixels"),
        ("label;a;b;c;d\n1;1,234;6;7;8\n", "row 2 has '1,234'.*decimals or thousands"),
        ("label;a;b;c;d\n1;1.234;6,5;7;8\n", "row 2 has '1.234'.*decimals or thousands"),
        ("label,a,b,c,d\n", "found none"),
        ("image,label\n", "found none"),
        ("label;a;b;c;d\n1;5;6;7;8 000\n", "column 'd': expected a number; got '8 000'"),
        ("label,image\n1,5 6 7 8 9\n1,5 6 7 8\n", "row 3 has no list of 5 pixels"),
        ("label,image\n1,5 6 7 8\n1,n/a\n1,5 6 7 8\n", "row 3 has no list of 4 pixels"),
        ("label,image\n1,[5 6 ... 8]\n", "row 2.* got '...'"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(table(tmp_path, text), shape=(2, 2))


def test_table_in_another_encoding_says_how_to_save_it(tmp_path):
    (tmp_path / "d.csv").write_text(csv_text(), encoding="utf-16")
    with pytest.raises(InputError, match="CSV UTF-8"):
        load(tmp_path / "d.csv")


def test_unknown_sources_list_the_known_ones(tmp_path):
    (tmp_path / "d.xlsx").touch()
    for source in ("mnist", "", "x" * 5000, "a\0b", tmp_path, tmp_path / "d.xlsx"):
        with pytest.raises(InputError, match="a folder of images for each class"):
            load(source)


SUMS = FLAT.sum(axis=0)


def line(*cells):
    return ",".join(map(str, cells)) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        csv_text() + line("Total", *SUMS),
        csv_text() + "\n" + line(" GRAND TOTAL:", *SUMS + 0.4),
        csv_text().replace("\n", "\n" + line("Sum", *SUMS), 1),
        csv_text(("id", "label", *PIXELS), lambda i, y, x: (i, y, *x)) + line("Total", 10, *SUMS),
        csv_text() + line("Average", *SUMS / 6) + line("Max", *FLAT.max(0)),
        csv_text() + line("10 Total", *FLAT[4:].sum(axis=0)) + line("Grand Total", *SUMS),
        csv_text() + line("Subtotal", *FLAT[0]) * 2,
        csv_text() + line("Total", *[""] * 15, 6),
    ],
    ids=["last", "rounded", "first", "in the id column", "several", "by class", "subtotals", "gaps"],
)
@pytest.mark.parametrize("labelled", [True, False])
def test_a_total_is_left_out_and_that_is_said(tmp_path, text, labelled):
    data = load(table(tmp_path, text), labelled=labelled)
    assert_is_sample(data)
    assert len(data.left_out["totals"]) == len(text.replace("\n\n", "\n").splitlines()) - 7


@pytest.mark.parametrize("label", [10, "", "合計"])
def test_a_last_row_of_sums_under_another_name_is_refused(tmp_path, label):
    with pytest.raises(InputError, match="row 8 is the sum of the other rows"):
        load(table(tmp_path, csv_text() + line(label, *SUMS)), labelled=False)


def test_a_class_of_one_image_is_no_summary(tmp_path):
    assert load(table(tmp_path, csv_text() + line("rare", *FLAT.max(axis=0)))).classes()[-1] == "rare"
    faint = csv_text(row=lambda i, y, x: ("rare" if i == 5 else y, *(1e5 + x)))  # Every row is within 1% of the mean.
    assert len(load(table(tmp_path, faint))) == 6


def test_a_class_may_be_called_average(tmp_path):
    text = csv_text(row=lambda i, y, x: (["good", "average", "total"][i // 2], *x))
    assert load(table(tmp_path, text)).labels.tolist() == ["good", "good", "average", "average", "total", "total"]


def test_a_test_part_with_other_classes_is_refused(tmp_path):
    data = load(npz(tmp_path, x_train=X[:4], y_train=Y[:4], x_test=X[2:], y_test=Y[2:]))
    with pytest.raises(InputError, match="no training image of '10', which the test part holds"):
        hold_out(data, seed=0)
    assert len(hold_out(data.only([0, 1]), seed=0)[1]) == 2


RGB = np.random.RandomState(1).randint(1, 256, (6, 3, 4, 5)).astype(np.uint8)
LAST = np.moveaxis(RGB, 1, 3)


def colour_rows(folder, images):
    header = ("label", *(f"p{i}" for i in range(60)))
    return table(folder, csv_text(header, lambda i, y, x: (y, *images[i].ravel())))


@pytest.mark.parametrize(
    ("write", "shape"),
    [
        (lambda folder: npz(folder, x=RGB, y=Y), None),
        (lambda folder: npz(folder, x=LAST, y=Y), None),
        (lambda folder: npz(folder, x=LAST.reshape(6, 60), y=Y), (4, 5, 3)),
        (lambda folder: npz(folder, x=RGB.reshape(6, 60), y=Y), (3, 4, 5)),
        (lambda folder: colour_rows(folder, LAST), (4, 5, 3)),
        (lambda folder: colour_rows(folder, RGB), (3, 4, 5)),
        (lambda folder: pictures(folder, LAST), None),
    ],
    ids=["first", "last", "rows", "planes", "csv rows", "csv planes", "folder"],
)
def test_colour_is_kept_on_request(tmp_path, write, shape):
    source = write(tmp_path)
    colour, grey = load(source, shape=shape, colour=True), load(source, shape=shape)
    np.testing.assert_array_equal(colour.images, RGB)
    np.testing.assert_allclose(grey.images, LAST @ [0.299, 0.587, 0.114], rtol=1e-6)
    assert (colour.greyed, colour.channels, colour.size) == (False, 3, (4, 5))
    assert (grey.greyed, grey.sample(2).greyed, grey.batch().shape) == (True, True, (6, 1, 4, 5))
    halved = load(source, shape=shape, colour=True, size=(2, 1))
    np.testing.assert_allclose(halved.images[..., 0], RGB.reshape(6, 3, 2, 10).mean(axis=3), rtol=1e-6)
    np.testing.assert_array_equal(colour.resampled((2, 1)).images, halved.images)
    np.testing.assert_array_equal(grey.resampled((3, 7)).images, load(source, shape=shape, size=(3, 7)).images)
    _, test, memo = hold_out(colour, seed=0)
    np.testing.assert_array_equal(held_out(colour, memo).images, test.images)


def test_grey_is_neither_reported_as_colour_nor_refused_by_it(tmp_path):
    assert not load(npz(tmp_path, x=np.stack([X] * 3, -1), y=Y)).greyed
    np.testing.assert_array_equal(load(npz(tmp_path, x=X, y=Y), colour=True).images, np.stack([X] * 3, 1))


@pytest.mark.parametrize("stored", [RGB[0], LAST[0]])
def test_one_colour_image_in_an_array(tmp_path, stored):
    np.save(tmp_path / "image.npy", stored)
    data = load(tmp_path / "image.npy", shape=(4, 5), labelled=False, colour=True)
    np.testing.assert_array_equal(data.images, RGB[:1])


def test_ambiguous_axes_get_a_message_whose_advice_works(tmp_path):
    both = RGB[..., :3]
    path = npz(tmp_path, x=both, y=Y)
    with pytest.raises(InputError, match=r"`shape=\(3, 4, 3\)` if they are last, or pass `shape=\(4, 3\)` if"):
        load(path)
    np.testing.assert_array_equal(load(path, shape=(4, 3), colour=True).images, both)
    np.testing.assert_array_equal(load(path, shape=(3, 4, 3), colour=True).images, np.moveaxis(both, 3, 1))
    with pytest.raises(InputError, match="first axis or the last"):
        load(npz(tmp_path, x=both[:, :1], y=Y), colour=True)
    with pytest.raises(InputError, match=r"`shape=\(4, 5, 3\)` if .* `shape=\(3, 4, 5\)` if"):
        load(npz(tmp_path, x=RGB.reshape(6, 60), y=Y), shape=(4, 5), colour=True)
    with pytest.raises(InputError, match="1 or 3 channels"):
        load(npz(tmp_path, x=RGB.reshape(6, 60), y=Y), shape=(2, 6, 5))


@pytest.mark.parametrize(("shape", "count"), [((1, 200), 256), ((1, 200), 400), ((6, 10), 64), ((3, 2, 8), 49)])
def test_rows_of_another_length_are_not_folded_into_squares(tmp_path, shape, count):
    with pytest.raises(InputError, match=rf"{count} pixels, which is not {shape[0]}×.*`shape=\(1, {count}\)`"):
        load(npz(tmp_path, x=np.ones((6, count)), y=Y), shape=shape, size=shape[-2:])


def test_rows_that_are_resampled_to_a_line_are_signals(tmp_path):
    rows = npz(tmp_path, x=FLAT, y=Y)
    np.testing.assert_array_equal(load(rows, size=(1, 16)).images[:, 0], FLAT)
    np.testing.assert_array_equal(load(rows, size=(1, 8)).images[:, 0], FLAT.reshape(6, 8, 2).mean(2))
