"""All that a source holds is read, reported as left out, or refused."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from data_files import FLAT, PIXELS, SPLIT, X, Y, assert_is_sample, csv_text, idx, npz, picture, pictures, table
from hypothesis import given
from hypothesis import strategies as st

from qcnn_photonic.data import load
from qcnn_photonic.errors import InputError


@pytest.mark.parametrize(("outer", "copy"), [("", "copy"), ("", "0/copy"), ("set", "old/set"), ("", "old/more")])
def test_a_copy_of_the_classes_is_no_class(tmp_path, outer, copy):
    pictures(tmp_path / outer)
    pictures(tmp_path / copy)
    with pytest.raises(InputError, match=f"'{copy.split('/')[0]}'.* unclear which folders are the classes"):
        load(tmp_path)


def test_a_copy_is_known_at_any_depth_of_its_folders(tmp_path):
    for name in ("a", "b", "copy/a", "copy/b"):
        picture(tmp_path / name / "images" / "1.png", X[0])
    with pytest.raises(InputError, match="'a' beside 'copy', which holds 'a', 'b'"):
        load(tmp_path)


def listing(folder, place="part_{half}/p{i}.png", name="p{i}.png", header="image,label", more="", separator=","):
    cells = [{"i": i, "half": i % 2 + 1, "y": y, "part": "test" if SPLIT[i] else "train"} for i, y in enumerate(Y)]
    for image, each in zip(X, cells, strict=True):
        picture(folder / place.format(**each), image)
    text = "\n".join([header, *(f"{name},{{y}}{more}".format(**each) for each in cells)])
    (folder / "labels.csv").write_text(text.replace(",", separator) + "\n")
    return folder / "labels.csv"


@pytest.mark.parametrize("as_source", [False, True])
@pytest.mark.parametrize(
    ("layout", "label", "test"),
    [
        ({}, None, None),
        ({"place": "p{i}.png"}, None, None),
        ({"name": "p{i}"}, None, None),
        ({"place": "all/{i}.png", "name": "{i}", "header": "id,label"}, None, None),
        ({"name": "part_{half}\\P{i}.PNG", "separator": ";"}, None, None),
        ({"name": "./part_{half}/p{i}.png", "header": "Scans of 2024\nscan,class"}, None, None),
        ({"name": "p{i}", "header": "image_id,dx,age", "more": ",4{i}"}, "dx", None),
        ({"header": ""}, "2", None),
        ({"name": "p{i}", "header": ""}, "2", None),
        ({"name": "p{i}", "header": "scan,label"}, None, None),
        ({"place": "part_{half}/00{i}.png", "name": "{i}", "header": "id,label"}, None, None),
        ({"place": "part_{half}/{i}.png", "name": "{i}", "header": "name,label"}, None, None),
        ({"name": "p{i},part_{half}/p{i}.png", "header": "image_id,path,label"}, None, None),
        ({"name": "p{i}.png,p{i}", "header": "mask_path,image,label"}, None, None),
        ({"header": "image,label,split", "more": ",{part}"}, None, SPLIT),
        ({"place": "{part}/p{i}.png"}, None, SPLIT),
    ],
)
def test_a_table_gives_the_labels_of_image_files(tmp_path, layout, label, test, as_source):
    path = listing(tmp_path, **layout)
    data = load(path if as_source else tmp_path, label=label)
    assert_is_sample(data, test)
    assert not data.left_out.keys() - {"columns", "rows above the table"}


@pytest.mark.parametrize("column", ["scan_id", "name"])
def test_two_columns_that_name_the_images_differently_are_refused(tmp_path, column):
    for i in range(3):
        picture(tmp_path / "scans" / f"{i}.png", X[i])
    with pytest.raises(InputError, match=f"'id', '{column}' could each name the images"):
        load(table(tmp_path, f"id,{column},label\n0,2,a\n1,0,b\n2,1,b\n").parent)
    np.testing.assert_array_equal(load(table(tmp_path, "id,image,label\n0,2,a\n1,0,b\n2,1,b\n")).images, X[[2, 0, 1]])


def test_a_table_of_words_and_folders_that_number_their_files_alike(tmp_path):
    for image, name in zip(X, ("cat", "dog"), strict=False):
        picture(tmp_path / name / "a.png", image)
    np.testing.assert_array_equal(load(table(tmp_path, "file\tlabel\na\tdog\na\tcat\n")).images, X[1::-1])
    with pytest.raises(InputError, match=r"row 2: 'a' could be .*cat.* or .*dog"):
        load(table(tmp_path, "file,label\na,owl\n"))


def test_images_that_a_table_omits_are_reported_and_still_predicted(tmp_path):
    listing(tmp_path)
    picture(tmp_path / "part_1/new.png", X[0])
    assert load(tmp_path).left_out == {"images without a label": ["part_1/new.png"]}
    assert len(load(tmp_path, labelled=False)) == 7


def test_tables_that_leave_the_labels_open_are_refused(tmp_path):
    path = listing(tmp_path, header="image,dx")
    with pytest.raises(InputError, match=r"no column called label.*'image', 'dx'"):
        load(tmp_path)
    (tmp_path / "sample_submission.csv").write_text(listing(tmp_path).read_text())
    with pytest.raises(InputError, match=r"Both .*labels\.csv and .*sample_submission\.csv"):
        load(tmp_path)
    with pytest.raises(InputError, match=r"row 2: 'p0.jpg' is no image inside"):
        load(listing(tmp_path / "renamed", name="p{i}.jpg").parent)
    shutil.rmtree(tmp_path / "renamed")
    path.write_text(path.read_text() + "p0.png,1\n")
    with pytest.raises(InputError, match=r"row 8 gives .*p0\.png another label"):
        load(path)


def test_a_table_is_never_passed_over_for_the_folders(tmp_path):
    listing(tmp_path).write_text("image,dx\np0.png,cat\np1.png,dog\n")
    with pytest.raises(InputError, match=r"no column called label.*'image', 'dx'"):
        load(tmp_path)
    (tmp_path / "labels.csv").rename(tmp_path / "labels.txt")
    assert load(tmp_path, label="dx").classes() == ["cat", "dog"]
    (tmp_path / "labels.txt").rename(tmp_path / "labels.xlsx")
    with pytest.raises(InputError, match="no CSV file gives the labels"):
        load(tmp_path, label="dx")


def test_each_parts_folder_may_hold_its_table(tmp_path):
    for part, rows in (("train", range(4)), ("val", range(4, 6))):
        for number, i in enumerate(rows):
            picture(tmp_path / part / f"{number}.png", X[i])
        table(tmp_path / part, "file,label\n" + "".join(f"{n}.png,{Y[i]}\n" for n, i in enumerate(rows)))
    assert_is_sample(load(tmp_path), SPLIT)


def test_each_part_may_have_its_table(tmp_path):
    path = listing(tmp_path)
    header, *rows = path.read_text().splitlines(keepends=True)
    path.rename(tmp_path / "train.csv").write_text("".join([header, *rows[:4]]))
    (tmp_path / "val.csv").write_text("".join([header, *rows[4:]]))
    assert_is_sample(load(tmp_path), SPLIT)


@pytest.mark.parametrize("name", ["../outside.png", "{outside}", "part_1/../../outside.png", "link.png", "gone.png"])
def test_a_name_cannot_lead_out_of_the_folder(tmp_path, name):
    outside, path = picture(tmp_path / "outside.png", X[0]), listing(tmp_path / "set")
    path.with_name("link.png").symlink_to(outside)
    path.write_text(f"{path.read_text()}{name.format(outside=outside)},1\n")
    for source in (path, path.parent):
        with pytest.raises(InputError, match=r"row 8: .* is no image inside"):
            load(source)


@pytest.mark.parametrize(
    "mask",
    ["0_mask.png", "0_mask_1.png", "0-Segmentation.bmp", "mask_0.png", "0mask.png", "Masks/0.png", "gt/0_gt.png"],
)
def test_a_mask_beside_its_image_is_left_out(tmp_path, mask):
    picture(pictures(tmp_path / "seg") / "0" / mask, X[0] * 0)
    data = load(tmp_path / "seg")
    assert_is_sample(data)
    assert data.summary() == [
        "Read 6 grey images of 4×4, in 3 classes: '0', '1', '10'.",
        f"Left out masks: '0/{mask}'.",
    ]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("image_1", "mask_1"),
        ("1_img", "1_mask"),
        ("1_sat", "1_mask"),
        ("img_1", "img_1_mask"),
        ("Part1", "Part1_label"),
        ("images/1", "lung masks/1"),
        ("Trout/1", "Trout GT/1"),
    ],
)
def test_an_image_and_its_mask_may_each_have_a_word_of_their_own(tmp_path, image, mask):
    for name in (f"a/{image}.png", f"a/{mask}.png", "b/2.png"):
        picture(tmp_path / name, X[0])
    data = load(tmp_path)
    assert (data.labels.tolist(), data.left_out) == (["a", "b"], {"masks": [f"a/{mask}.png"]})


def test_masks_are_known_by_their_images_and_not_by_their_names(tmp_path):
    for name in ("a/images/1.png", "a/masks/1.png", "b/images/2.png", "b/masks/2.png", "masks/3_mask.png"):
        picture(tmp_path / name, X[0])
    data = load(tmp_path)
    assert (data.labels.tolist(), data.left_out) == (["a", "b", "masks"], {"masks": ["a/masks/1.png", "b/masks/2.png"]})


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("split", "train train train train test test"),
        ("Usage", "Training Training Training Training PublicTest PrivateTest"),
        ("set", "TRAIN val train valid Test testing"),
        ("split", "train train train train val val"),
        ("set", "trainval trainval trainval trainval test test"),
    ],
)
def test_a_column_gives_the_split(tmp_path, name, parts):
    data = load(table(tmp_path, csv_text(("label", *PIXELS, name), lambda i, y, x: (y, *x, parts.split()[i]))))
    assert_is_sample(data, SPLIT)
    assert data.left_out == {}


@pytest.mark.parametrize(("name", "parts"), [("split", ["train", "dev"]), ("subset", ["train", "test", "dev"])])
def test_a_split_column_with_an_unknown_part_is_refused(tmp_path, name, parts):
    text = csv_text(("label", *PIXELS, name), lambda i, y, x: (y, *x, parts[i % len(parts)]))
    with pytest.raises(InputError, match=f"'{name}': expected train, val or test; got 'dev'"):
        load(table(tmp_path, text))


CLINICAL = ("age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6")


SENSORS = tuple(f"{kind}{number}" for kind in ("pm", "t", "h", "w") for number in range(4))


@pytest.mark.parametrize("names", [("R", "r", "h"), ("450", "550", "650"), ("class", "age", "target")])
def test_a_models_columns_are_found_by_name_whatever_they_are_called(tmp_path, names):
    path = table(tmp_path, f"{names[1]},{names[2]},{names[0]}\n20,30,10\n50,60,40\n")
    assert load(path, columns=names, labelled=False).images[:, 0].tolist() == [[10, 20, 30], [40, 50, 60]]
    with pytest.raises(InputError, match="one column of each of these names"):
        load(table(tmp_path, "u,v,w\n1,5,3\n"), columns=names, labelled=False)


def test_summaries_are_known_by_their_first_cell_or_their_label(tmp_path):
    rows = "id,u,v,label\n1,1,2,0\n2,3,4,0\n,4,6,Total 0\n3,5,6,1\nSum,9,12,1\nAverage,3,4,0.33\n"
    data = load(table(tmp_path, rows))
    assert (data.labels.tolist(), data.left_out["totals"]) == (["0", "0", "1"], ["row 4", "row 6", "row 7"])


def test_measurements_with_a_missing_one_are_still_no_classes(tmp_path):
    with pytest.raises(InputError, match="regression in Python"):
        load(table(tmp_path, "u,v,label\n1,2,NA\n" + "".join(f"{i},3,{i}.5\n" for i in range(40))))


def test_named_columns_are_a_table_with_its_raw_values(tmp_path):
    rows = (FLAT[:, :10] - 100.5) * np.arange(6)[:, None]  # The first row is all zero.
    path = table(tmp_path, csv_text(("id", *CLINICAL, "target", "site"), lambda i, y, x: (i, *rows[i], y, "north")))
    data = load(path)
    np.testing.assert_array_equal(data.images, rows[:, None])
    assert data.columns == data.sample(2).columns == CLINICAL
    assert data.summary() == [
        "Read a table of 6 rows and 10 columns, in 3 classes: '0', '1', '10'.",
        "Left out columns: 'id', 'site'.",
    ]
    np.testing.assert_array_equal(load(path, columns=["S6", "age"]).images, rows[:, None, [9, 0]])
    with pytest.raises(InputError, match="one column of each of these names: 'height'"):
        load(path, columns=["age", "height"])


@pytest.mark.parametrize(
    ("header", "options", "size", "columns"),
    [
        ("abcdefghijklmnop", {}, (1, 16), tuple("abcdefghijklmnop")),
        ("abcdefghijklmnop", {"shape": (2, 8)}, (2, 8), None),
        ("abcd", {"size": (3, 3)}, (3, 3), None),
        ("abcd", {"as_images": True}, (2, 2), None),
        (("q3", "q1", "q2"), {}, (1, 3), ("q3", "q1", "q2")),
        (SENSORS, {}, (1, 16), SENSORS),
        (PIXELS[:9], {}, (1, 9), tuple(PIXELS[:9])),
        (CLINICAL, {"shape": (1, 10)}, (1, 10), None),
        (CLINICAL, {"shape": (1, 6)}, (1, 6), None),
    ],
)
def test_which_rows_are_images(tmp_path, header, options, size, columns):
    data = load(table(tmp_path, csv_text(("label", *header), lambda i, y, x: (y, *x[: len(header)]))), **options)
    assert (data.size, data.columns) == (size, columns)


def test_unnamed_columns_are_matched_by_position(tmp_path):
    for path, label in (
        (npz(tmp_path, x=FLAT[:, :4], y=Y), None),
        (table(tmp_path, csv_text((), lambda i, y, x: (y, *x[:4]))), "1"),
    ):
        assert load(path, label=label).columns == ("",) * 4
        np.testing.assert_array_equal(load(path, label=label, columns=list("abcd")).images[:, 0], FLAT[:, :4])
        with pytest.raises(InputError, match="not 1×3"):
            load(path, label=label, columns=list("abc"))


def test_the_only_image_of_a_class_does_not_vanish(tmp_path):
    def rows(*last):
        images, labels = [*FLAT[: 5 - len(last)], *last], "aaabc" if last[1:] else "aabbc"
        return table(
            tmp_path,
            "\n".join(",".join(map(str, [y, *x])) for y, x in zip(["label", *labels], [PIXELS, *images], strict=True)),
        )

    assert load(rows(FLAT[3], FLAT[:3].max(axis=0))).classes() == ["a", "b", "c"]
    assert load(rows(FLAT[:4].mean(axis=0))).classes() == ["a", "b", "c"]
    with pytest.raises(InputError, match="row 6 is the sum"):
        load(rows(FLAT[:4].sum(axis=0)))


@pytest.mark.parametrize("labels", [np.arange(442) % 214, np.arange(442) % 12 / 2], ids=["rare", "fractions"])
def test_measurements_are_not_classes(tmp_path, labels):
    x = np.random.RandomState(0).rand(442, 10)
    with pytest.raises(InputError, match=r"different numbers in 442 rows.* regression in Python"):
        load(npz(tmp_path, x=x, y=labels))
    np.testing.assert_array_equal(load(tmp_path / "d.npz", labelled=False).labels.astype(float), labels)
    assert len(load(npz(tmp_path, x=x, y=np.arange(442) % 100)).classes()) == 100
    assert load(npz(tmp_path, x=x, y=np.arange(442) % 2 / 2)).classes() == ["0", "0.5"]


@pytest.mark.parametrize("name", ["qmnist", "kmnist"])
def test_files_of_images_find_their_labels(tmp_path, name):
    (folder := tmp_path / "unpacked").mkdir()
    for part, rows in (("train", slice(4)), ("test", slice(4, 6))):
        if name == "qmnist":
            images = idx(folder / f"qmnist-{part}-images-idx3-ubyte.gz", X[rows])
            idx(folder / f"qmnist-{part}-labels-idx2-int.gz", np.c_[Y, FLAT[:, :7]].astype(np.int32)[rows])
        else:
            np.savez(images := folder / f"kmnist-{part}-imgs.npz", X[rows])
            np.savez(folder / f"kmnist-{part}-labels.npz", Y[rows])
    assert_is_sample(load(tmp_path), SPLIT)
    assert load(images).labels.tolist() == ["10", "10"]


NAMES = st.sampled_from(["0", "1", "copy", "train", "test", "images", "masks", ".cache", "notes", "x", "labels"])
FILES = st.tuples(st.lists(NAMES, max_size=2), NAMES, st.sampled_from([".png", "_mask.png", ".txt", ".csv", ".npy"]))


def loaded(source, **options):
    """The data set and the names of what it left out, or None if it is refused."""
    try:
        data = load(source, **options)
    except InputError:
        return None, set()
    return data, {name for names in data.left_out.values() for name in names}


@pytest.mark.parametrize("form", ["folders", "table", "arrays"])
@given(extras=st.lists(FILES, min_size=1, max_size=3), labelled=st.booleans())
def test_extra_files_are_read_reported_or_refused(form, extras, labelled):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if form == "arrays":
            np.save(folder / "data.npy", X)
            np.save(folder / "target.npy", Y)
        else:
            (pictures if form == "folders" else listing)(folder)
        paths = [folder.joinpath(*folders, f"{stem}{ending}") for folders, stem, ending in extras]
        paths = [path for path in paths if not path.exists()]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            save = {".png": picture, ".npy": np.save}.get(path.suffix, lambda path, _: path.write_text("a,b\n1,2\n"))
            save(path, X[0])
        data, left_out = loaded(folder, labelled=labelled)
    assert data or any(path.suffix in (".png", ".npy") for path in paths)  # Nothing else is a reason to refuse.
    for path in paths if data else ():
        is_read = any(origin.split(", ")[0] == str(path) for origin in data.origins)
        relative = path.relative_to(folder)
        assert is_read != any(str(each) in left_out for each in (relative, *relative.parents))


CELLS = st.sampled_from(["", "7", "0.5", "note", "Total", "mean", "test", "1"])
HEADERS = st.sampled_from(["id", "weight", "run2", "fold", "notes", "pixel16", "Unnamed: 0"])


@given(
    columns=st.dictionaries(HEADERS, st.tuples(st.integers(0, 17), CELLS.filter(bool)), max_size=3),
    rows=st.lists(st.tuples(st.integers(0, 7), CELLS.filter(bool), CELLS), max_size=2),
    names=st.sampled_from([PIXELS, list("abcdefghijklmnop")]),
)
def test_extra_rows_and_columns_are_read_reported_or_refused(columns, rows, names):
    header = ["label", *names]
    lines = [header, *([y, *x] for y, x in zip(Y, FLAT, strict=True))]
    for at, first, rest in rows:
        lines.insert(at, [first, *[rest] * 16])
    for name, (at, cell) in columns.items():
        for line in lines:
            line.insert(at, name if line is header else cell)
    with tempfile.TemporaryDirectory() as folder:
        data, left_out = loaded(table(Path(folder), "\n".join(",".join(map(str, line)) for line in lines)))
    assert data or rows or "pixel16" in columns  # A pixel too many is the only column to refuse.
    if data:
        read = {origin.split(", ")[1] for origin in data.origins}
        for number, line in enumerate(lines, 1):
            assert (line is header) + (f"row {number}" in read) + (f"row {number}" in left_out) == 1
        reported = left_out.intersection(header)
        assert 1 + data.images[0].size + len(reported) == len(header)
        assert reported <= columns.keys()


def test_extra_arrays_are_reported(tmp_path):
    assert load(npz(tmp_path, x=X, y=Y, weights=Y, x_ids=Y)).left_out == {"arrays": ["weights", "x_ids"]}
