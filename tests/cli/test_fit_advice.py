"""The advice for a model that is too wide for a chip works when it is followed."""

import re
from pathlib import Path

import numpy as np
import pytest
from running import invoke

from qcnn_photonic import data


@pytest.mark.parametrize(
    ("modes", "first", "presets"),
    [(10, "--preset ascella", []), (12, "--preset belenos", ["ascella"]), (24, "--size 32", ["belenos", "ascella"])],
)
def test_every_way_that_is_advised_trains(tmp_path, monkeypatch, modes, first, presets):
    monkeypatch.chdir(tmp_path)
    Path("lab.toml").write_text(f'name = "bench"\nmodes = {modes}\ndetectors = "threshold"\n')
    few = data.load("digits").only([0, 1]).sample(30)
    np.savez("few.npz", x=few.images, y=few.labels)
    line = "train few.npz --hardware lab.toml --steps 1 --restarts 1 --limit 8 --out model"
    message = invoke(f"{line} {first}").output
    assert "does not fit" in message
    assert re.findall(r"--preset (\w+)", message) == presets
    smaller = re.search(r"--stages '.*' --size \w+", message)[0]
    for advice in (smaller, *(f"--preset {name}" for name in presets)):
        followed = invoke(f"{line} {advice}")
        assert followed.exit_code == 0, followed.output
        assert "does not fit" not in followed.output
