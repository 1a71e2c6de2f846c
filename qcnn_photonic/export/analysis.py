"""Takes a lab's counts for an export through the estimator that the cloud uses."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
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
from ..counts import slips
from ..counts.diagnosis import fit_chip
from ..counts.readings import Cells, Readings, cells_of
from ..data import Dataset
from ..errors import InputError, counted
from ..lowerings import LOWERINGS, Lowered, fitted_circuit
from ..model import QCNNClassifier
from ..simulator import State
from ..workflows import Comparison, Selection, compare
from .counts_file import CountsFile, read_counts
from .manifest import FORMAT_VERSION, IMAGES, MANIFEST, MODEL, SETTINGS, is_unchanged, read_manifest

_ODD_TOTAL = 4
"""A setting is not used if its total lies more than this many standard deviations from what its time should give."""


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


@dataclass(frozen=True, eq=False)
class _Settings:
    """An export's settings. They are read and not lowered again, since another machine may factor an image otherwise.

    `columns` is (settings, 2, modes), where each sends its two photons. The weights are as in `Lowered`.
    """

    columns: Tensor
    coefficients: Tensor
    owners: Tensor | None
    tiles: int

    @property
    def kinds(self) -> np.ndarray:
        """Number each setting by its tile and its place there, which are the same for its like in other images."""
        places = np.arange(len(self.columns))
        if self.owners is None:
            return places
        owners = self.owners.numpy()
        return (places - np.searchsorted(owners, owners)) * self.tiles + owners % self.tiles

    def of_images(self, kept: np.ndarray) -> tuple[np.ndarray, "_Settings"]:
        """Return the mask of the settings of the `kept` images, and those settings with their owners numbered anew."""
        if self.owners is None:
            return np.ones(len(self.columns), bool), self
        kept_owners = torch.from_numpy(kept).repeat_interleave(self.tiles)
        rows, places = kept_owners[self.owners], kept_owners.cumsum(0) - 1
        return rows.numpy(), _Settings(
            self.columns[rows], self.coefficients[rows], places[self.owners[rows]], self.tiles
        )


def analyse(folder: str | Path, counts: str | Path) -> Analysis:
    """Classify an export's images from the coincidences that a lab counted, and compare them with the simulator.

    Args:
        folder: An export for a passive chip. Its README.md says what to dial, and how to save the counts.
        counts: The lab's CSV file. Counts that do not fit the export are an error.
    """
    folder, about = Path(folder), _manifest(Path(folder))
    file, model = read_counts(Path(counts)), QCNNClassifier.load(folder / MODEL)
    data = _images(folder)
    try:
        chip, lowering = hardware_from(about["hardware"], str(folder / MANIFEST)), about["lowering"]
        cells = cells_of(fitted_circuit(model.program, chip, lowering))
        selection = Selection(data, **about["selection"])
        settings = _settings(folder, about, cells.circuit.modes, model.program.tiles)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{folder / MANIFEST} was changed. Restore it, or repeat the export.") from None

    readings, faults, mesh_error = _checked_readings(file, settings, cells, chip)
    kept, missing = _complete_images(data, settings, faults, file.path)
    rows, settings = settings.of_images(kept)
    data, readings = data.subset(kept), Readings(readings.counts[rows], readings.pairs[rows], chip.noise)

    samples = round(readings.counts.sum() / (1 if settings.owners is None else len(data)))
    fewest = FEWEST_SAMPLES * LOWERINGS[lowering].settings(model.program)
    # Where images share their settings, the accuracy's interval comes from virtual chips, which must err like this one.
    as_fitted = chip.model_copy(update={"noise": chip.noise.model_copy(update={"mesh_error": mesh_error})})
    backend = model.backend = _CountedChip(as_fitted, lowering, max(samples, fewest), settings, readings)
    plan = backend.plan(model, torch.from_numpy(data.batch()))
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


def _images(folder: Path) -> Dataset:
    with np.load(folder / IMAGES) as arrays:
        labels = arrays["labels"]
        return Dataset(arrays["images"], labels if (labels != "").any() else None, arrays["origins"])


def _settings(folder: Path, about: dict[str, Any], modes: int, tiles: int) -> _Settings:
    with np.load(folder / SETTINGS) as arrays:
        first, second = np.flatnonzero(about["input_state"])
        columns = torch.from_numpy(arrays["unitaries"][:, :modes, [first, second]]).mT
        if "owners" not in arrays:
            return _Settings(columns, torch.from_numpy(arrays["weights"]), None, tiles)
        return _Settings(columns, torch.from_numpy(arrays["coefficients"]), torch.from_numpy(arrays["owners"]), tiles)


def _checked_readings(
    file: CountsFile, settings: _Settings, cells: Cells, chip: Hardware
) -> tuple[Readings, dict[int, str], float]:
    """Return every setting's counts, what is wrong with each that cannot be used, and the fitted mesh error."""
    total, misfit = len(settings.columns), f"The counts in {file.path} do not fit this export."
    if fault := slips.numbering_fault(file.counts, cells, lambda rows: settings.columns[rows], total, chip):
        if row := file.first_outside(total, chip.modes):
            advice = "Correct the row, and check that the counts are this export's."
            raise InputError(f"{row} {advice if fault == slips.UNEXPLAINED else f'{misfit} {fault}'}")
        raise InputError(f"{misfit} {fault}")
    table, seconds = file.counts.table(cells, total), np.zeros(total)
    seconds[file.counts.setting] = file.seconds
    if not table.any():
        raise InputError(f"{file.path} holds no coincidence between two of the circuit's detectors.")
    # No light is a result where rates are measured. Shares need an event.
    present = np.flatnonzero(seconds if cells.circuit.conditional else table.sum(1))
    readings, columns = Readings(table[present], seconds[present], chip.noise), settings.columns[present.tolist()]
    fit = fit_chip(cells, readings, lambda rows: columns[rows], chip.modes)
    rates = slips.expected_rates(cells, columns, chip.noise, fit.output_efficiencies)
    if fit.broken or slips.are_of_other_images(readings.counts, rates, settings.kinds[present]):
        raise InputError(f"{misfit} {slips.UNEXPLAINED}")

    odd = {
        "has no counts": np.setdiff1d(np.arange(total), present),
        "has counts that do not fit its phases": present[slips.unlike_their_settings(readings.counts, rates)],
    }
    if cells.circuit.conditional:
        surprises = slips.surprising_totals(readings, rates, fit)
        if slips.times_differ(surprises):
            raise InputError(
                f"The totals in {file.path} show that the settings were not counted for the times that it gives, or, "
                "if it gives none, for equal times. This network needs rates. Give each setting's time as `seconds`."
            )
        odd["has a total that does not fit its counting time"] = present[np.abs(surprises) > _ODD_TOTAL]
    faults = {setting: fault for fault, each in odd.items() for setting in each.tolist()}
    return Readings(table, seconds, chip.noise), faults, fit.assumed_mesh_error


