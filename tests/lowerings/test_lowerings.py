import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import images, random_few_setting_model, random_model, seeded

from qcnn_photonic import QConv, QDense, QLoad, QMerge, QPool, data
from qcnn_photonic.backends import PercevalBackend, Simulator
from qcnn_photonic.chip.hardware import Hardware, Noise, load_hardware
from qcnn_photonic.errors import HardwareError
from qcnn_photonic.lowerings import LOWERINGS, fitted_circuit
from qcnn_photonic.lowerings.resources import Footprint, footprints
from qcnn_photonic.lowerings.sidon import sidon_set
from qcnn_photonic.presets import preset

NOISY = Hardware(name="noisy", modes=48, noise=Noise(indistinguishability=0.8, transmittance=0.05))


@torch.no_grad()
def disagreement(model, x, hardware, lowering):
    backend = PercevalBackend(hardware, lowering)
    model.backend = Simulator(backend.hardware.noise.indistinguishability)
    expected = model.probabilities(x)
    model.backend = backend
    return (model.probabilities(x) - expected).abs().max().item()


def of_rank(model, rank, seed=0):
    u, s, v = torch.linalg.svd(images(model, 1, seed), full_matrices=False)
    return u[..., :rank] * s[..., None, :rank] @ v[..., :rank, :]


@pytest.mark.parametrize("lowering", ["routed", "probed"])
@pytest.mark.parametrize("seed", range(12))
def test_exact_under_loss_and_distinguishability(seed, lowering):
    model = random_model(seed, largest=4, pools=seed % 3)
    x = of_rank(model, 1 if lowering == "routed" and seed % 3 == 2 else 4, seed)
    assert disagreement(model, x, NOISY, lowering) < 1e-9


@pytest.mark.parametrize("lowering", ["routed", "probed"])
@pytest.mark.parametrize("convention", ["ry", "rx"])
def test_a_pool_of_kernel_three_and_then_another(lowering, convention):
    model = seeded((3, 3), 2, [QConv(3, 1), QPool(3), QConv(2, 1), QPool(2), QDense(1)], convention)
    assert disagreement(model, torch.cat([of_rank(model, 2), of_rank(model, 1, 1)]), NOISY, lowering) < 1e-9


@given(st.integers(0, 10**6), st.sampled_from(["adaptive", "routed", "probed"]), st.sampled_from(["pnr", "threshold"]))
def test_any_small_network_on_either_detector(seed, lowering, detectors):
    model = random_model(seed, largest=3, pools=seed % 2)
    chip = load_hardware("ideal").model_copy(update={"detectors": detectors})
    assert disagreement(model, images(model, 1, seed), chip, lowering) < (1e-5 if lowering == "adaptive" else 1e-9)


@pytest.mark.parametrize("side", [5, 6])
def test_images_of_high_rank(side):
    model = seeded((side, side), 2, [QDense(mesh=[side - 1, side - 2, side])])
    assert disagreement(model, images(model, 1), "ideal", "routed") < 1e-9


@pytest.mark.parametrize("size", range(1, 30))
def test_sidon_sets(size):
    marks, period = sidon_set(size)
    assert len({(a - b) % period for a in marks for b in marks}) == size * (size - 1) + 1


