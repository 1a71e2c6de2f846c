"""Results show themselves briefly, as text and in a notebook."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image
from running import invoke

from qcnn_photonic import QCNNClassifier, data, workflows
from qcnn_photonic._support.display import View, in_command, tracked
from qcnn_photonic.backends import VirtualChip
from qcnn_photonic.training import History, Recipe, fit

BARS = data.load("bas")
X, Y = torch.from_numpy(BARS.batch()), BARS.targets(BARS.classes())


def cells(result):
    page = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    return [[cell.text for cell in row] for row in page.iter("tr")]


def on_a_chip(outputs=2):
    model = QCNNClassifier((4, 4), outputs)
    model.backend = VirtualChip("ascella", "probed", samples=10**5, seed=0)
    return model


def test_a_wide_table_is_folded_and_loses_nothing(monkeypatch):
    monkeypatch.setattr("qcnn_photonic._support.display.WIDTH", 20)
    text = View(["name", "x"], [["a" * 30, 0.5], ["\x1b[m", 12]], ["five words in this remark"]).text()
    assert text.splitlines() == [
        *("name           x", "aaaaaaaaaaaaa  0.500", "aaaaaaaaaaaaa", "aaaa", "\\x1b[m         12"),
        *("", "five words in this", "remark"),
    ]


@pytest.mark.parametrize("progress", [True, False])
@pytest.mark.pictures
def test_fit_shows_a_bar_on_request_and_its_history_is_a_line_and_a_plot(progress, capsys):
    history = fit(QCNNClassifier((4, 4), 2), X, Y, Recipe(0, 20, 8, 2), validation=(X, Y), progress=progress)
    assert ("40/40" in capsys.readouterr().err) == progress
    assert repr(history).startswith(f"<History of 40 steps, to a loss of {history.final[-1]:.3g} and a validation")
    assert Image.open(io.BytesIO(history._repr_png_())).width > 300
    assert repr(History()) == "<History of 0 steps>"


@pytest.mark.parametrize("outputs", [1, 3])
def test_an_estimate_shows_its_first_answers_with_their_errors(outputs):
    found = on_a_chip(outputs).estimate(X[:50])
    header, *rows = cells(found)
    shown = np.array([row[1].split(" ± ") for row in rows], float)
    best = np.arange(8), found.classes[:8]
    assert shown[:, 0] == pytest.approx(found.logits[best].numpy(), rel=1e-3)
    assert shown[:, 1] == pytest.approx(found.logit_errors[best].numpy(), rel=0.06)
    assert ("confidence" in header) == (outputs > 1)
    assert len(repr(found).splitlines()) == 11


def test_other_results_are_short_and_names_stay_text():
    model = on_a_chip()
    model.class_names = ["<b>", "&"]
    unlabelled = data.Dataset(BARS.images, None, BARS.origins).sample(20)
    comparison = workflows.compare(model, unlabelled)
    assert {row[1] for row in cells(comparison)[1:]} <= {"<b>", "&"}
    model.class_names = BARS.classes()
    quote = workflows.quote(model, BARS, workflows.Budget(credits=200))
    for result in (comparison, model, BARS, workflows.split(BARS), workflows.score(model, BARS), quote):
        assert len(repr(result)) < 1000
    assert "of 2×2 (resampled from 4×4), in" in BARS.resampled((2, 2)).summary()[0]
    assert repr(BARS) == "<Dataset: 600 grey images of 4×4, in 2 classes: '0', '1'>"


def test_slow_work_shows_the_time_left_in_a_command_and_not_in_python(monkeypatch, capsys, tmp_path):
    QCNNClassifier((4, 4), 2).save(path := tmp_path / "model")
    clock = iter(range(0, 10**6, 7))
    monkeypatch.setattr("tqdm.std.time", lambda: next(clock))
    assert (list(tracked("abc", "Letters")), in_command.get(), capsys.readouterr().err) == (["a", "b", "c"], False, "")
    monkeypatch.setattr("qcnn_photonic.backends.requests._PIECE_BYTES", 2**19)
    said = invoke(f"evaluate {path} bas --hardware ascella --lowering probed --limit 4").stderr
    assert re.search(r"Virtual chips: .* 2/32, [\d:]+ left", said)
    assert "\x1b" not in said
    said = invoke(f"plan {path} bas --hardware ascella --samples 10000 --job-budget 0").stderr
    assert re.search(r"Counting settings: .* [\d:]+ left", said)
