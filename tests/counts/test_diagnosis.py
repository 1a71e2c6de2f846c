"""The fit of a chip's efficiencies and mesh error. benchmarks/chip_fit.py has the long runs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from counting_chip import BELENOS, UNKNOWN, CountingChip, changed, count, random_chip
from networks import gradients, images, seeded

from qcnn_photonic.backends import PercevalBackend, Simulator, VirtualChip, error_bars, load_hardware
from qcnn_photonic.counts.diagnosis import judge_job
from qcnn_photonic.counts.readings import Readings, cells_of

DENSE = "QLoad(2), QDense(bunching=False)"
MERGE = "QLoad(2), QConv(2, 2), QMerge(2), QDense(bunching=False)"


def on(backend, model, x):
    model.backend = backend
    return model.estimate(x)


def sigmas(found, model, x):
    """How many of its error bars each logit lies from the simulator's."""
    return ((found.logits - on(Simulator(0.9), model, x).logits) / found.logit_errors).abs()


def misfit(fit, real):
    """The spread of the logarithms of the fitted over the true efficiencies."""
    return np.log(fit.output_efficiencies / real.noise.efficiencies(len(fit.output_efficiencies))).std()


@pytest.mark.parametrize("mesh_error", [0.0, 0.08, 0.3, 0.45])
@pytest.mark.parametrize(
    ("side", "stages", "lowering", "batch"),
    [(4, None, "routed", 2), (12, DENSE, "routed", 40), (12, MERGE, "folded", 40)],
)
def test_the_fit_finds_the_real_chip_and_not_the_config(side, stages, lowering, batch, mesh_error):
    model, real = seeded((side, side), 2, stages), random_chip(mesh_error, 0)
    found = on(CountingChip(UNKNOWN, lowering, 10**6, 0, real), model, images(model, batch))
    [fit] = found.fits
    assert found.mesh_error == pytest.approx(mesh_error, rel=0.06, abs=0.01)
    assert 0.5 < misfit(fit, real) / (fit.efficiency_errors / fit.output_efficiencies).mean() < 1.6
    assert fit.efficiency_errors.mean() < 0.01 + mesh_error / 5
    assert not fit.broken


def test_the_fit_finds_the_efficiencies_in_percevals_counts():
    model, real = seeded((3, 3), 2, DENSE), changed(random_chip(0.0, 1), g2=0.0)
    [fit] = on(PercevalBackend(real, samples=10**8, seed=0), model, images(model, 3)).fits
    assert misfit(fit, real) < 0.003


@pytest.mark.parametrize("mesh_error", [0.05, 0.45])
@pytest.mark.parametrize(("lowering", "side", "stages"), [("routed", 6, DENSE), ("probed", 4, None)])
def test_bars_of_ten_settings_cover_and_are_no_wider_than_twice_that_needs(lowering, side, stages, mesh_error):
    model, pooled = seeded((side, side), 10, stages), []
    for seed in range(20):
        x, chip = images(model, 5, seed), CountingChip(UNKNOWN, lowering, 10**5, seed, random_chip(mesh_error, seed))
        pooled.append(sigmas(on(chip, model, x), model, x))
    assert 1 < torch.cat(pooled).quantile(0.9) < 2


def test_flip_chance_follows_the_real_mesh_error():
    model = seeded((6, 6), 2, DENSE)
    x = images(model, 300)
    model.layers.Readout.bias.data[1] -= model(x).diff().median().detach()
    found = on(CountingChip(changed(UNKNOWN, mesh_error=0.02), "routed", 10**6, 0, random_chip(0.3, 0)), model, x)
    flips, expected = (found.classes != on(Simulator(0.9), model, x).classes).sum(), found.flip_chance.sum()
    assert flips > 20
    assert abs(flips - expected) < 3 * expected.sqrt()


def test_a_short_or_noisy_run_is_corrected_less_and_has_more_doubt():
    model = seeded((12, 12), 2, DENSE)

    def fit(mesh_error, batch, samples):
        chip = CountingChip(UNKNOWN, "routed", samples, 0, random_chip(mesh_error, 0))
        return on(chip, model, images(model, batch)).fits[0]

    long = fit(0.05, 50, 10**5)
    for poor in (fit(0.45, 1, 10**5), fit(0.05, 1, 40)):
        assert poor.output_efficiencies.std() < 0.7 * long.output_efficiencies.std()
        assert poor.efficiency_errors.mean() > 5 * long.efficiency_errors.mean()
    assert fit(0.05, 1, 40).mesh_error is None