@pytest.mark.parametrize(("lowering", "hardware"), [("adaptive", "ideal"), ("routed", NOISY), ("probed", NOISY)])
def test_the_papers_circuit_runs(lowering, hardware):
    torch.manual_seed(0)
    model = preset("paper-4x4").double()
    assert disagreement(model, of_rank(model, 2), hardware, lowering) < (1e-5 if lowering == "adaptive" else 1e-9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_modes_and_settings(dtype):
    small, large = seeded((4, 4), 2).to(dtype), seeded((8, 8), 2).to(dtype)

    def cost(model, x, *backend, gradient=False):
        plan = PercevalBackend(*backend).plan(model, x.to(dtype), gradient)
        return plan.lowering, plan.modes, plan.settings

    assert cost(small, of_rank(small, 1), "ascella") == ("routed", 12, 5)
    assert cost(small, images(small, 3), "ascella") == ("routed", 12, 3 * 119)
    assert cost(large, of_rank(large, 1), "belenos") == ("routed", 24, 13)
    assert cost(small, images(small, 50), "ascella", "probed") == ("probed", 8, 10)
    assert cost(large, images(large, 50), "belenos", "probed") == ("probed", 16, 136)
    assert cost(small, images(small, 50), "ascella", "probed", gradient=True) == ("probed", 8, 390)
    assert cost(small, images(small, 3), "ideal") == ("adaptive", 10, 3)


def test_too_big_is_refused_before_anything_runs(monkeypatch):
    monkeypatch.delattr(PercevalBackend, "_count")
    model = seeded((6, 6), 2)
    model.backend = PercevalBackend("ascella")
    with pytest.raises(
        HardwareError, match=r'needs 18 modes, and ascella has 12.*4×4.*probed.*12 modes.*preset="ascella"'
    ):
        model(images(model))


def test_a_signal_that_is_too_long_is_told_a_length_that_fits():
    with pytest.raises(HardwareError, match=r"1×6 images .* `size=\(1, 6\)`"):
        fitted_circuit(seeded((1, 64), 2).program, load_hardware("ascella"), "routed")


def test_adaptive_refuses_what_it_cannot_carry():
    lossy = load_hardware("ideal").model_copy(update={"noise": Noise(transmittance=0.5)})
    assert PercevalBackend(lossy).lowering == "routed"
    with pytest.raises(HardwareError, match=r"source noise.*no QLoad"):
        PercevalBackend(lossy, "adaptive").serve(seeded((4, 4), 2))
    with pytest.raises(HardwareError, match="no feed-forward"):
        PercevalBackend("ascella", "adaptive")


def test_g2_reaches_the_circuit_and_leaves_a_small_bias():
    model = seeded((4, 4), 2)
    assert 1e-4 < disagreement(model, images(model, 20), "ascella", "probed") < 0.03


def test_a_shot_costs_what_the_transmittance_says():
    model = seeded((4, 4), 2)
    plan = PercevalBackend("ascella", samples=10**8).plan(model, images(model, 2))
    assert (plan.samples, plan.settings) == (2 * 10**8, 2 * 119)
    assert plan.shots == pytest.approx(plan.samples * 2 * (2 - 0.052) / 0.052, rel=0.01)


def lowered(model, x, name, tolerance=1e-6):
    lowering, state = LOWERINGS[name], model.final_state(x)
    return lowering.lower(state, lowering.circuit(model.program, NOISY), tolerance)


@pytest.mark.parametrize("make", [random_model, random_few_setting_model])
@pytest.mark.parametrize("seed", range(12))
def test_settings_are_counted_as_they_are_built(seed, make):
    model = make(seed, largest=6, pools=seed % 3)
    x = torch.cat([of_rank(model, rank, rank) for rank in (2, 1, 6, 2)])
    state = model.final_state(x)
    for name in footprints(model.program):
        lowering, built = LOWERINGS[name], lowered(model, x, name)
        assert lowering.total(state) == sum(map(len, built.sweeps))
        assert lowering.count(state) == ([len(built)] * 4 if lowering.shared else built.owners.bincount().tolist())
        assert lowering.settings(model.program) == lowering.count(state)[2]


def test_settings_past_the_limit_are_counted_but_not_built():
    model = seeded((28, 28), 2)
    x = images(model, 20)
    # Rank 28 takes the 871 + 28 · 27 product states, times 15² patterns, and conjugate settings pair up.
    assert LOWERINGS["routed"].count(model.final_state(x)) == [(1627 * 225 + 757) // 2] * 20
    with pytest.raises(HardwareError, match=r'limit is 1,000,000.*`preset="belenos"`'):
        lowered(model, x, "routed")


@pytest.mark.parametrize("seed", range(20))
def test_few_setting_networks_are_exact_under_every_lowering(seed):
    model = random_few_setting_model(seed, largest=4, pools=seed % 3)
    x = of_rank(model, 1 if model.program.rank is None and seed % 3 == 2 else 2 + bool(model.program.rank), seed)
    clicking = load_hardware("ideal").model_copy(update={"detectors": "threshold"})
    for name in footprints(model.program):
        chip, tolerance = (clicking, 1e-5) if LOWERINGS[name].feed_forward else (NOISY, 1e-9)
        assert disagreement(model, x, chip, name) < tolerance, name


@pytest.mark.parametrize("name", LOWERINGS)
@pytest.mark.parametrize("detectors", ["pnr", "threshold"])
@pytest.mark.parametrize(
    ("shape", "stages"),
    [
        ((3, 3), [QLoad(2), QConv(3, 1), QMerge(3), QConv(2, 1), QMerge(2), QDense(1)]),
        ((1, 4), [QLoad(2), QConv(2, 1), QMerge(2), QDense(bunching=False)]),
    ],
)
def test_merges_of_kernel_three_and_of_a_signal(name, detectors, shape, stages):
    model = seeded(shape, 2, stages)
    chip = load_hardware("ideal").model_copy(update={"detectors": detectors})
    assert disagreement(model, images(model), chip, name) < (1e-5 if name == "adaptive" else 1e-9)


@pytest.mark.parametrize("name", ["adaptive", "routed", "probed"])
def test_a_pool_skips_a_register_of_one_mode(name):
    model = seeded((1, 4), 2)
    assert disagreement(model, images(model), "ideal", name) < (1e-5 if name == "adaptive" else 1e-9)


def two_settings(side, **keywords):
    return seeded((side, side), 2, [QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)], **keywords)


@pytest.mark.parametrize(
    ("chip", "name", "side"),
    [("belenos", "routed", 12), ("belenos", "folded", 24), ("ascella", "routed", 6), ("ascella", "folded", 12)],
)
def test_the_largest_images_that_fit_a_chip(chip, name, side):
    hardware = load_hardware(chip)
    assert fitted_circuit(two_settings(side).program, hardware, name).modes == hardware.modes
    with pytest.raises(HardwareError, match=rf"size=\({side}, {side}\)"):
        fitted_circuit(two_settings(side + 2).program, hardware, name)


@pytest.mark.parametrize("name", ["adaptive", "routed", "folded"])
def test_an_image_costs_its_rank_in_settings_of_positive_weight(name):
    model = two_settings(4)
    x = torch.cat([of_rank(model, 1), torch.eye(4)[None, None], images(model, 1)])
    built = lowered(model, x, name)
    assert built.owners.tolist() == [0, 1, 1, 2, 2]
    assert (built.coefficients > 0).all()
    assert disagreement(model, x, "ideal", name) < 1e-5


def test_a_pool_after_a_load_costs_13_settings_a_rank():
    model = seeded((8, 8), 2, [QLoad(2), QConv(2, 2), QPool(2), QDense()])
    assert LOWERINGS["routed"].settings(model.program) == len(lowered(model, images(model, 1), "routed")) == 26


def test_a_photon_that_the_merges_dump_altogether_weighs_nothing():
    model = seeded((4, 4), 2, [QLoad(2), QMerge(2), QMerge(2), QDense()])
    dumped, kept = torch.tensor([[1.0, 0, 0, 1], [0, 1, 1, 0]]).double()
    x = (2 * dumped.outer(dumped) + kept.outer(kept))[None, None]
    assert lowered(model, x, "folded").coefficients[0] < 1e-30
    assert disagreement(model, x, NOISY, "folded") < 1e-9


@pytest.mark.parametrize(
    ("name", "stages", "channels", "message"),
    [
        ("folded", None, 1, r'needs a QLoad.*"routed" lowering \(12 modes\)'),
        ("routed", None, 3, r'two photons, and this network has 3.*"adaptive" lowering on "ideal"'),
        ("probed", None, 3, "two photons"),
    ],
)
def test_a_lowering_that_cannot_work_says_what_would(name, stages, channels, message):
    with pytest.raises(HardwareError, match=message):
        fitted_circuit(seeded((4, 4), 2, stages, channels=channels).program, load_hardware("ascella"), name)


@pytest.mark.parametrize(
    ("shape", "channels", "stages", "convention", "detectors"),
    [
        ((4, 2), 2, None, "rx", "pnr"),
        ((2, 2, 4), 1, [QConv(2, 1), QPool(2), QConv(2, 1), QPool(2), QDense(1)], "ry", "pnr"),
        ((2, 2, 2), 2, None, "ry", "pnr"),
        ((3, 3), 2, [QConv(2, 1), QMerge(3), QPool(2), QDense(1, bunching=False)], "ry", "threshold"),
        ((2, 2, 2), 2, [QConv(2, 2), QMerge(2), QDense(bunching=False)], "ry", "pnr"),
    ],
)
def test_three_and_four_photons_through_perceval(shape, channels, stages, convention, detectors):
    model = seeded(shape, 2, stages, convention, channels=channels)
    chip = load_hardware("ideal").model_copy(update={"detectors": detectors})
    assert disagreement(model, images(model, 1), chip, "adaptive") < 1e-5


def test_threshold_detectors_cannot_count_three_photons():
    clicking = load_hardware("ideal").model_copy(update={"detectors": "threshold"})
    with pytest.raises(HardwareError, match="bunching=False"):
        fitted_circuit(seeded((4, 4), 2, channels=2).program, clicking, "adaptive")


@pytest.mark.parametrize("name", ["routed", "folded"])
def test_rescaling_and_precision_move_no_setting(name):
    model = seeded((8, 8), 2) if name == "routed" else two_settings(8)
    ties = torch.stack([torch.eye(8), torch.eye(8).flip(0) + torch.eye(8), torch.eye(8).cumsum(0) % 2])[:, None]
    x = torch.cat([torch.from_numpy(data.load("digits").batch()[:12]), ties])
    [precise] = lowered(model, x.double(), name).sweeps
    for other in (x * 255, x / 7):
        [rounded] = lowered(model.float(), other, name).sweeps
        assert np.abs(np.angle(np.exp(1j * (rounded.values - precise.values)))).max() < 5e-3


def test_footprints_by_hand():
    # Routed: 6 loader splitters in 3 columns, 4 conv, 4 pool, 6 dense in 5 columns, and 4 before the detectors.
    assert footprints(seeded((4, 4), 2).program) == {
        "adaptive": Footprint(photons=4, modes=10, depth=6, gates=10, settings=1),
        "routed": Footprint(photons=2, modes=12, depth=11, gates=24, settings=119),
        "probed": Footprint(photons=2, modes=8, depth=7, gates=12, settings=10),
    }
    assert footprints(seeded((4, 4), 2).program, load_hardware("ideal"))["routed"].modes == 8
