"""The jobs that a run buys from a broken chip before it stops, through the cloud client and the emulator."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from sklearn.datasets import load_digits

from qcnn_photonic import QCNNClassifier
from qcnn_photonic.backends import CloudBackend
from qcnn_photonic.cloud.emulator import Emulator
from qcnn_photonic.cloud.errors import BrokenChipError
from qcnn_photonic.presets import preset

MOST_JOBS = 6
CASES = [
    # The chip, the network, the lowering and the sample counts. Each case would take more than `MOST_JOBS`.
    ("belenos", "preset", "routed", (100, 1000, 10_000, 4_000_000)),
    ("ascella", "preset", "routed", (100, 10_000)),
    ("belenos", "8×8", "routed", (12_000, 1_000_000)),
    ("belenos", "8×8", "probed", (100_000, 100_000_000)),
    ("ascella", "4×4", "routed", (1600, 100_000)),
]


class NotStopped(Exception):
    pass


def jobs_bought(chip: str, network: str, lowering: str, samples: int, seed: int) -> str:
    torch.manual_seed(seed)
    model = preset(chip, 10) if network == "preset" else QCNNClassifier((int(network[0]),) * 2, 10)
    digits = torch.from_numpy(load_digits().images[seed:, None]).float()[: 400 if network == "preset" else 12]
    x = torch.nn.functional.interpolate(digits, model.input_shape, mode="bilinear")

    def give_up(done: int, left: int, seconds: float) -> None:
        if done > MOST_JOBS:
            raise NotStopped

    with Emulator(chip, seed=seed, broken=True) as cloud, tempfile.TemporaryDirectory() as folder:
        options = {"url": cloud.url, "journal": Path(folder, "run.db"), "credit_budget": 10**6}
        model.backend = backend = CloudBackend(cloud.platform, lowering=lowering, samples=samples, **options)
        backend.progress = give_up
        try:
            model.estimate(x)
        except BrokenChipError:
            return str(len(cloud.jobs))
        except NotStopped:
            pass
    return "not stopped"


def main(seeds: int) -> None:
    print("| Chip | Network | Lowering | Samples | Jobs bought: runs |\n|---|---|---|---|---|")
    for chip, network, lowering, counts in CASES:
        for samples in counts:
            found = Counter(jobs_bought(chip, network, lowering, samples, seed) for seed in range(seeds))
            runs = ", ".join(f"{jobs}: {count}" for jobs, count in sorted(found.items()))
            print(f"| {chip} | {network} | {lowering} | {samples:,} | {runs} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
