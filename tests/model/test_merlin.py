import json
from pathlib import Path

import pytest
import torch
from networks import seeded

from qcnn_photonic import QCNNClassifier

CASES = json.loads((Path(__file__).parents[1] / "fixtures/merlin.json").read_text())["cases"]


def tensors(values):
    return {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}


def by_config(config, state_dict):
    model = QCNNClassifier.from_config(config).double()
    model.load_state_dict(state_dict)
    return model


@pytest.mark.parametrize("build", [QCNNClassifier.from_merlin, by_config])
@pytest.mark.parametrize("case", CASES)
def test_merlins_logits_and_gradients(case, build):
    model = build(case["config"], tensors(case["state_dict"]))
    x = torch.tensor(case["x"], dtype=torch.float64, requires_grad=True)
    logits = model(x)
    torch.nn.functional.cross_entropy(logits, torch.tensor([0, 2])).backward()
    found = {name: p.grad for name, p in [*model.named_parameters(), ("x", x)]} | {"logits": logits.detach()}
    torch.testing.assert_close(found, tensors(case["gradients"] | {"logits": case["logits"]}), atol=1e-9, rtol=0)


@pytest.mark.parametrize("case", CASES)
def test_merlins_surface(case):
    model = QCNNClassifier.from_config(case["config"])
    assert model.summary() == case["summary"]
    assert json.loads(json.dumps(model.export_config())) == case["config"] | {"convention": "rx"}
    assert [name for name, _ in model.layers.named_children()] == case["layers"]
    assert model.layers.QDense.output_keys == [tuple(key) for key in case["output_keys"]]
    assert model.layers.QDense.output_size == len(case["output_keys"])
    assert list(model.state_dict()) == list(case["state_dict"])


def test_default_stages():
    model = QCNNClassifier((4, 4), 2)
    assert model.stages is None
    assert model.resolved_stages == [model.QConv(2, 2), model.QPool(2), model.QDense()]
    assert QCNNClassifier.from_config(model.export_config()).convention == "ry"


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(("own", "other"), [("ry", "rx"), ("rx", "ry")])
def test_conventions_do_not_mix(own, other, strict):
    model = seeded((4, 4), 2, None, own)
    before = torch.nn.utils.parameters_to_vector(model.parameters())
    with pytest.raises(ValueError, match=f'for convention="{other}"'):
        model.load_state_dict(seeded((4, 4), 2, None, other, seed=1).state_dict(), strict=strict)
    assert torch.equal(torch.nn.utils.parameters_to_vector(model.parameters()), before)
