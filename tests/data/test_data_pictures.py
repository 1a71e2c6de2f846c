"""Image files, and the folders that name their classes."""

import struct
import zlib

import numpy as np
import pytest
from data_files import SPLIT, X, Y, assert_is_sample, npz, picture, pictures
from PIL import Image

from qcnn_photonic.data import hold_out, load
from qcnn_photonic.errors import InputError


def test_picture_folder_ignores_strays_and_a_wrapper(tmp_path):
    folder = pictures(tmp_path / "unzipped")
    for stray in (".DS_Store", "0/Thumbs.db", "0/._0.png", "__MACOSX/0/0.png", ".cache/a.png", "notes.txt"):
        (folder / stray).parent.mkdir(parents=True, exist_ok=True)
        (folder / stray).write_bytes(b"junk")
    (folder / "1" / "2.png").rename(folder / "1" / "2.PNG")
    (folder / "1" / "loop").symlink_to(folder)
    assert_is_sample(load(tmp_path))
    picture(folder / "preview.png", np.ones((9, 9), np.uint8))
    assert_is_sample(load(folder))


def test_train_and_test_folders(tmp_path):
    pictures(tmp_path / "Train", X[:4], Y[:4])
    pictures(tmp_path / "test", X[4:], Y[4:])
    assert_is_sample(load(tmp_path).subset([2, 3, 4, 5, 0, 1]), SPLIT)
    pictures(tmp_path / "old")
    with pytest.raises(InputError, match="'old' beside"):
        load(tmp_path)


def test_a_class_may_be_called_train(tmp_path):
    assert load(pictures(tmp_path / "a", X[:2], ["train", "car"])).classes() == ["car", "train"]
    assert load(tree(tmp_path / "c", "train/car", "train/train", "test/train")).classes() == ["car", "train"]
    with pytest.raises(InputError, match="one folder for each class"):
        load(pictures(tmp_path / "b", X[:2], ["train", "test"]))


def test_pictures_are_read_as_a_viewer_shows_them(tmp_path):
    def seen(array, **options):
        return load(picture(tmp_path / "a.png", array, **options), labelled=False).images[0]

    deep = X[0].astype(np.uint16) * 257
    np.testing.assert_array_equal(seen(deep), deep)
    np.testing.assert_allclose(seen(np.array([[[255, 0, 0], [0, 0, 255]]], np.uint8)), [[76.245, 29.07]])
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(seen(X[0], exif=exif), np.rot90(X[0], -1))
    for ink, expected in ((0, 255 - X[0]), (255, X[0])):
        np.testing.assert_allclose(seen(np.dstack([np.full_like(X[0], ink), X[0]])), expected, atol=1e-4)


def test_bad_pictures_name_the_file(tmp_path):
    odd = picture(pictures(tmp_path) / "1" / "odd.png", np.ones((8, 6), np.uint8))
    with pytest.raises(InputError, match=r"odd.png is 8×6. Pass `size`"):
        load(tmp_path)
    assert load(tmp_path, size=(4, 4)).images.shape == (7, 4, 4)
    picture(odd, X[0] * 0)
    with pytest.raises(InputError, match=r"odd\.png is blank"):
        load(tmp_path)
    picture(odd, X[0], save_all=True, append_images=[Image.fromarray(X[1])])
    with pytest.raises(InputError, match="several frames"):
        load(tmp_path)
    odd.write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 4 4\n")
    with pytest.raises(InputError, match=r"Cannot read .*odd\.png"):
        load(tmp_path)


def test_flat_folder_is_read_in_natural_order_without_labels(tmp_path):
    for i in (10, 2):
        picture(tmp_path / f"scan{i}.bmp", X[0])
    data = load(tmp_path, labelled=False)
    assert data.labels is None
    assert data.origins.tolist() == [str(tmp_path / "scan2.bmp"), str(tmp_path / "scan10.bmp")]
    with pytest.raises(InputError, match="one folder for each class"):
        load(tmp_path)


def tree(root, *folders):
    for i, folder in enumerate(folders):
        picture(root / folder / f"{i}.png", X[0] // 2 + np.uint8(i))
    return root


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("training_set/training_set/{}", "test_set/test_set/{}"),
        ("data/seg_train/{}", "data/seg_test/{}"),
        ("TrainImages/{}", "Validation Data/{}/more"),
        ("trainset/{}/images", "testdata/{}/images"),
        ("{}/train", "{}/test"),
    ],
)
def test_parts_are_never_classes(tmp_path, train, test):
    data = load(tree(tmp_path, *(part.format(name) for name in ("cats", "dogs") for part in (train, test))))
    found = {
        origin[-5]: (label, held) for origin, label, held in zip(data.origins, data.labels, data.test, strict=True)
    }
    assert found == {"0": ("cats", False), "1": ("cats", True), "2": ("dogs", False), "3": ("dogs", True)}


