"""A lab's counts, taken back through `analyse`."""

import json
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from lab_bench import Bench, save
from networks import images, seeded
from running import invoke, refused
from running import run as result

from qcnn_photonic import workflows
from qcnn_photonic.chip.hardware import Hardware, Noise
from qcnn_photonic.cloud.emulator import Emulator
from qcnn_photonic.data import load
from qcnn_photonic.errors import InputError
from qcnn_photonic.export import analyse, export
from qcnn_photonic.presets import preset
from qcnn_photonic.training import Recipe, fit

FIXTURES = Path(__file__).parents[1] / "fixtures"
LAB = Hardware(name="bench", modes=12, input_modes=(8, 3))


@pytest.fixture(scope="module")
def digits():
    """A trained model, and its test images."""
    torch.manual_seed(0)
    model, parts = preset("ascella", 10), workflows.split(load("digits", size=(6, 6)))
    x, y = parts.train.batch(), parts.train.targets(model.class_names)
    fit(model, x, y, Recipe.choose(model, len(x), 0, steps=300, restarts=1))
    return model, parts.test


@pytest.fixture(scope="module")
def run(digits, tmp_path_factory):
    """An export of 30 images, and its rows of counts."""
    folder = tmp_path_factory.mktemp("run")
    export(digits[0], digits[1].sample(30), folder, LAB, samples=5000)
    return folder, Bench.of(folder).run(folder)


@pytest.fixture(scope="module")
def logits(run, tmp_path_factory):
    return analyse(run[0], save(tmp_path_factory.mktemp("plain") / "counts.csv", run[1])).comparison.measured.logits


def coverage(found):
    measured = found.comparison.measured
    return ((measured.logits - found.comparison.simulated_logits).abs() <= 2 * measured.logit_errors).double().mean()


def test_a_faulty_lab_gets_the_simulators_accuracy_and_honest_error_bars(digits, tmp_path):
    export(digits[0], digits[1].sample(150), tmp_path, LAB)
    bench = Bench.of(tmp_path, seed=1)
    found = analyse(tmp_path, save(tmp_path / "counts.csv", bench.run(tmp_path)))
    low, high = found.comparison.score.interval
    assert 0.75 < low < found.comparison.simulated_score.accuracy < high
    assert 0.9 <= coverage(found) < 0.995
    [chip] = found.comparison.measured.fits
    assert chip.output_efficiencies == pytest.approx(bench.efficiencies / bench.efficiencies.mean(), rel=0.05)
    # Each photon meets about 12 pairs of shifters that are 0.03 off, and up to half of its light is in their arm.
    assert 0.05 < chip.mesh_error < 0.03 * 12**0.5


@pytest.mark.parametrize(
    ("shape", "stages", "lowering", "detectors"),
    [
        ((2, 2), "QConv(2, 2), QDense()", "routed", "pnr"),
        ((4, 4), "QConv(2, 2), QPool(2), QDense()", "probed", "threshold"),
        ((4, 4), "QLoad(2), QConv(2, 2), QMerge(2), QDense()", "folded", "threshold"),
        ((4, 4), "QLoad(1), QConv(2, 2), QPool(2), QDense(per_click=True)", "folded", "threshold"),
        ((6, 6), "QTile(3), QLoad(1), QDense(bunching=False)", "routed", "threshold"),
    ],
)
def test_a_perfect_lab_gives_the_simulators_probabilities(tmp_path, shape, stages, lowering, detectors):
    model = seeded(shape, 3, stages)
    x = images(model, 3)
    x[0, :, :3, :3] *= "QTile" not in stages
    chip = Hardware(name="bench", modes=9, detectors=detectors, input_modes=(8, 0))
    export(model, x, tmp_path, chip, lowering, samples=10**10)
    rows = Bench.of(tmp_path, phase_error=0, spread=0).run(tmp_path)
    found = analyse(tmp_path, save(tmp_path / "counts.csv", rows))
    assert torch.allclose(found.comparison.measured.probabilities, model.probabilities(x), atol=1e-3)
    without = save(tmp_path / "less.csv", rows[rows[:, 0] != 1])
    if lowering == "probed":
        with pytest.raises(InputError, match="setting 1 has no counts, and every image needs it"):
            analyse(tmp_path, without)
    else:
        found = analyse(tmp_path, without)
        assert found.missing == [("0", "setting 1 has no counts")]
        assert torch.allclose(found.comparison.measured.probabilities, model.probabilities(x[1:]), atol=1e-3)


