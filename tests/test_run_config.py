"""Every entry point resolves the same configuration, and a plan is what is then bought."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from cloud_support import PURE
from networks import images, seeded
from running import QUICK, refused, run

from qcnn_photonic import QCNNClassifier, TrainedFor, data, studies, workflows
from qcnn_photonic.backends import PercevalBackend, Simulator, VirtualChip, load_hardware, resolve
from qcnn_photonic.export import export
from qcnn_photonic.presets import preset

LOADED = "QLoad(2), QConv(2, 1), QMerge(2), QDense(bunching=False)"

# The stages, what the model was trained for, the lowering that is named, and the one that must run on Ascella.
CASES = [
    (LOADED, None, None, "routed"),
    (None, ("ascella", "probed"), None, "probed"),
    (LOADED, ("ascella", "folded"), None, "folded"),
    (LOADED, ("belenos", "folded"), None, "folded"),
    (LOADED, ("ascella", "folded"), "probed", "probed"),
    (LOADED, ("ideal", "adaptive"), None, "routed"),
]


def trained_for(chip, stages=None):
    model = seeded((4, 4), 2, stages)
    model.trained_for = chip and TrainedFor(load_hardware(chip[0]), chip[1])
    return model


@pytest.mark.parametrize(("stages", "chip", "named", "expected"), CASES)
def test_every_entry_point_resolves_the_same_and_buys_its_plan(cloud, stages, chip, named, expected):
    model, bars = trained_for(chip, stages), data.load("bas").sample(6)
    model.save("model.safetensors")
    x = torch.from_numpy(bars.batch())
    hardware = None if chip and chip[0] == "ascella" else "ascella"  # A model's own chip needs no naming.
    lowering = f"--lowering {named}" if named else ""
    options = f"{lowering} --hardware ascella" if hardware else lowering
    platform = f"{lowering} --platform {cloud.platform} --url {cloud.url} --shot-budget 1e12"

    def on(backend):
        with workflows.running_on(model, backend):
            return model.backend.hardware.name.removeprefix("qpu:"), model.backend.lowering

    exported = export(model, x[:1], "folder", hardware, named)
    run(f"export model.safetensors --out other {options}")
    by_command = json.loads(Path("other/export.json").read_text())
    planned = run(f"plan model.safetensors bas --limit 6 {options}")
    evaluated = run(f"evaluate model.safetensors bas --limit 6 {lowering} --hardware ascella")
    studied = studies.samples(model, bars, hardware, named)[0]
    found = {
        "resolve": (resolve(model, hardware, named).hardware.name, resolve(model, hardware, named).lowering),
        "VirtualChip": on(VirtualChip("ascella", named)),
        "PercevalBackend": on(PercevalBackend("ascella", named)),
        "CloudBackend": on(cloud.backend(lowering=named)),
        "chip_backend": on(workflows.chip_backend(model, bars, hardware, named)),
        "Backend.plan": ("ascella", VirtualChip("ascella", named).plan(model, x).lowering),
        "export()": (exported["hardware"]["name"], exported["lowering"]),
        "studies.samples": (studied["chip"], studied["lowering"]),
        "export": (by_command["hardware"]["name"], by_command["lowering"]),
        "plan": (planned["hardware"], planned["lowering"]),
        "evaluate": (evaluated["hardware"], evaluated["lowering"]),
    }
    assert found == dict.fromkeys(found, ("ascella", expected))

    quoted = run(f"plan model.safetensors bas --limit 6 {platform}")
    submitted = run(f"submit model.safetensors bas --limit 6 {platform} --yes")
    samples = {planned["sample_count"], evaluated["samples"], quoted["sample_count"], submitted["samples"]}
    assert samples == {workflows.foresee(model, bars, hardware, named).samples}
    assert submitted["lowering"] == quoted["lowering"] == expected
    assert_bought(cloud, quoted)


def assert_bought(cloud, plan):
    shots = sum(setting["max_shots"] for job in cloud.jobs.values() for setting in job.request.iterations)
    assert (len(cloud.jobs), sum(cloud.sizes()), shots) == (plan["jobs"], plan["settings"], plan["shots"])


@pytest.mark.parametrize(
    ("hardware", "lowering", "stages"),
    [(PURE, "routed", LOADED), (PURE, "probed", None), ("ideal", "adaptive", "QLoad(3), QConv(2, 2), QDense()")],
)
def test_a_training_step_on_images_of_different_ranks_buys_its_plan(serve, hardware, lowering, stages):
    cloud, model = serve(hardware), seeded((4, 4), 2, stages)
    model.backend = cloud.backend(lowering=lowering, gradient="spsa", job_budget=100, job_seconds=30)
    x = images(model, 2)
    x[0] = x[0, :, :1] * x[0, :, :, :1]
    plan = model.backend.plan(model, x, gradient=True)
    model(x).sum().backward()
    assert_bought(cloud, plan.as_dict())


def test_a_plan_without_samples_counts_each_images_own_rank():
    model = seeded((4, 4), 2, "QLoad(3), QDense()")
    x = images(model, 2)
    x[0] = 1
    plan = PercevalBackend("ideal").plan(model, x)
    assert (plan.settings, plan.jobs) == (1 + 3, 1 + 3)


def test_back_propagation_is_priced_as_the_shift_rule():
    model = preset("belenos", 10)
    x = images(model, 8)
    default, shift = (VirtualChip("belenos", samples=25_000, gradient=name) for name in (None, "shift"))
    assert default.plan(model, x, gradient=True) == shift.plan(model, x, gradient=True)
    assert default.plan(model, x, gradient=True).jobs > 900


def test_models_that_share_a_back_end_each_get_their_own_lowering():
    models, chip = [trained_for(("ascella", name), LOADED) for name in ("probed", "folded")], VirtualChip("ascella")
    for model in models:
        model.backend = chip
    assert [model.estimate(images(model)).lowering for model in models] == ["probed", "folded"]
    models[0].trained_for = None
    assert models[0].backend.lowering == "routed"


def test_a_quote_leaves_the_back_ends_samples_alone():
    model = trained_for(("ascella", "routed"), LOADED)
    model.backend = VirtualChip("ascella", samples=777)
    offer = workflows.quote(model, data.load("bas"), workflows.Budget(1), 20, samples_for=model.backend.hardware)
    assert offer.plan.samples == 20 * offer.samples != 20 * 777
    assert model.backend.samples == 777
    with pytest.raises(AttributeError):
        model.backend.samples = 1


def test_a_file_that_names_an_unknown_lowering_is_refused(tmp_path):
    trained_for(("ascella", "probed")).save(path := tmp_path / "model.safetensors")
    with safetensors.safe_open(path, "pt") as file:
        metadata = {key: text.replace('"probed"', '"braided"') for key, text in file.metadata().items()}
    safetensors.torch.save_file(safetensors.torch.load(path.read_bytes()), path, metadata)
    assert "probed or folded; got 'braided'" in refused(f"plan {path}")


def test_training_goes_on_with_the_models_classes(tmp_path):
    first = run(f"train digits --classes 3,8 {QUICK} --out {tmp_path}/a.safetensors")
    second = run(f"train digits --init {tmp_path}/a.safetensors --steps 5 --out {tmp_path}/b.safetensors")
    assert (second["train_images"], second["test_images"]) == (first["train_images"], first["test_images"])
    assert QCNNClassifier.load(tmp_path / "b.safetensors").class_names == ["3", "8"]


def test_a_plan_takes_an_array_on_every_back_end():
    model, x = QCNNClassifier((4, 4), 2), torch.rand(3, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    assert Simulator(samples=100).plan(model, x.numpy()).samples == 300
    chip = VirtualChip("ascella", samples=10**4)
    assert chip.plan(model, x.numpy()) == chip.plan(model, x)


def test_a_front_end_gets_an_array_in_its_own_precision():
    class Filtered(QCNNClassifier):
        def __init__(self):
            super().__init__((4, 4), 2)
            self.filter = torch.nn.Conv2d(1, 1, 3)

        def forward(self, x):
            return super().forward(self.filter(x))

    torch.manual_seed(0)
    model, x = Filtered(), torch.rand(3, 1, 6, 6)
    assert torch.allclose(workflows.estimate(model, x.double().numpy()).logits, model(x), atol=1e-5)
