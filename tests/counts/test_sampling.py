import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from counting_chip import BELENOS, UNEVEN, CountingChip, changed
from networks import images, seeded
from torch import nn

from qcnn_photonic.backends import PercevalBackend, Simulator, VirtualChip, load_hardware
from qcnn_photonic.chip.shots import FEWEST_SAMPLES, allocate
from qcnn_photonic.counts.tally import Tally
from qcnn_photonic.errors import SamplingError
from qcnn_photonic.lowerings import LOWERINGS

TWO_SETTINGS = "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)"


class Remembering(PercevalBackend):
    """Simulates an image only once, however often it comes."""

    known = None

    def _rates(self, chip_pass, sweep):
        self.known, key = self.known or {}, sweep.image.tobytes()
        if key not in self.known:
            self.known[key] = super()._rates(chip_pass, sweep)
        return self.known[key]


@torch.no_grad()
def truth(model, x, indistinguishability):
    model.backend = Simulator(indistinguishability)
    return torch.cat([model.probabilities(x), model(x)], 1)


def runs(model, x, backends):
    """Each run's probabilities and logits, and the errors that it claims for them."""
    found = []
    for backend in backends:
        model.backend = backend
        each = model.estimate(x)
        found.append(
            [
                torch.cat(pair, 1)
                for pair in ((each.probabilities, each.logits), (each.probability_errors, each.logit_errors))
            ]
        )
    return (torch.stack(column) for column in zip(*found, strict=True))


@pytest.mark.parametrize("worth", [(2.0, 1.0, 1.0), (2.6, 0.7, 1.2)])
@pytest.mark.parametrize("n", [FEWEST_SAMPLES, 32])
def test_the_bias_of_shares_falls_with_the_square_of_the_events(worth, n):
    chances, worth = np.array([0.3, 0.5, 0.2]), np.array(worth)
    counts = np.array([c for c in itertools.product(range(n + 1), repeat=3) if sum(c) == n])
    weights = [
        math.factorial(n) * math.prod(p**k / math.factorial(k) for p, k in zip(chances, c, strict=True)) for c in counts
    ]
    events = torch.full((len(counts), 1), float(n)).double()
    tally = Tally(torch.tensor(counts * worth), torch.tensor(counts * worth**2), events, events)
    expected = (chances * worth / (chances @ worth))[:2]
    ours, plain = (
        np.abs(weights @ tally.results(False, sampled).numpy() - expected).max() for sampled in (True, False)
    )
    assert ours < 0.3 / n**2
    assert plain > 0.15 / n


def test_samples_are_shared_by_weight_within_each_image():
    found = allocate(116, np.array([3.0, 1.0, 1e-9, 0.2, 0.8]), np.array([0, 0, 1, 2, 2]))
    assert found.tolist() == [83, 33, 116, 28, 88]


@pytest.mark.parametrize(
    ("lowering", "stages"),
    [("simulator", None), ("adaptive", None), ("routed", None), ("probed", None), ("routed", TWO_SETTINGS)],
)
def test_estimates_are_unbiased_and_their_intervals_cover(lowering, stages):
    model, count = seeded((4, 4), 2, stages), 300
    x = images(model, 2)
    expected = truth(model, x, 1.0 if lowering == "adaptive" else 0.9)
    if lowering == "probed":  # Its images share their samples, so only another seed is another run.
        found, claimed = runs(model, x, (VirtualChip(UNEVEN, lowering, 20_000, seed=seed) for seed in range(count)))
    else:
        backend = Simulator(0.9, 20_000, 0) if lowering == "simulator" else VirtualChip(UNEVEN, None, 20_000, seed=0)
        if lowering == "adaptive":
            backend = Remembering("ideal", None, 20_000, seed=0)
        found, claimed = (each[0].unflatten(0, (count, 2)) for each in runs(model, x.repeat(count, 1, 1, 1), [backend]))
    errors = found - expected
    assert model.estimate(x).lowering == lowering
    assert (errors.mean(0).abs() < 4.5 * errors.std(0) / count**0.5).all()
    coverage = (errors.abs() < 1.96 * claimed).double().mean(0)
    noise = (0.95 * 0.05 / count) ** 0.5
    assert (coverage - 0.95).abs().max() < 4.5 * noise
    assert abs(coverage.mean() - 0.95) < 1.5 * noise


@pytest.mark.parametrize("samples", [None, 10**4, 10**8], ids=["fewest", "1e4", "1e8"])
@pytest.mark.parametrize(
    ("chip", "lowering", "stages", "seeds", "batch"),
    [
        ("ascella", "probed", None, 30, 2),
        ("belenos", "probed", None, 30, 2),
        ("ascella", "routed", None, 1, 40),
        ("belenos", "routed", TWO_SETTINGS, 1, 150),
        ("ascella", "folded", TWO_SETTINGS, 1, 150),
    ],
)
def test_bars_cover_the_simulators_logits_and_are_no_wider_than_twice_that_needs(
    chip, lowering, stages, seeds, batch, samples
):
    model = seeded((4, 4) if stages is None else (8, 8), 10, stages)
    x, samples = images(model, batch), samples or FEWEST_SAMPLES * LOWERINGS[lowering].settings(model.program)
    expected = truth(model, x, load_hardware(chip).noise.indistinguishability)
    found, claimed = runs(model, x, (VirtualChip(chip, lowering, samples, seed=seed) for seed in range(seeds)))
    sigmas = ((found - expected) / claimed)[..., -10:].abs()
    assert (sigmas < 2).double().mean() >= 0.9
    assert (sigmas < 1).double().mean() < 0.9


