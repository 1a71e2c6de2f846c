"""The tables of docs/results.md.

python benchmarks/accuracy.py digits                beside the classical baselines
python benchmarks/accuracy.py fashion SOURCE        the same for Fashion-MNIST
python benchmarks/accuracy.py gate                  the paper's gate against MerLin's
python benchmarks/accuracy.py few SOURCE            in a few settings, on the virtual chips
python benchmarks/accuracy.py mesh                  the presets on digits, if a config's mesh error is wrong
"""

import argparse
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from qcnn_photonic import QCNNClassifier, data, workflows
from qcnn_photonic.backends import Hardware, Simulator, load_hardware
from qcnn_photonic.lowerings import LOWERINGS
from qcnn_photonic.presets import preset
from qcnn_photonic.studies import baselines
from qcnn_photonic.studies.trials import Trial
from qcnn_photonic.training import Recipe

DEFAULT = "QConv(2, 2), QPool(2), QDense()"
BEST_FOR_DIGITS = "QConv(8, 8, False), QConv(8, 8, False), QPool(4), QConv(6, 6, False), QPool(3), QDense(8)"
BEST_FOR_FASHION = "QConv(4, 2, shared=False), QPool(2), QDense(12)"
DIGITS_SPLITS = 5


class Network(NamedTuple):
    chip: str
    lowering: str
    side: int
    stages: str

    @classmethod
    def preset(cls, chip: str) -> "Network":
        model = preset(chip)
        return cls(chip, model.trained_for.lowering, model.input_shape[0], ", ".join(map(repr, model.program.stages)))

    @classmethod
    def pooled(cls, chip: str, lowering: str, side: int, rank: int | None, pool: str = "QMerge") -> "Network":
        """With a conv as wide as the register. Without a `rank`, images are loaded exactly."""
        load = f"QLoad({rank}), " if rank else ""
        return cls(chip, lowering, side, f"{load}QConv({side}, {side}, False), {pool}(2), QDense(bunching=False)")


class ChipScore(NamedTuple):
    ideal: float
    on_chip: float
    settings: float
    """The mean for a test image."""
    samples: int
    trained_on_chip: bool


def chip_score(network: Network, source: str, seed: int, **recipe: int) -> ChipScore:
    """What `qcnn-photonic train SOURCE --size … --stages … --hardware … --lowering … --seed …` reports."""
    parts = workflows.split(data.load(source, size=(network.side, network.side)), seed)
    model = workflows.new_model(parts.train, network.stages, seed)
    model.trained_for = workflows.choose_chip(model, network.chip, network.lowering)
    model.backend = workflows.training_backend(model, seed=seed)
    trained_on_chip = model.backend.hardware is not None
    workflows.train(model, parts, Recipe.choose(model, len(parts.train), seed, **recipe))

    model.backend = Simulator()
    ideal = workflows.score(model, parts.test).accuracy
    model.backend = workflows.chip_backend(model, parts.test, *model.trained_for, seed=seed)
    on_chip = workflows.score(model, parts.test).accuracy
    settings = LOWERINGS[network.lowering].count(model.final_state(torch.from_numpy(parts.test.batch())))
    return ChipScore(ideal, on_chip, statistics.fmean(settings), model.backend.samples, trained_on_chip)


def percent(accuracies: Sequence[float]) -> str:
    spread = f" ± {100 * statistics.pstdev(accuracies):.2f}" if len(accuracies) > 1 else ""
    return f"{100 * statistics.fmean(accuracies):.2f}{spread}"


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*names: str) -> None:
    row(*names)
    print("|---" * len(names) + "|")


def few_settings(source: str) -> None:
    networks = [Network.preset("belenos"), Network.pooled("belenos", "folded", 24, 2 if source == "digits" else 4)]
    if source == "digits":
        networks += [Network.pooled("belenos", "routed", 12, 2), Network.preset("ascella")]
    header("Chip", "Lowering", "Side", "Stages", "Samples", "Ideal simulator, %", "Virtual chip, %")
    for network in networks:
        scores = [chip_score(network, source, seed) for seed in range(DIGITS_SPLITS if source == "digits" else 1)]
        ideal, on_chip, _, samples, _ = zip(*scores, strict=True)
        sample_range = " to ".join(f"{count:,}" for count in sorted({min(samples), max(samples)}))
        row(*network[:3], f"`{network.stages}`", sample_range, percent(ideal), percent(on_chip))


