"""Whatever a file holds, a reader gives usable images or an InputError."""

import csv
import gzip
import io
import tempfile
from pathlib import Path

import idx2numpy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy
from PIL import Image

from qcnn_photonic.data import load
from qcnn_photonic.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X = np.arange(1, 49, dtype=np.uint8).reshape(3, 4, 4)
OPTIONS = st.fixed_dictionaries({"labelled": st.booleans(), "size": st.sampled_from([None, (2, 3)])})


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def load_bytes(name, content, **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        return load(Path(folder, name), **options)


def assert_usable_or_refused(name, content, **options):
    try:
        data = load_bytes(name, content, **options)
    except InputError as error:
        # A damaged file may trip a library, but never our own code.
        trace = error.__cause__ and error.__cause__.__traceback__
        while trace and trace.tb_next:
            trace = trace.tb_next
        if trace and not isinstance(error.__cause__, UnicodeError | csv.Error):
            assert not trace.tb_frame.f_globals["__name__"].startswith("qcnn_photonic")
        return
    assert data.images.dtype == (np.float64 if data.columns else np.float32)
    assert data.images.ndim == 3
    assert np.isfinite(data.images).all()
    assert data.columns or data.images.any(axis=(1, 2)).all()  # Only a table has rows of zeros.
    assert len(data.origins) == len(data) > 0
    assert data.labels is None or len(data.labels) == len(data)


SAMPLES = {
    "d.npz": saved(lambda file: np.savez(file, x=X, y=[0, 1, 0])),
    "packed.npz": saved(lambda file: np.savez_compressed(file, x=X, y=[0, 1, 0])),
    "x.npy": saved(lambda file: np.save(file, X * 1.0)),
    "x.idx": idx2numpy.convert_to_string(X),
    "x.idx.gz": gzip.compress(idx2numpy.convert_to_string(X), mtime=0),
    "d.csv": b'id,label,a,b,c,d\n1,cat,5,6.5,7,8\n2,"dog",0,-1,2e3,4\n',
    **{
        f"a.{kind}": saved(lambda file, kind=kind: Image.fromarray(X[0]).save(file, kind))
        for kind in ("png", "jpeg", "tiff", "gif", "bmp")
    },
}


@pytest.mark.parametrize("name", SAMPLES)
@given(data=st.data(), size=st.sampled_from([None, (2, 3)]))
def test_damaged_files(name, data, size):
    content = bytearray(SAMPLES[name])
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(content)))
        patch = data.draw(st.binary(max_size=3))
        content[at : at + data.draw(st.sampled_from([len(patch), 0, 1, len(content)]))] = patch
    assert_usable_or_refused(name, content, labelled=False, size=size)


ARRAYS = st_numpy.arrays(
    st_numpy.scalar_dtypes() | st_numpy.unicode_string_dtypes() | st_numpy.byte_string_dtypes(),
    st.lists(st.sampled_from([4, 1, 3, 0]), max_size=5).map(tuple),
)
KEYS = st.sampled_from(["x", "y", "x_train", "y_train", "x_test", "y_test", "labels", "arr_0", ""])


@given(
    arrays=st.dictionaries(KEYS, ARRAYS, max_size=3) | st.fixed_dictionaries({"x": ARRAYS, "y": ARRAYS}),
    options=OPTIONS,
)
def test_any_arrays(arrays, options):
    assert_usable_or_refused("d.npz", saved(lambda file: np.savez(file, **arrays)), **options)


CELLS = st.sampled_from(["label", "id", "p1", "", "0", "1", "2.5", "1,234", "1e999", '"']) | st.text(max_size=3)


@given(
    rows=st.lists(st.lists(CELLS, max_size=6), max_size=4),
    separator=st.sampled_from(",;\t "),
    options=OPTIONS,
)
def test_any_cells(rows, separator, options):
    assert_usable_or_refused("d.csv", "\n".join(map(separator.join, rows)).encode(), **options)


@given(
    images=st_numpy.arrays(np.float64, (3, 4), elements=st.floats(0.25, 2**20) | st.integers(-9, -1)),
    names=st.lists(st.sampled_from(["1", "a b", 'x"y', "1,5", "a;b", "label", "a\nb"]), min_size=3, max_size=3),
    position=st.integers(0, 4),
    separator=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
)
def test_a_written_table_reads_back_exactly(images, names, position, separator, mark):
    text = io.StringIO()
    cells = [[f"{float(pixel):.17e}".replace(".", mark) for pixel in image] for image in images]
    for label, row in zip(["label", *names], [list("abcd"), *cells], strict=True):
        csv.writer(text, delimiter=separator).writerow([*row[:position], label, *row[position:]])
    data = load_bytes("d.csv", text.getvalue().encode())
    np.testing.assert_array_equal(data.images.reshape(3, 4), images)
    assert data.labels.tolist() == names
