import warnings

import matplotlib
import numpy as np
import pytest

from qcnn_photonic.charts.agreement import agreement
from qcnn_photonic.charts.style import COLUMN, file_bytes, is_our_chart, legible
from qcnn_photonic.charts.training import confusion_chart, learning_curves

pytestmark = pytest.mark.pictures


def test_the_confusion_matrix_gives_percent_of_each_class_and_its_images():
    [axes] = confusion_chart(np.array([[999, 1, 0], [1, 3, 0], [0, 0, 0]]), ["a", "b", "c"]).axes
    assert [text.get_text() for text in axes.texts] == ["100", "<1", "25", "75"]
    assert [text.get_text() for text in axes.get_yticklabels()] == ["a (1,000)", "b (4)", "c (0)"]


@pytest.mark.parametrize("form", ["png", "pdf"])
def test_any_class_name_is_drawn_as_text_without_a_missing_glyph(form, tmp_path):
    names = ["猫", "$x^$", "two\nlines", "\U0010fffd", "a long name that ends in 1", "a long name that ends in 2"]
    with warnings.catch_warnings(action="error"):
        figure = confusion_chart(np.eye(6, dtype=int), names)
        (tmp_path / "chart").write_bytes(file_bytes(figure, form))
    assert len({text.get_text() for text in figure.axes[0].get_xticklabels()}) == 6
    assert "The font lacks" in figure.get_supxlabel()
    (tmp_path / "other").write_bytes(b"%PDF of the user's own")
    assert (is_our_chart(tmp_path / "chart"), is_our_chart(tmp_path / "other")) == (True, False)


def test_a_character_is_drawn_if_the_chosen_font_has_it():
    # matplotlib ships STIX, which has this letter. Its default font does not.
    letter = "\N{MATHEMATICAL BOLD FRAKTUR CAPITAL A}"
    assert legible([f"{letter} 1"], 9) == ["[U+1D56C] 1"]
    with matplotlib.rc_context({"font.family": "STIXGeneral"}):
        assert legible([letter], 9) == [letter]


def test_the_loss_is_averaged_and_validation_has_its_own_panel():
    figure = learning_curves([[5.0, 6.0]] * 40, [1.0, 3.0] * 280, [(560, 2.5, 0.9)])
    losses, accuracies = figure.axes
    *_, training, validation = losses.lines
    assert training.get_ydata().tolist() == [2.0] * 56
    assert (validation.get_xydata().tolist(), accuracies.lines[0].get_xydata().tolist()) == ([[600, 2.5]], [[600, 90]])
    assert figure.get_figwidth() == COLUMN


def test_each_error_bar_is_its_own_dots():
    simulated = np.random.default_rng(0).random((300, 100))
    [axes] = agreement(simulated, 2 * simulated, simulated / 10, "title").axes
    bars = np.array(axes.collections[0].get_segments())
    assert len(bars) == 60
    assert bars[:, :, 1] == pytest.approx(bars[:, :, 0] * [1.9, 2.1])