def test_a_model_that_subtracts_the_background_does_so_in_its_export(tmp_path):
    model = seeded((4, 4), 3, "QLoad(2), QDense(bunching=False)")
    strokes = torch.nn.functional.pad(images(model, 3)[..., :2, :2].abs(), (1, 1, 1, 1))
    expected, model.subtracts_background = model(strokes), True
    export(model, 200 + 30 * strokes, tmp_path, LAB, samples=10**10)
    rows = Bench.of(tmp_path, phase_error=0, spread=0).run(tmp_path)
    found = analyse(tmp_path, save(tmp_path / "counts.csv", rows)).comparison
    assert torch.allclose(found.simulated_logits, expected)
    assert torch.allclose(found.measured.logits, expected, atol=0.01)


@pytest.mark.parametrize("version", [3, 4], ids=["3, tiles", "4, a circuit that takes phases"])
def test_a_stored_export_is_analysed(version):
    """Its counts are a perfect lab's, so they give the logits that were stored with it."""
    folder = FIXTURES / f"export-v{version}"
    found = analyse(folder, folder / "counts.csv").comparison
    stored = json.loads((folder / "export.json").read_text())["logits"]
    assert np.allclose(found.measured.logits, stored, atol=0.01)
    assert np.allclose(found.simulated_logits, stored, atol=1e-5)
    assert found.data.labels.tolist() == ["0", "1"]


def test_the_fit_starts_from_the_labs_own_efficiencies(digits, tmp_path):
    truth = Bench(12, (3, 8)).efficiencies
    errors = []
    for noise in (Noise(), Noise(output_efficiencies=truth.tolist())):
        export(digits[0], digits[1].sample(1), tmp_path, LAB.model_copy(update={"noise": noise}), samples=100)
        [chip] = analyse(tmp_path, save(tmp_path / "c.csv", Bench.of(tmp_path).run(tmp_path))).comparison.measured.fits
        errors.append(np.std(np.log(chip.output_efficiencies / truth)))
    assert errors[1] < errors[0]


def test_the_report_gives_the_source_that_the_counts_show(digits, tmp_path):
    """This bench's photons interfere fully, and the config says that they hardly do."""
    wrong = LAB.model_copy(update={"noise": Noise(indistinguishability=0.05)})
    export(digits[0], digits[1].sample(30), tmp_path, wrong, samples=5000)
    line = f"analyse {tmp_path} {save(tmp_path / 'counts.csv', Bench.of(tmp_path).run(tmp_path))}"
    [chip] = result(line)["fits"]
    assert chip["indistinguishability"] == pytest.approx(1, abs=3 * chip["indistinguishability_error"])
    assert max(chip["indistinguishability_error"], chip["g2"]) < 0.02
    assert chip["mesh_error"] < 0.03 * 12**0.5
    assert f"The indistinguishability is {chip['indistinguishability']:.2f} ±" in " ".join(invoke(line).output.split())


def test_a_shortened_table_says_so(run, tmp_path):
    line = f"analyse {run[0]} {save(tmp_path / 'counts.csv', run[1])}"
    assert "shows the first 10." in invoke(f"{line} --out {tmp_path / 'answers.csv'}").output
    assert "shows the first" not in invoke(line).output