def test_bars_hold_the_bias_of_g2():
    model = seeded((4, 4), 2)
    x = images(model)
    expected = truth(model, x, 0.9)
    found, claimed = runs(model, x, [VirtualChip(changed(UNEVEN, g2=0.05), "probed")])
    assert claimed.min() > 0
    assert torch.allclose((found - expected).abs(), claimed)


def test_flip_chance_is_calibrated():
    model = seeded((4, 4), 2)
    x = images(model, 1)
    model.backend = Simulator(samples=5000, seed=0)
    spread = model(x.expand(4000, -1, -1, -1)).diff().std().item()
    model.backend = Simulator()
    model.layers.Readout.bias.data[1] += spread - model(x).diff().item()  # The true gap is now one standard error.
    exact = model.estimate(x)
    assert exact.flip_chance.item() == 0
    assert exact.confidence.item() == pytest.approx(model(x).softmax(1).max().item())
    model.backend = Simulator(samples=5000, seed=1)
    found = model.estimate(x.expand(500, -1, -1, -1))
    expected = torch.special.ndtr(-found.logits.diff()[:, 0].abs() / spread)
    assert torch.allclose(found.flip_chance, expected, atol=0.02)


def test_answers_that_are_mostly_noise_are_not_confident():
    model = seeded((8, 8), 10, TWO_SETTINGS)
    model.layers.Readout.weight.data *= 40
    x = images(model, 200)
    expected = truth(model, x, 0.9)[:, -10:].argmax(1)
    wrong, chip = {}, changed(BELENOS, mesh_error=0.16)
    for samples in (100, 10**6):
        model.backend = VirtualChip(chip, samples=samples, seed=0)
        found = model.estimate(x)
        wrong[samples] = found.classes != expected
        assert (wrong[samples] & (found.confidence > 0.95)).sum() <= 1
        assert wrong[samples].double().mean() < found.flip_chance.mean()
        if samples == 100:
            assert (wrong[samples] & (found.logits.softmax(1).amax(1) > 0.95)).sum() > 30
    assert (found.confidence > 0.95).sum() > 30


def test_an_image_that_kept_no_light_is_even_and_unsure():
    model = seeded((4, 4), 2, TWO_SETTINGS)
    model.backend = VirtualChip("belenos", samples=16, seed=0)
    found = model.estimate(images(model, 100))
    dark = (found.probabilities == 1 / 6).all(1)
    assert dark.any()
    assert found.logit_errors.isfinite().all()
    assert (found.probability_errors[dark] > 0.2).all()


def test_many_classes_need_no_table_of_every_pair():
    model = seeded((4, 4), 1000)
    model.backend = VirtualChip("ascella", "probed", 10**5, seed=0)
    x = images(model, 3)
    found = model.estimate(x)
    few = seeded((4, 4), 2)
    few.load_state_dict({name: t[:2] if "Readout" in name else t for name, t in model.state_dict().items()})
    few.backend = VirtualChip("ascella", "probed", 10**5, seed=0)
    assert torch.allclose(found.logit_errors[:, :2], few.estimate(x).logit_errors)


def test_a_readout_that_cannot_run_fails_before_any_setting_does(monkeypatch):
    model = seeded((4, 4), 2)
    model.backend = VirtualChip("ascella", "probed", 1000, "shift")  # It stands for a chip that is paid for.
    model.layers.Readout = nn.Linear(3, 2).double()
    monkeypatch.setattr(model.backend, "_read", None)
    with pytest.raises(RuntimeError, match="shapes"):
        model.estimate(images(model))


def test_a_seed_repeats_and_each_call_is_fresh():
    model = seeded((2, 2), 2)
    found = []
    for _ in range(2):
        model.backend = PercevalBackend(UNEVEN, samples=1000, seed=4)
        found.append(torch.stack([model(images(model)).detach() for _ in range(2)]))
    assert torch.equal(*found)
    assert not torch.equal(*found[0])


def test_too_few_samples_say_how_many_would_do():
    model = seeded((4, 4), 2)
    model.backend = VirtualChip(UNEVEN, samples=50)
    for call in (model, lambda x: model.backend.plan(model, x)):
        with pytest.raises(SamplingError, match=r"`samples=952` would do, which is about [\d,]+ shots"):
            call(images(model))


@pytest.mark.parametrize(("stages", "empty", "message"), [(None, 1, "1 of 10"), (TWO_SETTINGS, 10, "10 of 10")])
def test_a_chip_that_gives_no_events_is_an_error_and_not_nan(stages, empty, message, monkeypatch):
    model = seeded((4, 4), 2, stages)
    model.backend = backend = CountingChip(UNEVEN, "probed", 10**4, 0)

    def read(chip_pass, shifted):
        [readings] = CountingChip._read(backend, chip_pass, shifted)
        return [replace(readings, counts=readings.counts * (np.arange(10) >= empty)[:, None])]

    monkeypatch.setattr(backend, "_read", read)
    with pytest.raises(SamplingError, match=rf"{message} settings .* [\d,]+ shots"):
        model(images(model))
