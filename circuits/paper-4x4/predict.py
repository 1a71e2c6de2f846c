"""Reproduces a photonic QCNN's predictions from the files beside this script, with Perceval and numpy.

    python predict.py [--noisy]

With --noisy, the photons have the hardware's distinguishability, g2 and loss. To use a chip, replace `simulate`.
"""

import json
import sys
from collections.abc import Iterator
from itertools import combinations, combinations_with_replacement, cycle
from pathlib import Path

import numpy as np
import perceval as pcvl
from perceval.serialization import deserialize

HERE = Path(__file__).parent
DUMP, IGNORED = -1, -2
SOURCE_NOISE = ("indistinguishability", "g2", "transmittance")


def experiments(about: dict, arrays: dict) -> Iterator[pcvl.Experiment]:
    if "unitaries" not in arrays:  # Feed-forward has no one unitary. Each superposed input has its own experiment.
        for file, values in zip(cycle(about["experiments"]), arrays["values"].tolist()):
            experiment = deserialize((HERE / file).read_text())
            parameters = experiment.get_circuit_parameters()
            for name, value in zip(about["parameters"], values, strict=True):
                parameters[name].set_value(value)
            yield experiment
    for unitary in arrays.get("unitaries", ()):
        experiment = pcvl.Experiment(len(unitary)).add(0, pcvl.Unitary(unitary))
        experiment.with_input(pcvl.FockState(about["input_state"]))
        experiment.min_detected_photons_filter(2)
        yield experiment


def simulate(experiment: pcvl.Experiment, noise: dict) -> dict:
    """Return the chance of each pattern that shows every photon. On a chip, divide its count by the shots."""
    computer = pcvl.SimulatedComputer("SLOS")
    computer.noise = pcvl.NoiseModel(**noise)
    found = computer.probs(experiment, precision=0)
    return {state: chance * found["global_perf"] for state, chance in found["results"].items()}


def shares(results: dict, about: dict) -> np.ndarray:
    """Return each outcome's share of the events that show every photon, or its rate in a conditional network."""
    ports, threshold = about["ports"], about["hardware"]["detectors"] == "threshold"
    choose = combinations_with_replacement if about["bunching"] else combinations
    found = dict.fromkeys(choose(range(max(ports) + 1), about["photons"]), 0.0)
    total = 0.0
    for state, amount in results.items():
        photons = [min(n, 1) if threshold else n for n in state]
        event = tuple(sorted(port for port, n in zip(ports, photons, strict=True) if port != IGNORED for _ in range(n)))
        # Spare photons must be seen too, or one of them could stand in for a photon that was lost.
        if len(event) == about["photons"] and sum(photons) == about["photons"] + about["spare_photons"]:
            # Two photons in one output reach both of its threshold detectors only half of the time.
            amount *= 2 if threshold and event[0] == event[1] != DUMP else 1
            total += amount
            if event in found:
                found[event] += amount
    return np.array(list(found.values())) / (1 if about["conditional"] else total)


def main() -> None:
    about = json.loads((HERE / "export.json").read_text())
    arrays = dict(np.load(HERE / "settings.npz"))
    noise = {key: about["hardware"]["noise"][key] for key in SOURCE_NOISE} if "--noisy" in sys.argv else {}
    table = np.array([shares(simulate(experiment, noise), about) for experiment in experiments(about, arrays)])
    if "owners" in arrays:  # This is `weights @ table` too, for a matrix that is nearly all zeros.
        rows = arrays["tile_weights"].size if "tile_weights" in arrays else len(about["classes"])
        probabilities = np.zeros((rows, table.shape[1]))
        np.add.at(probabilities, arrays["owners"], arrays["coefficients"][:, None] * table)
    else:
        probabilities = arrays["weights"] @ table
    if about["conditional"]:
        probabilities[arrays.get("dark", False) | (probabilities.sum(1) <= 0)] = 1  # With no light, all are equal.
        probabilities /= probabilities.sum(1, keepdims=True)
    if "tile_weights" in arrays:  # The rows so far are tiles, image after image.
        tile_weights = arrays["tile_weights"]
        probabilities = (probabilities * tile_weights.reshape(-1, 1)).reshape(len(tile_weights), -1)
    logits = probabilities @ arrays["readout_weight"].T + arrays["readout_bias"]
    classes = [about["class_names"][i] for i in logits.argmax(1)]
    print(json.dumps({"classes": classes, "logits": logits.tolist(), "probabilities": probabilities.tolist()}))


if __name__ == "__main__":
    main()
