"""Tables and regressors, through the commands."""

import numpy as np
import pandas as pd
import pytest
from running import invoke, refused, run

from qcnn_photonic import QCNNRegressor


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_column_that_varies_by_little_of_its_size_is_learnt():
    seconds, other = np.random.default_rng(0).uniform(0, 20, (2, 200))
    pd.DataFrame({"time": 1.7e9 + seconds, "other": other, "label": seconds > 10}).to_csv("times.csv", index=False)
    assert run("train times.csv")["test_accuracy"] > 0.9


def test_a_regressors_small_values_are_shown_as_in_python_and_never_as_classes():
    offsets = np.array([1.7e9, 0])
    x = pd.DataFrame(offsets + np.random.default_rng(0).uniform(0, 60, (40, 2)), columns=["time", "other"])
    regressor = QCNNRegressor(steps=20, random_state=0).fit(x, (x - offsets) * 1e-7)
    regressor.model_.save("model.safetensors")
    x[:3].assign(label=[0, 1, 0]).to_csv("rows.csv", index=False)
    shown = [line.split()[-2:] for line in invoke("predict model.safetensors rows.csv").stdout.splitlines()[1:4]]
    np.testing.assert_allclose(np.array(shown, float), regressor.predict(x[:3]), rtol=1e-5)
    assert "class" not in invoke("export model.safetensors --data rows.csv --out circuit").stdout
    (x[:3] + 1).assign(label=[0, 1, 0]).to_csv("new.csv", index=False)
    assert "got a regressor" in refused("evaluate model.safetensors new.csv")
