"""The fit of a chip from its counts: python benchmarks/chip_fit.py [bars|source|stops|published|speed]"""

import resource
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from backends import CASES, Case, header
from torch import Tensor

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.backends import CloudBackend, Simulator, VirtualChip, load_hardware
from qcnn_photonic.cloud.emulator import Emulator
from qcnn_photonic.counts.diagnosis import judge_job
from qcnn_photonic.counts.readings import cells_of

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from counting_chip import CountingChip, changed, count, random_chip

PRESET = Case("belenos", "digits", 12, "dense", "routed")
SETTINGS_PER_JOB = {"ascella": 90, "belenos": 22}


@cache
def trained(case: Case) -> tuple[QCNNClassifier, Tensor, Tensor]:
    """A model that was trained on the simulator, with its test images and their classes."""
    x, y, test, answers = case.parts(0)
    return case.trained(x, y, 0, case.simulator()).requires_grad_(False), test, answers


def bars() -> None:
    """The share of logits within two errors of the simulator's, and by how much the errors could shrink at 90%.

    Each cell pools 40 chips whose efficiencies have a spread of 30%. The estimator is told only the shipped mesh error.
    """
    errors = 0.05, 0.16, 0.3, 0.45
    header("Chip", "Data", "Network", "Lowering", "Settings", *(f"Mesh error {error}" for error in errors))
    runs = [(PRESET, 5, 25_000), (PRESET, 20, 25_000), (PRESET, 200, 25_000), (CASES[2], 5, 40_000)]
    for case, images, samples in [*runs, (CASES[0], 3, 63_000), (CASES[1], 40, 100_000), (CASES[6], 40, 630_000)]:
        (model, test, _), cells = trained(case), []
        told, model.backend = changed(load_hardware(case.chip), output_efficiencies=None), case.simulator()
        truth = model(test)
        for error in errors:
            sigmas = []
            for seed in range(40):
                rows = np.random.default_rng(seed).permutation(len(test))[:images]
                model.backend = CountingChip(told, case.lowering, samples, seed, random_chip(error, seed, told))
                found = model.estimate(test[rows])
                sigmas.append(((found.logits - truth[rows]) / found.logit_errors).abs())
            pooled = torch.cat(sigmas)
            cells.append(f"{(pooled < 2).double().mean():.0%}, {2 / pooled.quantile(0.9):.1f}×")
        print(f"{case} | {found.fits[0].settings} | {' | '.join(cells)} |", flush=True)


def source() -> None:
    """Chips whose source is not the one that they are told: the fit's worst miss of ten, and the bars' coverage."""
    cases = {f"Truly {truth}": ({}, truth) for truth in (0.7, 0.8, 1.0)}
    cases["Told a g2 of 18%"] = {"indistinguishability": 1.0, "g2": 0.18}, 0.9
    header("Chip", "Data", "Network", "Lowering", "Settings", *cases)
    for case, images in [(PRESET, 50), (CASES[3], 50), (CASES[0], 1), (CASES[5], 1), (CASES[6], 40)]:
        (model, test, _), like, cells = trained(case), load_hardware(case.chip), []
        for wrong, truth in cases.values():
            misses, sigmas = [], []
            for seed in range(10):
                real = changed(random_chip(like.noise.mesh_error, seed, like), indistinguishability=truth)
                told, x = changed(like, output_efficiencies=None, **wrong), test.roll(seed * images, 0)[:images]
                model.backend = CountingChip(told, case.lowering, 25_000 if images == 50 else 10**6, seed, real)
                found = model.estimate(x)
                model.backend = Simulator(found.indistinguishability)
                sigmas.append(((found.logits - model(x)) / found.logit_errors).abs())
                misses.append(abs(found.indistinguishability - truth))
            cells.append(f"{max(misses):.3f}, {(torch.cat(sigmas) < 2).double().mean():.0%}")
        print(f"{case} | {found.fits[0].settings} | {' | '.join(cells)} |", flush=True)