def test_an_untidy_file_gives_the_same_numbers(run, logits, tmp_path):
    folder, rows = run
    part = rows * [1, 1, 1, 0] + rows // 3 * [0, 0, 0, 1]
    rows = np.random.default_rng(0).permutation(np.vstack([part[:, [0, 2, 1, 3]], rows - part * [0, 0, 0, 1]]))
    lines = [f"{i};{count};{b} ; {a};{setting};1,5;dark" for i, (setting, a, b, count) in enumerate(rows.tolist())]
    header = "#;COUNT; Second;First;Setting ;seconds (s);note"
    text = ["Run of 3 May", "", header, *lines[:50], header, *lines[50:], ";;;;;;", f";{rows[:, 3].sum()};;;Total;;"]
    (tmp_path / "counts.csv").write_text("\r\n".join(text), encoding="utf-8-sig", newline="")
    assert torch.allclose(analyse(folder, tmp_path / "counts.csv").comparison.measured.logits, logits, atol=1e-5)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0,1,2,-3,1", "row 5, column 'count': expected a whole number"),
        ("0,1,2,2.5,1", "row 5, column 'count': expected a whole number"),
        ("0,1,2,1e999,1", "row 5, column 'count': expected a whole number"),
        ("0,1,2,,1", "row 5, column 'count': expected a number"),
        ("0,-1,2,3,1", "row 5, column 'first': expected a whole number"),
        ("0,1,12,3,1", "row 5, column 'second': expected 0 to 11; got 12"),
        ("60,1,2,3,1", "row 5, column 'setting': expected 0 to 59; got 60. Settings and"),
        ("about 0,1,2,3,1", "row 5, column 'setting': expected a number"),
        (",1,2,3,1", "row 5, column 'setting': expected a number"),
        ("0,1,2,3,0", "row 5, column 'seconds': expected a time above 0"),
        ("0,1,2,3,2", "row 5, column 'seconds': expected 1, as in row 2"),
        ("0,1,2,1,234,1", "row 5 has 6 cells"),
        ("0,1,2", "row 5 has 3 cells"),
        ('0,1,2,"1,000",1', "row 5 has '1,000', where ',' could mark decimals or thousands"),
    ],
)
def test_a_bad_row_is_named(run, tmp_path, row, message):
    lines = ["setting,first,second,count,seconds", *(f"{s},{a},{b},{n},1" for s, a, b, n in run[1].tolist())]
    (tmp_path / "counts.csv").write_text("\n".join([*lines[:4], row, *lines[4:]]))
    with pytest.raises(InputError, match=message):
        analyse(run[0], tmp_path / "counts.csv")


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda rows: rows + np.array([1, 0, 0, 0]), "got 60.*numbered from 0"),
        (lambda rows: rows[rows[:, 0] < 59] + [1, 0, 0, 0], "do not fit .*numbered from 0"),
        (lambda rows: rows + np.array([0, 1, 1, 0]), "got 12.*numbered from 0"),
        (
            lambda rows: rows[rows[:, 2] < 11] + [0, 1, 1, 0],
            "1 has the light of mode 0, .* 11 has the light of mode 10",
        ),
        (lambda rows: rows * [1, -1, -1, 1] + [0, 11, 11, 0], "detector 0 has the light of mode 11, .* reversed"),
        (lambda rows: rows * [1, 5, 5, 1] % [99, 12, 12, 10**9], "detector 1 has the light of mode 5, detector 2"),
        (lambda rows: rows[(rows[:, 1:3] != 4).all(1)], ": detector 4 is dead or dark[.]"),
        (lambda rows: np.vstack([rows, rows[:, [0, 2, 1, 3]]]), "both orders"),
        (lambda rows: rows[rows[:, 0] % 2 == 0], "No image has all of its settings"),
        (lambda rows: rows * [1, 1, 1, 0], "no coincidence"),
        (lambda rows: rows[:0], "counts below it"),
    ],
)
def test_counts_that_do_not_fit_get_a_message_that_names_the_slip(run, tmp_path, slip, message):
    with pytest.raises(InputError, match=message):
        analyse(run[0], save(tmp_path / "counts.csv", slip(run[1])))


def test_a_dead_detector_is_found_from_all_the_settings(run, tmp_path, monkeypatch):
    monkeypatch.setattr("qcnn_photonic.counts.slips._MOST_MATCHED", 12**2)  # One setting stands for a very long run.
    rows = Bench.of(run[0]).run(run[0], 0.02)
    with pytest.raises(InputError, match=r": detector 4 is dead or dark[.]"):
        analyse(run[0], save(tmp_path / "counts.csv", rows[(rows[:, 1:3] != 4).all(1)]))


def test_a_narrow_circuit_on_reversed_modes_is_found(tmp_path):
    model = seeded((2, 2), 2, "QLoad(1), QDense(bunching=False)")
    export(model, images(model, 20), tmp_path, LAB, samples=1000)
    rows = Bench.of(tmp_path).run(tmp_path) * [1, -1, -1, 1] + [0, 11, 11, 0]
    with pytest.raises(InputError, match="detector 11 has the light of mode 0"):
        analyse(tmp_path, save(tmp_path / "counts.csv", rows))


