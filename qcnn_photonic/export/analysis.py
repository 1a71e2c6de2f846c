"""Takes a lab's counts for an export through the estimator that the cloud uses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends.chip import ChipBackend
from ..backends.chip_pass import ChipPass
from ..chip.cost import Plan
from ..chip.hardware import Hardware, hardware_from
from ..chip.shots import FEWEST_SAMPLES
from ..chip.transfer import Transfer
from ..counts.readings import Readings, cells_of
from ..counts.slips import checked_counts
from ..data import Dataset
from ..errors import InputError, counted
from ..lowerings import LOWERINGS, Lowered, fitted_circuit
from ..model import QCNNClassifier
from ..simulator import State
from ..workflows import Comparison, Selection, compare
from .counts_file import read_counts
from .manifest import FORMAT_VERSION, IMAGES, MANIFEST, MODEL, SETTINGS, is_unchanged, read_manifest

_Settings = tuple[Tensor, np.ndarray, np.ndarray | None]
"""The (settings, 2, modes) amplitudes of the two photons, and the `coefficients` and `owners` of `Lowered`."""


@dataclass(frozen=True, eq=False)
class Analysis:
    """What a lab's counts say.

    Attributes:
        comparison: The chip's answers with their errors and its fit, beside the simulator's.
        selection: The images that have answers, and how the export chose them.
        missing: The name of each image that was left out, with the reason.
        hardware: The chip, as its config describes it.
        samples: The coincidences that were counted per image, or in all under "probed".
        plan: What these images take at that sample count.
    """

    comparison: Comparison
    selection: Selection
    missing: list[tuple[str, str]]
    hardware: Hardware
    samples: int
    plan: Plan


def analyse(folder: str | Path, counts: str | Path) -> Analysis:
    """Classify an export's images from the coincidences that a lab counted, and compare them with the simulator.

    Args:
        folder: An export for a passive chip. Its README.md says what to dial, and how to save the counts.
        counts: The lab's CSV file. Counts that do not fit the export are an error.
    """
    folder, about = Path(folder), _manifest(Path(folder))
    model = QCNNClassifier.load(folder / MODEL)
    with np.load(folder / IMAGES) as arrays:
        labels = arrays["labels"] if (arrays["labels"] != "").any() else None
        data = Dataset(arrays["images"], labels, arrays["origins"])
    try:
        chip, lowering = hardware_from(about["hardware"], str(folder / MANIFEST)), about["lowering"]
        cells = cells_of(fitted_circuit(model.program, chip, lowering))
        selection = Selection(data, **{key: fact for key, fact in {**about["selection"]}.items() if key != "checked"})
        columns, weights, owners = _settings(folder, about, cells.circuit.modes)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{folder / MANIFEST} was changed. Restore it, or repeat the export.") from None

    (table, seconds), tiles = read_counts(Path(counts), len(columns), chip.modes), model.program.tiles
    mixed = owners is None or len(np.unique(owners)) < len(owners)
    readings, fit, faults = checked_counts(table, seconds, cells, columns, chip, f"in {counts}", mixed)
    kept, missing = _complete_images(data, None if owners is None else owners // tiles, faults, Path(counts))
    if owners is not None:  # Keep the settings of the kept images, and number their owners anew.
        rows, data = kept[owners // tiles], data.subset(kept)
        columns, weights, owners = columns[rows], weights[rows], (kept.repeat(tiles).cumsum() - 1)[owners[rows]]
        readings = Readings(
            readings.counts[rows], readings.pairs[rows], chip.noise, drift=np.asarray(readings.drift)[rows]
        )

    samples = round(readings.counts.sum() / (1 if owners is None else len(data)))
    fewest = FEWEST_SAMPLES * LOWERINGS[lowering].settings(model.program)
    # Where images share their settings, the accuracy's interval comes from virtual chips, which must err like this one.
    as_fitted = chip.model_copy(update={"noise": fit.applied_to(chip.noise)})
    model.backend = _CountedChip(as_fitted, lowering, max(samples, fewest), (columns, weights, owners), readings)
    plan = model.backend.plan(model, data.batch())
    return Analysis(compare(model, data), replace(selection, data=data), missing, chip, samples, plan)


def _manifest(folder: Path) -> dict[str, Any]:
    about = read_manifest(folder)
    if about is None:
        raise InputError(f"Expected the folder of an export at {folder}; it has no {MANIFEST} of ours.")
    if about["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} is an export of a newer format, {about['format_version']}. Upgrade qcnn-photonic.")
    if IMAGES not in about["files"]:
        raise InputError(
            f"{folder} holds no phases for a lab: it is an older export, or one for a chip with feed-forward. "
            "Export again, with your chip's config."
        )
    if MODEL not in about["files"]:
        raise InputError(f"{folder} holds no model, since its model had a layer of your own. Use `LabBackend` for it.")
    for name in (SETTINGS, IMAGES, MODEL):
        if not is_unchanged(folder / name, about):
            raise InputError(f"{folder / name} is missing or was changed. Restore it, or repeat the export.")
    return about


def _settings(folder: Path, about: dict[str, Any], modes: int) -> _Settings:
    """Read the settings. They are not lowered again, since another machine may factor an image otherwise."""
    with np.load(folder / SETTINGS) as arrays:
        first, second = np.flatnonzero(about["input_state"])
        columns = torch.from_numpy(arrays["unitaries"][:, :modes, [first, second]]).mT
        return columns, arrays["coefficients" if "owners" in arrays else "weights"], arrays.get("owners")


def _complete_images(
    data: Dataset, images: np.ndarray | None, faults: dict[int, str], path: Path
) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """From each setting's image, return the mask of the images with no fault, and each other's name and reason."""
    reasons: dict[int, str] = {}
    for setting, fault in sorted(faults.items()):
        if images is None:
            raise InputError(f"In {path}, setting {setting} {fault}, and every image needs it. Count it again.")
        reasons.setdefault(int(images[setting]), f"setting {setting} {fault}")
    if len(reasons) == len(data):
        raise InputError(
            f"No image has all of its settings in {path}: {counted(len(faults), 'setting')} cannot be used. "
            f"For the first image, {reasons[0]}."
        )
    kept = ~np.isin(np.arange(len(data)), list(reasons))
    return kept, [(str(data.origins[image]), reason) for image, reason in reasons.items()]


class _CountedChip(ChipBackend):
    """A back end whose one pass has already been run, by the lab."""

    def __init__(self, chip: Hardware, lowering: str, samples: int, settings: _Settings, readings: Readings) -> None:
        super().__init__(chip, lowering, samples, "simulator", seed=0)
        self._settings, self._readings = settings, readings

    def _passes(self, state: State, gradient: bool) -> Iterator[ChipPass]:
        own, (columns, weights, owners) = self.prepare(state), self._settings
        owned = None if owners is None else torch.tensor(owners)
        lowered = Lowered(own.circuit, state, torch.tensor(weights), owned, columns.unbind(1))
        # The stored amplitudes are those at the detectors, so they are loaded into a circuit with no gates.
        modes = tuple(range(own.circuit.modes))
        empty = replace(own.circuit, components=(), loaders=0, sections=(), loaded=(modes, modes))
        yield replace(own, lowered=lowered, transfer=Transfer(empty, state.program))

    def _read(self, chip_pass: ChipPass, shifted: bool) -> list[Readings]:
        return [self._readings]
