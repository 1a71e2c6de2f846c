"""The cost of training, in steps of the small CNN: python benchmarks/step.py [GROUP ...] [--seed N]

fit     a whole step of `fit` on the simulator
chip    the same through a virtual chip
own     forward and backward in a loop of your own
gpu     a whole step of `fit` on a GPU, if there is one
"""

import argparse
import random

import perceval as pcvl
import torch
from timing import medians, step_timer, training_steps

from qcnn_photonic import QCNNClassifier, QCNNError, QConv, QDense, QPool
from qcnn_photonic.backends import VirtualChip
from qcnn_photonic.presets import preset
from qcnn_photonic.studies.baselines import small_cnn

FRONT = "QConv(2, 2), QPool(2)"
MERGED = "QConv(2, 2), QMerge(2), QDense(bunching=False)"


def network(side: int, stages: str | list = f"{FRONT}, QDense()", **options: object) -> QCNNClassifier:
    return QCNNClassifier((side, side), 10, stages, **options)


def row(case: str, times: list[float]) -> None:
    ours, cnn = times
    print(f"| {case} | {ours * 1e3:,.2f} | {cnn * 1e3:,.2f} | {ours / cnn:.2f} |", flush=True)


def fit_rows(seed: int) -> None:
    models = {f"{side}×{side}": network(side) for side in (4, 8, 28)}
    models |= {f"{side}×{side}, `per_click`": network(side, f"{FRONT}, QDense(per_click=True)") for side in (8, 16)}
    models["28×28, on 36 tiles"] = network(28, f"QTile(8, 4), {FRONT}, QDense()")
    models["16×16, colour"] = network(16, channels=3)
    window = pcvl.Circuit(2) // pcvl.BS.H() // (0, pcvl.PS(pcvl.P("phi"))) // pcvl.BS.Ry(pcvl.P("theta"))
    mesh = pcvl.GenericInterferometer(8, pcvl.catalog["mzi phase first"].generate)
    models["8×8, with circuits as meshes"] = network(8, [QConv(2, 2, mesh=window), QPool(2), QDense(mesh=mesh)])
    for case, model in models.items():
        row(case, training_steps(model, 128))


def chip_rows(seed: int) -> None:
    for case, model, chip, lowering in (
        ("`ascella-tiled`", preset("ascella-tiled", 10), "ascella", "routed"),
        ("`ascella-phases`", preset("ascella-phases", 10), "ascella", "folded"),
        ("`ascella`", preset("ascella", 10), "ascella", "routed"),
        ("8×8, `QLoad(2)` and `QPool`", network(8, f"QLoad(2), {FRONT}, QDense()"), "belenos", "routed"),
        ("24×24, `QLoad(4)` and `QMerge`", network(24, f"QLoad(4), {MERGED}"), "belenos", "folded"),
    ):
        model.backend = VirtualChip(chip, lowering, seed=seed)
        row(f"{case}, on {chip} under `{lowering}`", training_steps(model, 128))


def passes(model: QCNNClassifier, batch: int, seconds: float = 1.5) -> list[float]:
    side = model.input_shape[0]
    return medians(*(step_timer(each, side, batch) for each in (model, small_cnn(side))), seconds=seconds)


def random_network(rng: random.Random) -> QCNNClassifier:
    """Up to 32×32, with one to three pools, each after a conv whose windows may overlap."""
    pools = rng.randint(1, 3)
    while True:
        stages = []
        for _ in range(pools):
            kernel = rng.randint(2, 5)
            stages += [QConv(kernel, rng.randint(1, kernel)), QPool(rng.randint(2, 4))]
        try:
            return QCNNClassifier((rng.randint(4, 32),) * 2, 10, [*stages, QDense()])
        except QCNNError:
            continue


def own_rows(seed: int) -> None:
    for side in (8, 28, 64, 128):
        row(f"Forward and backward, {side}×{side}, batch 32", passes(network(side), 32))
    rng = random.Random(seed)
    times = [passes(random_network(rng), rng.choice((8, 32, 128, 512)), 0.5) for _ in range(18)]
    row("The worst of 18 random networks, at batches of 8 to 512", max(times, key=lambda pair: pair[0] / pair[1]))


def gpu_rows(seed: int) -> None:
    for side in (8, 28, 64, 128) if torch.cuda.is_available() else ():
        for batch in (128, 1024, 4096):
            row(f"GPU, {side}×{side}, batch {batch:,}", training_steps(network(side).cuda(), batch, seconds=0.2))


GROUPS = {"fit": fit_rows, "chip": chip_rows, "own": own_rows, "gpu": gpu_rows}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP")
    parser.add_argument("--seed", type=int, default=0, help="of the random stages and weights")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"expected groups among {', '.join(GROUPS)}; got {', '.join(sorted(unknown))}")
    torch.manual_seed(options.seed)
    print("| Case | Ours, ms | CNN, ms | Ratio |\n|---|---|---|---|")
    for name in options.groups or GROUPS:
        GROUPS[name](options.seed)
