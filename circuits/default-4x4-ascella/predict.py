"""Reproduces a photonic QCNN's predictions from the files beside this script, with Perceval and numpy.

    python predict.py [--noisy]

With --noisy, the photons have the hardware's noise. To use a chip, replace `simulate`.
"""

import json
import sys
from collections.abc import Iterator
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import perceval as pcvl
from perceval.serialization import deserialize

HERE = Path(__file__).parent
DUMP, IGNORED = -1, -2


def experiments(about: dict, arrays: dict) -> Iterator[pcvl.Experiment]:
    if "unitaries" not in arrays:  # Feed-forward has no one unitary: there is an experiment for each image.
        yield from (deserialize((HERE / name).read_text()) for name in about["experiments"])
    for unitary in arrays.get("unitaries", ()):
        experiment = pcvl.Experiment(len(unitary)).add(0, pcvl.Unitary(unitary))
        experiment.with_input(pcvl.FockState(about["input_state"]))
        experiment.min_detected_photons_filter(2)
        yield experiment


def simulate(experiment: pcvl.Experiment, noise: dict) -> dict:
    computer = pcvl.SimulatedComputer("SLOS")
    computer.noise = pcvl.NoiseModel(**noise)
    return computer.probs(experiment, precision=0)["results"]


def shares(results: dict, about: dict) -> np.ndarray:
    """Each outcome's share of all two-photon events, from probabilities or counts."""
    ports, threshold = about["ports"], about["hardware"]["detectors"] == "threshold"
    found = dict.fromkeys(combinations_with_replacement(range(max(ports) + 1), 2), 0.0)
    total = 0.0
    for state, amount in results.items():
        photons = [min(n, 1) if threshold else n for n in state]
        pair = sorted(port for port, n in zip(ports, photons, strict=True) if port != IGNORED for _ in range(n))
        if len(pair) == 2:
            # Two photons in one output reach both of its threshold detectors only half of the time.
            amount *= 2 if threshold and pair[0] == pair[1] != DUMP else 1
            total += amount
            if DUMP not in pair:
                found[pair[0], pair[1]] += amount
    return np.array(list(found.values())) / total


def main() -> None:
    about = json.loads((HERE / "export.json").read_text())
    arrays = dict(np.load(HERE / "settings.npz"))
    noise = about["hardware"]["noise"] if "--noisy" in sys.argv else {}
    table = np.array([shares(simulate(experiment, noise), about) for experiment in experiments(about, arrays)])
    probabilities = arrays["weights"] @ table
    logits = probabilities @ arrays["readout_weight"].T + arrays["readout_bias"]
    classes = [about["class_names"][i] for i in logits.argmax(1)]
    print(json.dumps({"classes": classes, "logits": logits.tolist(), "probabilities": probabilities.tolist()}))


if __name__ == "__main__":
    main()