def test_every_swap_of_two_detectors_is_named(digits, tmp_path):
    export(digits[0], digits[1].sample(40), tmp_path, LAB)
    rows = Bench.of(tmp_path).run(tmp_path)
    for first, second in combinations(range(12), 2):
        cables = np.arange(12)
        cables[[first, second]] = second, first
        swapped = np.c_[rows[:, 0], cables[rows[:, 1:3]], rows[:, 3]]
        with pytest.raises(InputError, match=f": detectors {first} and {second} are swapped[.]"):
            analyse(tmp_path, save(tmp_path / "counts.csv", swapped))


@pytest.mark.parametrize("lowering", ["probed", "routed"])
def test_a_swap_is_named_from_ten_settings_and_among_detectors_with_like_light(tmp_path, lowering):
    model = seeded((4, 4), 10, "QConv(2, 2), QPool(2), QDense()")
    ports = export(model, images(model, 1), tmp_path, LAB, lowering)["ports"]
    rows = Bench.of(tmp_path, phase_error=0.01).run(tmp_path)
    assert not analyse(tmp_path, save(tmp_path / "counts.csv", rows)).missing
    # The two detectors of one output see the same light, so their swap changes nothing.
    for first, second in [(a, b) for a, b in combinations(range(12), 2) if ports[a] != ports[b]][::3]:
        cables = np.arange(12)
        cables[[first, second]] = second, first
        swapped = np.c_[rows[:, 0], cables[rows[:, 1:3]], rows[:, 3]]
        with pytest.raises(InputError, match=f": detectors {first} and {second} are swapped[.]"):
            analyse(tmp_path, save(tmp_path / "counts.csv", swapped))


@pytest.mark.parametrize("count", [1, 3, 10])
def test_a_poor_mesh_is_not_taken_for_a_swap(digits, tmp_path, count):
    export(digits[0], digits[1].sample(count), tmp_path, LAB)
    for seed in range(8):
        rows = Bench.of(tmp_path, seed=seed, phase_error=0.1, spread=0.6).run(tmp_path)
        assert analyse(tmp_path, save(tmp_path / "counts.csv", rows)).samples


@pytest.mark.parametrize("lowering", ["routed", "probed"])
@pytest.mark.parametrize("fade", [lambda n: np.linspace(1, 0.7, n), lambda n: 0.85 + 0.15 * (-1) ** np.arange(n)])
def test_a_fading_source_is_accepted_and_the_bars_allow_for_it(tmp_path, lowering, fade):
    model = seeded((3, 3), 10, "QDense(bunching=False)")
    export(model, images(model, 40), tmp_path, LAB, lowering, samples=10**8)
    bench, settings = Bench.of(tmp_path, phase_error=0.003), len(np.load(tmp_path / "settings.npz")["unitaries"])
    found = analyse(tmp_path, save(tmp_path / "counts.csv", bench.run(tmp_path, fade(settings))))
    assert not found.missing
    assert coverage(found) >= 0.9


def test_totals_do_not_matter_to_a_network_that_needs_no_rates(tmp_path):
    model = seeded((2, 2), 3, "QDense()")
    export(model, images(model, 20), tmp_path, LAB.model_copy(update={"detectors": "pnr"}), samples=10**4)
    rows = Bench.of(tmp_path).run(tmp_path, np.geomspace(1, 10, 80))
    assert coverage(analyse(tmp_path, save(tmp_path / "counts.csv", rows))) >= 0.9


def test_a_lone_setting_for_each_input_may_be_counted_for_any_time(tmp_path):
    model, seconds = seeded((2, 2), 3, "QPhase(6), QDense(bunching=False)"), np.geomspace(1, 10, 20)
    export(model, images(model, 20), tmp_path, LAB, samples=10**4)
    rows = Bench.of(tmp_path).run(tmp_path, seconds)
    found = analyse(tmp_path, save(tmp_path / "counts.csv", rows))
    assert not found.missing
    assert coverage(found) >= 0.9
    assert found.comparison.distances.max() < 0.2