def test_a_labs_own_efficiencies_are_where_the_fit_starts():
    model, real = seeded((12, 12), 2, DENSE), random_chip(0.3, 0)

    def error(told, batch):
        return misfit(on(CountingChip(told, "routed", 10**5, 0, real), model, images(model, batch)).fits[0], real)

    assert error(real, 1) < error(UNKNOWN, 1) / 2
    assert error(random_chip(0.3, 1), 100) < 0.05


@pytest.mark.parametrize("stages", [None, MERGE])
def test_the_doubt_is_the_effect_of_wrong_efficiencies(stages):
    model = seeded((4, 4), 2, stages)
    chip = CountingChip(changed(UNKNOWN, g2=0.0), "routed", 10**11, 0, changed(random_chip(0.0, 0), g2=0.0))
    chip_pass = chip.prepare(model.final_state(images(model, 1)))
    found = chip._forward(chip_pass)
    [measured], [fit] = found.measurements(), found.fits
    for deviation, claimed in zip(fit.deviations, measured.common_errors(0)[1:], strict=True):
        lower = replace(fit, output_efficiencies=fit.output_efficiencies * np.exp(-deviation))
        other = error_bars.PassResults(replace(chip_pass, fits=[lower]), found.readings)
        moved = chip_pass.probabilities(other.results())[0].detach().numpy() - measured.probabilities[0]
        assert np.abs(moved - claimed).max() < 0.01 * np.abs(claimed).max() + 1e-10


def test_a_dead_detector_is_found_and_the_bars_allow_for_it():
    model, real = seeded((6, 6), 10, DENSE), changed(BELENOS, output_efficiencies=(1e-9,) + (1.0,) * 23)
    x = images(model, 50)
    found = on(CountingChip(UNKNOWN, "routed", 10**4, 0, real), model, x)
    assert found.fits[0].output_efficiencies[0] < 0.03
    assert not found.fits[0].broken
    assert (sigmas(found, model, x) < 2).double().mean() > 0.85


def test_a_circuit_with_one_pair_of_detectors_has_nothing_to_fit():
    model = seeded((2, 2), 2, "QLoad(1), QMerge(2), QDense(bunching=False)")
    found = on(VirtualChip("ascella", samples=1000, seed=0), model, images(model))
    assert (found.mesh_error, found.probabilities.tolist()) == (None, [[1.0], [1.0]])


class TwoDays(CountingChip):
    """The first 60 settings are counted on one day, and all from the 41st on another, with a dimmer source."""

    days = random_chip(0.03, 1), random_chip(0.2, 2)

    def _read(self, chip_pass, shifted):
        [sweep] = chip_pass.sweeps(shifted)
        for real, rows, dimmed in zip(self.days, (np.arange(60), np.arange(40, len(sweep))), (1, 3), strict=True):
            counts = count(sweep, chip_pass.cells, real, self.rng)[rows]
            yield Readings(counts, sweep.samples[rows] * dimmed, self.hardware.noise, rows)


def test_each_calibration_has_its_own_fit_and_its_own_bars():
    model = seeded((6, 6), 10, DENSE)
    x = images(model, 50)
    found = on(TwoDays(UNKNOWN, "routed", 10**6, 0), model, x)
    for fit, real in zip(found.fits, TwoDays.days, strict=True):
        assert (fit.settings, fit.mesh_error) == (60, pytest.approx(real.noise.mesh_error, rel=0.1))
        assert misfit(fit, real) < real.noise.mesh_error / 4
    assert found.logit_errors[30:].mean() > 4 * found.logit_errors[:20].mean()
    assert (sigmas(found, model, x) < 2).double().mean() > 0.9
    # The settings of both days count twice as long, and both days' rates are on one scale.
    assert found.counts[40:60].sum() / 10 > 1.5 * found.counts[:40].sum() / 20
    assert found.fits[0].brightness / found.fits[1].brightness == pytest.approx(3, rel=0.25)


