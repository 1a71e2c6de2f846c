"""Networks with phases or tiles on the official test sets, and their accuracy against jobs.

python benchmarks/tiles.py MNIST FASHION --keep FOLDER [--plot docs/tiles.png] [--networks NAME ...]

MNIST and FASHION are sources with a training and a test part. Each network is trained as `qcnn-photonic train` would,
and scored once. Its model and its figures are kept in FOLDER, so a run that is started again does only what is left.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accuracy import accuracy_on, header, row, with_mesh_error
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qcnn_photonic import QCNNClassifier, data, workflows
from qcnn_photonic.backends import Simulator
from qcnn_photonic.charts.style import PAGE, file_bytes, new_figure, styled
from qcnn_photonic.lowerings import LOWERINGS

DENSE = "QDense(bunching=False)"
PRICED_IMAGES = 1000

Result = dict[str, Any]


class Network(NamedTuple):
    chip: str | None
    """None stands for the ideal simulator."""
    side: int
    stages: str


NETWORKS = {
    "ascella-phases": Network("ascella", 12, f"QPhase(12, passes=2), {DENSE}"),
    "ascella-phases-4": Network("ascella", 24, f"QTile(12), QPhase(12, passes=2), {DENSE}"),
    "ascella-tiled": Network("ascella", 18, f"QTile(6, 4), QLoad(1), {DENSE}"),
    "ascella-4": Network("ascella", 12, f"QTile(6), QLoad(1), {DENSE}"),
    "belenos-4": Network("belenos", 24, f"QTile(12), QLoad(1), {DENSE}"),
    "ascella-merge": Network("ascella", 18, f"QTile(6, 4), QLoad(1), QConv(6, 6, False), QMerge(2), {DENSE}"),
    "paper": Network(None, 28, "QTile(8, 4), QConv(2, 2), QPool(2), QDense()"),
    "ascella": Network("ascella", 6, f"QLoad(2), {DENSE}"),
    "belenos": Network("belenos", 12, f"QLoad(2), {DENSE}"),
    "ascella-9": Network("ascella", 14, f"QTile(6, 4), QLoad(1), {DENSE}"),
}


def trained(network: Network, parts: workflows.Split, path: Path) -> QCNNClassifier:
    if not path.exists():
        model = workflows.new_model(parts.train, network.stages)
        model.resample = True
        if network.chip is not None:
            model.trained_for = workflows.choose_chip(model, network.chip)
        model.backend = workflows.training_backend(model)
        workflows.train(model, parts)
        model.save(path)
    return QCNNClassifier.load(path)


def measure(network: Network, source: str, path: Path) -> Result:
    parts = workflows.split(data.load(source, size=(network.side, network.side)))
    model = trained(network, parts, path)
    model.backend = Simulator()
    result = {"ideal": workflows.score(model, parts.test).accuracy}
    if network.chip is None:
        return result
    model.backend = workflows.chip_backend(model, parts.test)
    plan = model.backend.plan(model, torch.from_numpy(parts.test.sample(PRICED_IMAGES).batch()))
    result |= {
        "on_chip": workflows.score(model, parts.test).accuracy,
        "settings": LOWERINGS[model.backend.lowering].settings(model.program),
        "samples": model.backend.samples,
        "jobs": 100 * plan.jobs / plan.images,
        "credits": 100 * plan.credits / plan.images,
    }
    worse = with_mesh_error(network.chip, 2 * model.backend.hardware.noise.mesh_error)
    return result | {"twice": accuracy_on(worse, model, parts.test)}


def kept(name: str, title: str, source: str, folder: Path) -> Result:
    path = folder / f"{title.lower()}-{name}.json"
    if not path.exists():
        path.write_text(json.dumps(measure(NETWORKS[name], source, path.with_suffix(".safetensors"))))
    return json.loads(path.read_text())


def draw_chip(axes: Axes, chip: str, colour: str, results: dict[str, Result]) -> None:
    """The networks that load amplitudes, and have no merge."""
    own = [name for name in results if NETWORKS[name].chip == chip and not re.search("merge|phases", name)]
    points = sorted((results[name]["jobs"], 100 * results[name]["on_chip"], results[name]["settings"]) for name in own)
    axes.plot([point[0] for point in points], [point[1] for point in points], "o-", color=colour, label=chip.title())
    for jobs, accuracy, settings in points:
        axes.annotate(str(settings), (jobs, accuracy), (3, -8), textcoords="offset points", color=colour)


@styled
def draw(results: dict[str, dict[str, Result]]) -> Figure:
    figure = new_figure(PAGE, 2.8)
    for axes, (title, own) in zip(figure.subplots(1, len(results)), results.items(), strict=True):
        draw_chip(axes, "ascella", "C0", own)
        draw_chip(axes, "belenos", "C1", own)
        axes.set(title=f"{title}, on virtual chips", xlabel="Jobs per 100 images", ylabel="Test accuracy, %")
        axes.margins(0.08)
        axes.set_xlim(left=0)
    figure.axes[0].legend(loc="lower right", title="Numbers: most settings per image")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mnist")
    parser.add_argument("fashion")
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    options = parser.parse_args()
    torch.set_num_threads(1)  # Another count rounds differently, and training magnifies that.
    options.keep.mkdir(parents=True, exist_ok=True)
    sources = {"MNIST": options.mnist, "Fashion-MNIST": options.fashion}
    results: dict[str, dict[str, Result]] = {title: {} for title in sources}
    scores = "Ideal, %", "Virtual chip, %", "At twice its mesh error, %"
    header("Data", "Network", *scores, "Samples", "Jobs per 100 images", "Credits per 100 images")
    for name in options.networks:
        for title, source in sources.items():
            found = results[title][name] = kept(name, title, source, options.keep)
            on_chip = [""] * 5
            if "on_chip" in found:
                costs = f"{found['samples']:,}", f"{found['jobs']:.1f}", f"{found['credits']:.1f}"
                on_chip = [f"{100 * found['on_chip']:.2f}", f"{100 * found['twice']:.2f}", *costs]
            row(title, name, f"{100 * found['ideal']:.2f}", *on_chip)
    if options.plot:
        options.plot.write_bytes(file_bytes(draw(results), options.plot.suffix[1:]))