def with_mesh_error(chip: str, error: float) -> Hardware:
    config = load_hardware(chip)
    return config.model_copy(update={"noise": config.noise.model_copy(update={"mesh_error": error})})


def accuracy_on(chip: Hardware, model: QCNNClassifier, test: data.Dataset, seed: int = 0) -> float:
    model.backend = workflows.chip_backend(model, test, chip, model.trained_for.lowering, seed=seed)
    return workflows.score(model, test).accuracy


def mesh_errors() -> None:
    header("Preset", "Trained at", "Scored at", "Accuracy, %")
    belenos, ascella = (0.16, 0.33), (0.07, 0.14)
    cases = [("belenos", error, belenos) for error in belenos]
    for name, assumed, true in [*cases, ("ascella", 0.07, ascella), ("ascella-tiled", 0.07, ascella)]:
        chip, scores = name.removesuffix("-tiled"), []
        for seed in range(DIGITS_SPLITS):
            parts = workflows.split(data.load("digits", size=preset(name).input_shape), seed)
            model = workflows.new_model(parts.train, seed=seed, preset=name)
            model.trained_for = workflows.choose_chip(model, with_mesh_error(chip, assumed))
            model.backend = workflows.training_backend(model, seed=seed)
            workflows.train(model, parts, Recipe.choose(model, len(parts.train), seed))
            scores.append([accuracy_on(with_mesh_error(chip, error), model, parts.test, seed) for error in true])
        for error, found in zip(true, zip(*scores, strict=True), strict=True):
            row(f"`{name}`", assumed, error, percent(found))


def trained_accuracy(model: QCNNClassifier, parts: workflows.Split, seed: int, **recipe: int) -> float:
    workflows.train(model, parts, Recipe.choose(model, len(parts.train), seed, **recipe))
    return workflows.score(model, parts.test).accuracy


def classical(parts: workflows.Split, seed: int) -> dict[str, float]:
    """The CNN gets the batches and the schedule of our default network. The ablation tunes both, and this does not."""
    recipe = Recipe.choose(workflows.new_model(parts.train), len(parts.train), seed)
    train, test = (replace(part, images=part.images / parts.train.images.max()) for part in (parts.train, parts.test))
    task = baselines.Task(train, test, train.classes(), recipe)
    found = {"Logistic regression": baselines.regression(task, 1), "Small CNN": baselines.trained_cnn(task, 0.01)}
    return {name: answers.accuracy(task) for name, answers in found.items()}


def beside_baselines(source: str, best: str, seeds: int) -> None:
    images = data.load(source)
    splits = list(enumerate(workflows.split(images, seed) for seed in range(seeds)))
    header("Model", "Test accuracy, %")
    for stages in (DEFAULT, best):
        trained, frozen = [], []
        for seed, parts in splits:
            trained.append(trained_accuracy(workflows.new_model(images, stages, seed), parts, seed))
            model, _ = Trial(workflows.new_model(images, stages), seed, frozen=True).trained(parts)
            frozen.append(workflows.score(model, parts.test).accuracy)
        row(f"`{stages}`", percent(trained))
        row("The same, with angles frozen at random", percent(frozen))
    found = [classical(parts, seed) for seed, parts in splits]
    for name in found[0]:
        row(name, percent([scores[name] for scores in found]))


def gates() -> None:
    header("Data", '`"ry"`', '`"rx"`')
    for source in ("bas", "custom-bas", "digits"):
        parts, cells = workflows.split(data.load(source)), []
        for convention in ("ry", "rx"):
            torch.manual_seed(0)
            model = QCNNClassifier(parts.train.size, len(parts.train.classes()), convention=convention)
            model.class_names = parts.train.classes()
            cells.append(f"{trained_accuracy(model, parts, 0):.1%}")
        row(f"`{source}`", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    tables = parser.add_subparsers(dest="table", required=True)
    tables.add_parser("digits")
    tables.add_parser("fashion").add_argument("source")
    tables.add_parser("gate")
    tables.add_parser("mesh")
    tables.add_parser("few").add_argument("source")
    options = parser.parse_args()
    torch.set_num_threads(1)  # Another count rounds differently, and training magnifies that.
    match options.table:
        case "digits":
            beside_baselines("digits", BEST_FOR_DIGITS, DIGITS_SPLITS)
        case "fashion":
            beside_baselines(options.source, BEST_FOR_FASHION, 1)
        case "gate":
            gates()
        case "mesh":
            mesh_errors()
        case "few":
            few_settings(options.source)