def test_one_fit_serves_a_training_step_and_its_shifts(monkeypatch):
    model, fitted, fit_chip = seeded((4, 4), 2, MERGE), [], error_bars.fit_chip
    x = images(model, 4)
    monkeypatch.setattr(error_bars, "fit_chip", lambda *args: fitted.append(args[1]) or fit_chip(*args))
    model.backend = Simulator(0.9)
    expected = gradients(model, x)
    model.backend = CountingChip(changed(UNKNOWN, g2=0.0), "routed", 10**11, 0, changed(random_chip(0.0, 0), g2=0.0))
    assert (gradients(model, x) - expected).norm() < 1e-3 * expected.norm()
    assert [len(each.counts) for each in fitted] == [8]
    model.backend = VirtualChip("belenos", samples=1000, seed=0)
    gradients(model, x)
    assert len(fitted) == 1, "Back-propagation must not pay for a fit."


def test_the_result_keeps_the_raw_counts_and_repeats():
    model, real = seeded((4, 4), 2), random_chip(0.16, 0)
    x = images(model)
    first, again = (on(CountingChip(UNKNOWN, "probed", 10**5, 0, real), model, x) for _ in range(2))
    chip_pass = model.backend.prepare(model.final_state(x))
    assert np.array_equal(first.counts, count(chip_pass.sweeps()[0], chip_pass.cells, real, np.random.default_rng(0)))
    assert first.detector_pairs.tolist() == [[m, n] for m in range(8) for n in range(m + 1, 8)]
    assert torch.equal(first.logits, again.logits)
    assert torch.equal(first.logit_errors, again.logit_errors)


@pytest.mark.parametrize(
    ("chip", "side", "stages", "settings", "samples"),
    [("belenos", 12, DENSE, 22, 40), ("belenos", 12, MERGE, 4, 10**4), ("ascella", 4, None, 90, 20)],
)
def test_one_job_tells_a_broken_chip_from_a_poor_one(chip, side, stages, settings, samples):
    model, like = seeded((side, side), 2, stages), load_hardware(chip)
    [sweep] = VirtualChip(like).prepare(model.final_state(images(model, 11))).sweeps()
    job = replace(sweep, values=sweep.values[:settings], samples=np.full(settings, samples))
    noise = changed(like, output_efficiencies=None).noise
    for seed in range(4):
        for mesh_error in (0.45, 1.5):
            counts = count(job, cells_of(job.circuit), random_chip(mesh_error, seed, like), np.random.default_rng(seed))
            fit = judge_job(job.circuit, job.values, counts, noise, like.modes)
            assert (fit.broken, fit.conclusive) == (mesh_error > 0.7, True)
        assert fit.mesh_error > 0.7


@pytest.mark.parametrize("stuck_at", ["one pair of outputs", "another setting"])
def test_a_mesh_that_does_not_move_is_broken_and_not_just_uneven(stuck_at):
    model = seeded((12, 12), 2, DENSE)
    [sweep] = VirtualChip("belenos", samples=2000).prepare(model.final_state(images(model, 12))).sweeps()
    counts = count(sweep, cells_of(sweep.circuit), BELENOS, np.random.default_rng(0))[:1].repeat(22, 0)
    if stuck_at == "one pair of outputs":
        counts = 1000 * (counts == counts.max())
    assert judge_job(sweep.circuit, sweep.values[2:], counts, UNKNOWN.noise, 24).broken


@pytest.mark.parametrize("events", [0, 1, 2, 3])
def test_a_handful_of_counts_proves_nothing(events):
    model = seeded((12, 12), 2, DENSE)
    [sweep] = VirtualChip("belenos").prepare(model.final_state(images(model, 1))).sweeps()
    counts = np.zeros((2, len(cells_of(sweep.circuit))), dtype=int)
    counts[:, 0] = events
    fit = judge_job(sweep.circuit, sweep.values, counts, UNKNOWN.noise, 24)
    assert (fit.broken, fit.conclusive, fit.mesh_error) == (False, False, None)
    assert fit.efficiency_errors.min() > 0.1