@pytest.mark.parametrize(
    "folders",
    [
        "a/cats a/dogs b/Cats b/Dogs",
        "A/cats A/dogs B/cat B/dog",
        "a/cats a/dogs a/owls b/cats b/dogs",
        "a/a/cats a/a/dogs b/b/cats b/b/dogs",
        "training_set/cats training_set/dogs contest/cats",
        "train/day/cats train/day/dogs train/night/cats train/night/dogs test/day/cats",
    ],
)
def test_siblings_that_hold_the_same_classes_get_a_message(tmp_path, folders):
    with pytest.raises(InputError, match=r"holds 'cat'.* unclear which folders"):
        load(tree(tmp_path, *folders.split()))
    assert load(tmp_path, labelled=False).labels is None


@pytest.mark.parametrize(
    "folders",
    ["negative_test positive_test", "cats/images dogs/images", "cats/a cats/b dogs/c dogs/d", "beaker/a test_tube/b"],
)
def test_these_are_classes(tmp_path, folders):
    data = load(tree(tmp_path, *folders.split()))
    assert data.labels.tolist() == [folder.split("/")[0] for folder in folders.split()]
    assert data.test is None


@pytest.mark.parametrize("others", ["test/cat test/dog", "val/cat val/dog", "val/cat val/dog test/cats"])
def test_classes_with_no_training_image_are_named(tmp_path, others):
    with pytest.raises(InputError, match=r"no training image of 'cat', 'dog'.* holds 'cats', 'dogs'"):
        hold_out(load(tree(tmp_path, "train/cats", "train/dogs", *others.split())), seed=0)


def test_photos_are_refused_from_their_headers(tmp_path):
    photo = picture(tmp_path / "cats" / "a.jpg", np.full((300, 4000), 9, np.uint8))
    assert load(tmp_path, size=(2, 2)).images.tolist() == [[[9, 9], [9, 9]]]
    photo.write_bytes(photo.read_bytes()[:1000])  # Decoding it would now fail.
    with pytest.raises(InputError, match=r"a\.jpg.* 300×4,000. Resample them"):
        load(tmp_path)
    with pytest.raises(InputError, match=r"1×600\. Resample them"):
        load(npz(tmp_path, x=np.ones((6, 1, 600)), y=Y))


def test_a_photo_shrinks_to_its_exact_area_means(tmp_path):
    noise = np.random.RandomState(0).randint(256, size=(400, 600, 3), dtype=np.uint8)
    path = picture(tmp_path / "a.jpg", noise)
    with Image.open(path) as image:
        luma = (np.asarray(image) @ [299, 587, 114] / 1000).astype(np.float32)
    means = luma.reshape(8, 50, 8, 75).mean(axis=(1, 3), dtype=np.float64)
    np.testing.assert_array_equal(load(path, size=(8, 8), labelled=False).images[0], means.astype(np.float32))


# Pillow writes neither 16-bit colour nor most kinds of deep TIFF, so these follow the formats' specifications.
def png(pixels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, channels = pixels.shape
    header = struct.pack(">2I5B", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + rows) + chunk(b"IEND")


def tiff(pixels, dtype="<u2", photometric=1, deflate=False, planar=1):
    height, width, channels = pixels.shape
    order, strip = dtype[0], pixels.astype(dtype).tobytes()
    strip = zlib.compress(strip) if deflate else strip
    tags = {256: width, 257: height, 258: 8 * int(dtype[2]), 259: 8 if deflate else 1, 262: photometric, 273: 8}
    tags |= {277: channels, 278: height, 279: len(strip), 284: planar, 339: " uif".index(dtype[1])}
    entries = b"".join(struct.pack(f"{order}2HI2H", tag, 3, 1, value, 0) for tag, value in tags.items())
    head = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(strip))
    return head + strip + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


