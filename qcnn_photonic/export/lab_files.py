"""The files that an export holds for a lab: the phases to dial, a guide to them, and what `analyse` reads back."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

import numpy as np

from .._support import limits
from .._support.files import csv_bytes
from ..chip.circuit import IGNORED, Circuit, Section
from ..chip.clements import interferometers, phases_for
from ..chip.drawing.placement import draw_mesh
from ..chip.hardware import Hardware
from ..data import Dataset
from ..errors import InputError
from ..model import QCNNClassifier
from ..network.gates import Permutation
from .contents import npz_bytes
from .manifest import IMAGES, MODEL

_DECIMALS = 13
BYTES_PER_INTERFEROMETER = 48
"""About the length of a row of phases.csv."""


def has_mesh(chip: Hardware) -> bool:
    """Whether an export for this chip holds a lab's files."""
    return not chip.feed_forward and chip.modes <= limits.MESH_MODES


def with_inputs(circuit: Circuit, chip: Hardware) -> Circuit:
    """Return the circuit at the chip's full width, with its photons led in from the `input_modes`, if there are any."""
    if chip.input_modes is None or not has_mesh(chip):
        return circuit
    sources, targets = (
        [*lit, *(mode for mode in range(chip.modes) if mode not in lit)] for lit in (chip.input_modes, circuit.photons)
    )
    lead_in = Permutation(0, tuple(target for _, target in sorted(zip(sources, targets, strict=True))))
    load, *later = circuit.sections
    return replace(
        circuit,
        components=(lead_in, *circuit.components),
        photons=chip.input_modes,
        ports=circuit.ports + (IGNORED,) * (chip.modes - circuit.modes),
        loaders=circuit.loaders + 1,
        loaded=tuple(tuple(map(lead_in.targets.index, modes)) for modes in circuit.loaded),
        sections=(load, *(Section(section.name, section.start + 1) for section in later)),
    )


def lab_files(
    model: QCNNClassifier, data: Dataset, chip: Hardware, circuit: Circuit, arrays: dict[str, np.ndarray]
) -> dict[str, bytes]:
    """Return each file's content by its name, given the exported circuit and the arrays of settings.npz."""
    samples, inputs = arrays["samples"], sorted(circuit.photons)
    labels = np.full(len(data), "") if data.labels is None else data.labels.astype(str)
    names, own_labels = [""] * len(samples), [""] * len(samples)
    if "owners" in arrays:
        images = arrays["owners"] // model.program.tiles
        names, own_labels = data.origins[images].tolist(), labels[images].tolist()
    theta, phi = phases_for(arrays["unitaries"][:, :, inputs].mT, chip.modes, inputs, np.random.default_rng(0))
    guide = Template(Path(__file__).with_name("lab_readme.md").read_text(encoding="utf-8")).substitute(
        settings=f"{len(samples):,}",
        modes=chip.modes,
        first=inputs[0],
        second=inputs[1],
        # With this many in every setting, shot noise is on average what it would be with each setting's own samples.
        samples=f"{np.average(samples, weights=samples):,.0f}",
        detectors="They differ" if circuit.threshold else "They are the same where one detector saw both photons",
    )
    rows = zip(range(len(samples)), names, own_labels, samples.tolist(), strict=True)
    return {
        "README.md": guide.encode(),
        "mesh.svg": draw_mesh(chip.modes, inputs).svg().encode(),
        "phases.csv": _phases_csv(theta, phi, chip.modes),
        "settings.csv": csv_bytes(("setting", "image", "label", "samples"), rows),
        IMAGES: npz_bytes({"images": data.images, "origins": data.origins.astype(str), "labels": labels}),
        **_model_file(model),
    }


def _phases_csv(theta: np.ndarray, phi: np.ndarray, modes: int) -> bytes:
    # One format string for all of a setting's rows is several times quicker than the csv module.
    rows = b"".join(b"#,%d,%d,%%.%df,%%.%df\n" % (*place, _DECIMALS, _DECIMALS) for place in interferometers(modes))
    phases = np.stack([theta, phi.round(_DECIMALS) % (2 * np.pi)], 2).reshape(len(theta), -1)
    settings = (rows.replace(b"#", b"%d" % number) % tuple(each.tolist()) for number, each in enumerate(phases))
    return b"".join(chain([b"setting,column,mode,theta,phi\n"], settings))


def _model_file(model: QCNNClassifier) -> dict[str, bytes]:
    with TemporaryDirectory() as folder:
        try:
            model.save(path := Path(folder) / MODEL)
        except InputError:  # A model with a layer of the user's own cannot be saved, but its circuit still exports.
            return {}
        return {MODEL: path.read_bytes()}
