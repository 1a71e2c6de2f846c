"""Times the journal: recording about 100,000 settings of the default digits network, and replaying them.

Each job is three commits, and each commit waits for the disk. The last column is that many empty commits.
"""

import sqlite3
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.chip.cost import Pricing
from qcnn_photonic.chip.hardware import load_hardware
from qcnn_photonic.cloud.journal import Journal
from qcnn_photonic.cloud.records import Order, Results, source_figures
from qcnn_photonic.cloud.shortfall import Purchases
from qcnn_photonic.counts.readings import cells_of
from qcnn_photonic.lowerings import LOWERINGS, fitted_circuit

IMAGES, SAMPLES = 136, 100
BELENOS = load_hardware("belenos")


def empty_commits(path: Path, count: int) -> float:
    start = time.perf_counter()
    with closing(sqlite3.connect(path)) as db:
        for number in range(count):
            db.execute(f"PRAGMA user_version = {number + 1}")
    return time.perf_counter() - start


def main() -> None:
    torch.manual_seed(0)
    model = QCNNClassifier((8, 8), 10)
    circuit = fitted_circuit(model.program, BELENOS, "routed")
    with torch.no_grad():
        state = model.final_state(torch.from_numpy(load_digits().images[:IMAGES, None]).float())
        (sweep,) = LOWERINGS["routed"].lower(state, circuit, 1e-6).sweeps
    sweeps = [replace(sweep, samples=np.full(len(sweep), SAMPLES))]
    patterns = np.eye(circuit.modes, dtype=int)[cells_of(circuit).detectors.numpy()].sum(0)
    counts = np.random.default_rng(0).multinomial(SAMPLES, np.full(len(patterns), 1 / len(patterns)), 1000)
    about = {"platform": "qpu:belenos", "url": "http://127.0.0.1", "modes": circuit.modes}
    about |= {"calibration": "{}", "noise": BELENOS.noise.model_dump_json()}

    print("| Settings | Jobs | Record | Replay | File | Commits alone |\n|---|---|---|---|---|---|")
    for job_seconds in (300, 10**6):
        with tempfile.TemporaryDirectory() as folder:
            journal, start = Journal(Path(folder, "run.db")), time.perf_counter()
            (missing,) = Purchases(journal, "key", sweeps).to_buy
            orders = [
                Order("key", circuit.parameters, missing.values[rows], samples, shots)
                for rows, samples, shots in Pricing("routed", circuit, BELENOS, job_seconds).jobs(missing)
            ]
            with journal.locked():
                for name, order in ((str(index), order) for index, order in enumerate(orders)):
                    journal.intend(name, order, **about)
                    journal.mark(name, "pending", was=["uncertain"], job_id=name)
                    results = Results(
                        np.arange(len(order)),
                        order.shots,
                        patterns,
                        counts[: len(order)],
                        source_figures(BELENOS.noise, len(order)),
                        order.samples,
                    )
                    journal.settle(name, "done", results, int(order.shots.sum()), "", None)
            recorded = time.perf_counter()
            held = Purchases(journal, "key", sweeps)
            readings = [held.readings(jobs) for jobs in held.calibrations()]
            replayed = time.perf_counter()
            assert sum(each.counts.sum() for each in readings) == SAMPLES * len(sweep)
            times = f"{recorded - start:.1f} s | {replayed - recorded:.1f} s"
            size, floor = journal.path.stat().st_size / 1e6, empty_commits(Path(folder, "empty.db"), 3 * len(orders))
            print(f"| {len(sweep):,} | {len(orders):,} | {times} | {size:.0f} MB | {floor:.1f} s |")


if __name__ == "__main__":
    main()