def stops() -> None:
    """Runs of mixed networks, lengths and samples, cut into jobs that are judged in turn, as on the cloud."""
    header("Chip", "Runs", "Jobs", "Stopped", "Stopped by the second job", "Missed: settings × samples")
    chips = [("Mesh error 0 to 0.45", 0, 0.45, 1), ("0.45", 0.45, 0.45, 1), ("1.5", 1.5, 1.5, 1)]
    for name, low, high, source in [*chips, ("A source at 64% of the config's", 0, 0.45, 0.64)]:
        jobs, stopped, missed = 0, [], []
        for seed in range(200):
            rng, case = np.random.default_rng(seed), CASES[seed % len(CASES)]
            (model, test, _), like = trained(case), load_hardware(case.chip)
            real, size = random_chip(rng.uniform(low, high), seed, like), SETTINGS_PER_JOB[case.chip]
            real = changed(real, indistinguishability=source * (usual := like.noise.indistinguishability))
            x = test[rng.permutation(len(test))[: 1 if model.program.rank is None else rng.integers(1, 60)]]
            [sweep] = VirtualChip(like, case.lowering).prepare(model.final_state(x)).sweeps()
            samples, noise = round(8 * 10 ** rng.uniform(0, 4)), changed(like, output_efficiencies=None).noise
            sweep = replace(sweep, values=sweep.values[: 4 * size], samples=np.full(len(sweep), samples)[: 4 * size])
            counts, ends = count(sweep, cells_of(sweep.circuit), real, rng), range(size, len(sweep), size)
            parts, first = [np.split(each, ends) for each in (sweep.values, counts)], 0
            for job in range(len(ends) + 1):
                jobs += 1
                pooled = (np.concatenate(each[first : job + 1]) for each in parts)
                fit = judge_job(sweep.circuit, *pooled, noise, like.modes)
                if fit.broken or fit.has_collapsed(usual):
                    stopped.append(job)
                    break
                first = job + 1 if fit.conclusive and fit.tells_source(usual) else first
            else:
                missed += [f"{len(sweep)} × {samples}"] * (low > 0.7 or source < 1)
        early = sum(job < 2 for job in stopped)
        print(f"| {name} | 200 | {jobs} | {len(stopped)} | {early} | {', '.join(missed)} |", flush=True)


def published() -> None:
    """The Belenos preset's accuracy for 200 digits on the emulator, whatever efficiencies it publishes."""
    header("Published efficiencies", "Accuracy", "Fitted mesh error", "Error of the fitted efficiencies")
    (model, test, answers), real = trained(PRESET), random_chip(0.33, 0)
    for name in ("right", "wrong", "none"):
        with Emulator(real, seed=0, efficiencies=name) as cloud, tempfile.TemporaryDirectory() as folder:
            model.backend = CloudBackend(
                cloud.platform, url=cloud.url, journal=f"{folder}/j", samples=25_000, credit_budget=200
            )
            found = model.estimate(test[:200])
        misfit = np.log(found.fits[0].output_efficiencies / real.noise.output_efficiencies).std()
        accuracy = (found.classes == answers[:200]).double().mean()
        print(f"| {name} | {accuracy:.1%} | {found.mesh_error:.3f} | {misfit:.1%} |")


def speed() -> None:
    """`estimate` on the virtual Belenos, which includes making the counts."""
    header("Settings of 24 modes", "Processor seconds", "Peak memory, GB")
    model = QCNNClassifier((12, 12), 10, "QLoad(2), QDense(bunching=False)")
    model.backend = VirtualChip("belenos", samples=25_000, seed=0)
    for images in (1000, 10_000):
        x, start = torch.rand(images, 1, 12, 12), time.process_time()
        model.estimate(x)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"| {2 * images:,} | {time.process_time() - start:.1f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (bars, source, stops, published, speed)}
    for name in sys.argv[1:] or ["bars"]:
        tables[name]()