def _complete_images(
    data: Dataset, settings: _Settings, faults: dict[int, str], path: Path
) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """Return the mask of the images that have all of their settings, and each other one's name with the reason."""
    reasons: dict[int, str] = {}
    for setting, fault in sorted(faults.items()):
        if settings.owners is None:
            raise InputError(f"In {path}, setting {setting} {fault}, and every image needs it. Count it again.")
        reasons.setdefault(int(settings.owners[setting]) // settings.tiles, f"setting {setting} {fault}")
    if len(reasons) == len(data):
        raise InputError(
            f"No image has all of its settings in {path}: {counted(len(faults), 'setting')} cannot be used. "
            f"For the first image, {reasons[0]}."
        )
    kept = ~np.isin(np.arange(len(data)), list(reasons))
    return kept, [(str(data.origins[image]), reason) for image, reason in reasons.items()]


@dataclass(frozen=True, eq=False, kw_only=True)
class _StoredPass(ChipPass):
    stored: Tensor

    def columns(self, rows: Tensor, angles: Tensor) -> Tensor:
        return self.stored[rows]


class _CountedChip(ChipBackend):
    """A back end whose one pass has already been run, by the lab."""

    seed = 0

    def __init__(self, chip: Hardware, lowering: str, samples: int, settings: _Settings, readings: Readings) -> None:
        super().__init__(chip, lowering, samples, "simulator")
        self._settings, self._readings = settings, readings

    def _passes(self, state: State, gradient: bool) -> Iterator[ChipPass]:
        own, settings = self.prepare(state), self._settings
        lowered = Lowered(own.circuit, state, settings.coefficients, settings.owners)
        own = replace(own, lowered=lowered, samples=self._readings.counts.sum(1))
        yield _StoredPass(**{field.name: getattr(own, field.name) for field in fields(own)}, stored=settings.columns)

    def _read(self, chip_pass: ChipPass, shifted: bool) -> list[Readings]:
        return [self._readings]
