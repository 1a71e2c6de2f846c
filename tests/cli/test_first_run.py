"""What a new user types first, and what comes back."""

import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from running import invoke, run
from sklearn.linear_model import LogisticRegression

from qcnn_photonic import QCNNClassifier, data, workflows

BRIEFLY = "--steps 2 --restarts 1"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("my set.npz", x=np.random.default_rng(0).random((20, 4, 4)), y=np.arange(20) % 2)


@pytest.mark.pictures
def test_the_default_name_replaces_no_file():
    Path("my set.network.png").write_text("mine")
    first = run(f"train 'my set.npz' {BRIEFLY} --force")["model"]
    before = {path: path.read_bytes() for path in Path().iterdir()}
    second = run(f"train 'my set.npz' {BRIEFLY} --seed 1")["model"]
    assert (first, second) == ("my set-2.safetensors", "my set-3.safetensors")
    assert all(path.read_bytes() == content for path, content in before.items())


def test_the_baseline_is_logistic_regression_on_the_same_split():
    trained = run(f"train digits --size 4 --seed 3 {BRIEFLY}")
    parts = workflows.split(data.load("digits", size=(4, 4)), seed=3)
    train, test = (part.images.reshape(-1, 16) for part in (parts.train, parts.test))
    plain = LogisticRegression(max_iter=2000).fit(train, parts.train.labels).score(test, parts.test.labels)
    assert trained["baseline_accuracy"] == pytest.approx(plain, abs=0.02)
    assert trained["test_accuracy"] < plain - 0.2
    assert run(f"train digits --size 4 --limit 12 {BRIEFLY}")["baseline_accuracy"] is None


@pytest.mark.parametrize(
    ("options", "optics", "host", "next_command"),
    [
        ("", "QConv_1 (2 parameters), QPool_1, QDense (6 parameters)", "Readout (22 parameters)", "export"),
        ("--hardware ascella --lowering probed", "QDense (6 parameters)", "QConv_1 (2 parameters), QPool_1, R", "plan"),
        ("--preset ascella-phases", "QDense (66 parameters)", "QPhase (", "plan"),
        ("--preset ascella", "QDense (66 parameters)", "QLoad", "plan"),
    ],
)
def test_train_says_what_runs_where_and_its_next_command_works(options, optics, host, next_command):
    said = invoke(f"train 'my set.npz' {options} {BRIEFLY}").stdout
    assert f"On the optics: {optics}.\nOn the host: {host}" in said
    assert "Balanced" not in said
    program, *arguments = shlex.split(said.splitlines()[-1])
    assert (program, arguments[0]) == ("qcnn-photonic", next_command)
    run(shlex.join(arguments))


@pytest.mark.pictures
def test_nothing_is_wider_than_100_columns(monkeypatch):
    monkeypatch.setattr("qcnn_photonic._support.display.WIDTH", 100)
    names = np.array([f"the class with the long name {letter}" for letter in "abcdefghijkl"])
    np.savez("wide.npz", x=np.random.default_rng(0).random((60, 4, 4)), y=np.tile(names, 5))
    lines = [f"train wide.npz --hardware ascella {BRIEFLY}", "train --help", "info wide.safetensors"]
    lines += [f"{command} wide.safetensors wide.npz" for command in ("evaluate", "predict", "plan")]
    for line in [*lines, "evaluate wide.safetensors bas"]:
        assert 40 < max(map(len, invoke(line).output.splitlines())) <= 100, line


def test_help_gives_a_beginners_options_first():
    first, rest = invoke("train --help").stdout.split("Reading the data:")
    assert all(f"  {option} " in first for option in ("DATA", "--out", "--preset", "--size", "--hardware", "--steps"))
    assert first.count("\n  --") <= 13
    assert "--credit-budget" in rest.partition("On Quandela Cloud:")[2]


def test_the_version():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert invoke("--version").stdout == f"qcnn-photonic {project['version']}\n"


def test_a_notebooks_matplotlib_back_end_need_not_be_installed():
    QCNNClassifier((4, 4), 2).save("model")
    command = [sys.executable, "-m", "qcnn_photonic", "export", "model", "--out", "circuit"]
    subprocess.run(command, env=os.environ | {"MPLBACKEND": "not-installed"}, check=True, capture_output=True)
    assert Path("circuit/circuit.svg").exists()