@pytest.mark.parametrize(
    "seconds",
    [np.random.default_rng(0).uniform(0.5, 1.5, 60).round(2), np.tile([3, 1], 30), np.repeat([1, 3], [40, 20])],
    ids=["at random", "by turns", "the last third"],
)
def test_unequal_times_are_divided_out_if_given_and_refused_if_not(run, tmp_path, seconds):
    folder = run[0]
    rows = Bench.of(folder).run(folder, seconds)
    timed = save(tmp_path / "timed.csv", np.c_[rows, seconds[rows[:, 0]]], "setting,first,second,count,seconds")
    assert coverage(analyse(folder, timed)) >= 0.9
    with pytest.raises(InputError, match="give each setting's time as `seconds`"):
        analyse(folder, save(tmp_path / "untimed.csv", rows))


def test_a_setting_that_was_counted_twice_leaves_its_image_out(run, tmp_path):
    folder, rows = run
    found = analyse(folder, save(tmp_path / "counts.csv", np.vstack([rows, rows[rows[:, 0] == 7]])))
    assert [reason for _, reason in found.missing] == ["setting 7 has a total that does not fit its counting time"]
    assert len(found.comparison.data) == 29


def test_settings_that_were_not_dialled_leave_their_images_out(run, tmp_path):
    folder, rows = run
    stuck = [rows[rows[:, 0] == 55] + [later, 0, 0, 0] for later in range(1, 5)]
    found = analyse(folder, save(tmp_path / "counts.csv", np.vstack([rows[rows[:, 0] <= 55], *stuck])))
    assert [reason for _, reason in found.missing] == [
        f"setting {setting} has counts that do not fit its phases" for setting in (56, 58)
    ]


def test_the_counts_of_similar_images_do_not_pass_for_a_poor_mesh(tmp_path):
    model = seeded((4, 4), 2, "QLoad(1), QDense()")
    for seed in (0, 1):
        export(
            model, 1 + images(model, 40, seed) / 3, tmp_path / str(seed), LAB.model_copy(update={"detectors": "pnr"})
        )
    counts = save(tmp_path / "counts.csv", Bench.of(tmp_path / "0").run(tmp_path / "0"))
    assert not analyse(tmp_path / "0", counts).missing
    with pytest.raises(InputError, match=r"do not fit the phases that were given\."):
        analyse(tmp_path / "1", counts)


def test_only_a_whole_export_for_a_lab_is_analysed(run, tmp_path):
    counts = save(tmp_path / "counts.csv", run[1])
    for folder, message in [(tmp_path, "has no export.json"), (FIXTURES / "export-v2", "Export again")]:
        with pytest.raises(InputError, match=message):
            analyse(folder, counts)
    shutil.copytree(run[0], tmp_path / "run")
    about = json.loads((run[0] / "export.json").read_text())
    for edit in ({"hardware": None}, {"input_state": [1]}, {"selection": None}):
        (tmp_path / "run/export.json").write_text(json.dumps(about | edit))
        with pytest.raises(InputError, match=r"export\.json was changed"):
            analyse(tmp_path / "run", counts)
    (tmp_path / "run/images.npz").write_bytes(b"")
    with pytest.raises(InputError, match=r"images\.npz is missing or was changed"):
        analyse(tmp_path / "run", counts)


@pytest.mark.pictures
def test_the_commands_pick_and_report_what_submit_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result("train digits --preset ascella --steps 20 --restarts 1 --out m.safetensors")
    exported = result("export m.safetensors --data digits --limit 6 --out run")
    with Emulator("ascella", seed=0) as cloud:
        where = f"--platform {cloud.platform} --url {cloud.url} --credit-budget 200 --yes"
        submitted = result(f"submit m.safetensors digits --limit 6 {where}")
    rows = Bench.of(tmp_path / "run").run(tmp_path / "run")
    save("counts.csv", rows[rows[:, 0] != 11])
    found = result("analyse run counts.csv --out answers.csv --figure chip.svg")
    assert exported["samples"] == submitted["samples"]
    assert set(found) == {*submitted, "missing"}
    assert found["held_out"]
    ours, theirs = ([(row["image"], row["label"], *row) for row in each["predictions"]] for each in (found, submitted))
    assert ours == theirs[:5]
    assert found["notes"] == [f"Left out {theirs[5][0]}: setting 11 has no counts."]
    assert len(Path("answers.csv").read_text().splitlines()) == 6
    assert Path("chip.svg").exists()
    assert "different files" in refused("analyse run counts.csv --out counts.csv --force")