TEN_BITS = np.random.RandomState(0).randint(1, 1024, (4, 5, 3))
GREY = TEN_BITS[..., :1]
DEEP = {
    "RGB.png": (png(TEN_BITS), TEN_BITS),
    "opaque.png": (png(np.dstack([TEN_BITS, GREY * 0 + 65535])), TEN_BITS),
    "transparent.png": (png(np.dstack([TEN_BITS * 0, GREY])), 65535 - GREY),
    "RGB.tif": (tiff(TEN_BITS, photometric=2), TEN_BITS),
    "big-endian RGB.tif": (tiff(TEN_BITS, ">u2", 2), TEN_BITS),
    "deflated RGB.tif": (tiff(TEN_BITS, ">u2", 2, deflate=True), TEN_BITS),
    "black is zero.tif": (tiff(GREY), GREY),
    "deflated big-endian.tif": (tiff(GREY, ">u2", deflate=True), GREY),
    "white is zero.tif": (tiff(GREY, photometric=0), 65535 - GREY),
    "deflated white is zero.tif": (tiff(GREY, photometric=0, deflate=True), 65535 - GREY),
    "8-bit white is zero.tif": (tiff(GREY // 4, "<u1", 0), 255 - GREY // 4),
    "signed 8-bit.tif": (tiff(GREY // 4 - 128, "<i1"), GREY // 4 - 128),
    "signed 16-bit.tif": (tiff(GREY - 500, ">i2"), GREY - 500),
    "unsigned 32-bit.tif": (tiff(GREY * 2**22, "<u4"), GREY * 2**22),
    "float.tif": (tiff(GREY / 8, ">f4"), GREY / 8),
    "deflated big-endian float.tif": (tiff(GREY / 8, ">f4", deflate=True), GREY / 8),
    "deflated big-endian signed 16-bit.tif": (tiff(GREY - 500, ">i2", deflate=True), GREY - 500),
    "deflated big-endian signed 32-bit.tif": (tiff(GREY - 500, ">i4", deflate=True), GREY - 500),
}
UNREADABLE = {
    "grey and alpha.png": png(TEN_BITS[..., :2]),
    "RGB.ppm": b"P6 5 4 65535 " + TEN_BITS.astype(">u2").tobytes(),
    "planes.tif": tiff(TEN_BITS, photometric=2, planar=2),
    "deflated planes.tif": tiff(TEN_BITS, photometric=2, planar=2, deflate=True),
    "white is zero float.tif": tiff(GREY, "<f4", 0),
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_pictures_keep_their_levels(tmp_path, name):
    content, expected = DEEP[name]
    (tmp_path / name).write_bytes(content)
    found = load(tmp_path / name, labelled=False, colour=True).images[0]
    np.testing.assert_allclose(np.moveaxis(found, 0, 2), np.broadcast_to(expected, (4, 5, 3)), rtol=1e-7)


@pytest.mark.parametrize("name", UNREADABLE)
def test_other_deep_pictures_say_how_to_save_them(tmp_path, name):
    (tmp_path / name).write_bytes(UNREADABLE[name])
    with pytest.raises(InputError, match=r"Save it (as one|with)"):
        load(tmp_path / name, labelled=False)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("orientation", "expected"), [(6, [[4, 1], [5, 2], [6, 3]]), (8, [[3, 6], [2, 5], [1, 4]])])
def test_an_uncompressed_tiff_is_turned_upright(tmp_path, dtype, orientation, expected):
    path = picture(tmp_path / "a.tif", np.array([[1, 2, 3], [4, 5, 6]], dtype), tiffinfo={274: orientation})
    assert load(path, labelled=False).images[0].tolist() == expected


def png_with_a_transparent_level(path, levels, bits, transparent):
    """One row of grey levels, or of (red, green, blue) ones. Pillow cannot write most of these depths."""
    levels = np.array(levels)
    row = np.packbits(levels.reshape(-1, 1) >> np.arange(bits)[::-1] & 1).tobytes()
    header = struct.pack(">2I5B", len(levels), 1, bits, 2 * (levels.ndim - 1), 0, 0, 0)
    chunks = b"IHDR" + header, b"tRNS" + np.array(transparent, ">u2").tobytes(), b"IDAT" + zlib.compress(b"\0" + row)
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in (*chunks, b"IEND"))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


@pytest.mark.parametrize(
    ("bits", "levels", "transparent", "expected"),
    [
        (2, [0, 1, 2, 1], 1, [0, 255, 170, 255]),
        (4, [0, 5, 10, 3], 10, [0, 85, 255, 51]),
        (4, [0, 5, 10, 3], 0, [255, 85, 170, 51]),
        (8, [0, 5, 10, 3], 5, [0, 255, 10, 3]),
        (16, [0, 5, 1000, 261], 5, [0, 65535, 1000, 261]),
        (16, [(5, 6, 7), (5, 5, 5), (900, 900, 900)], (5, 6, 7), [65535, 5, 900]),
        (8, [(5, 6, 7), (5, 5, 5), (90, 90, 90)], (5, 6, 7), [255, 5, 90]),
    ],
)
def test_a_transparent_level_is_laid_on_white_at_any_depth(tmp_path, bits, levels, transparent, expected):
    path = png_with_a_transparent_level(tmp_path / "a.png", levels, bits, transparent)
    assert load(path, labelled=False).images.tolist() == [[expected]]


def test_avif_is_read(tmp_path):
    ramp = np.add.outer(np.arange(16), np.arange(16)).astype(np.uint8) * 8
    for name, array in (("grey.avif", ramp), ("colour.avif", np.dstack([ramp] * 3))):
        assert np.abs(load(picture(tmp_path / name, array, quality=100), labelled=False).images[0] - ramp).max() <= 2


def test_classes_may_hold_folders_of_their_own(tmp_path):
    data = load(tree(tmp_path, "cats/batch1", "cats/batch2", "dogs/batch3", "dogs/batch4"))
    assert data.classes() == ["cats", "dogs"]
