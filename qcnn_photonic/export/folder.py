"""Writes the export folder. docs/export.md describes it."""

import hashlib
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from perceval.serialization import serialize
from torch import Tensor

from .._support import limits
from .._support.files import refuse_overwrite, write_files
from ..backends import Simulator, resolve
from ..backends.perceval import PercevalBackend
from ..chip.circuit import Circuit
from ..chip.drawing import draw
from ..chip.hardware import Hardware, load_hardware
from ..chip.to_perceval import build_experiment, check_width
from ..errors import InputError, InputTypeError, counted
from ..lowerings import LOWERINGS, fitted_circuit
from ..model import QCNNClassifier
from ..network.program import Shape
from .contents import angle_table, readout_arrays, setting_arrays

FORMAT_VERSION = 2
_FORMAT = "qcnn_photonic export"
_MANIFEST = "export.json"


def example_image(shape: Shape, channels: int = 1) -> Tensor:
    """A bright cross on a dark ground, for an export that is wanted only for its circuit.

    Args:
        shape: A model's `input_shape`.
        channels: The model's channels.

    Returns:
        A batch of one image, (1, channels, *shape).
    """
    image = torch.zeros(1, channels, *shape)
    image[..., shape[-2] // 2, :] = image[..., :, shape[-1] // 2] = 1
    return image


def export(
    model: QCNNClassifier,
    x: Tensor,
    folder: str | Path,
    hardware: str | Path | Hardware | None = None,
    lowering: str | None = None,
    samples: int | None = None,
    *,
    force: bool = False,
    pdf: bool = False,
    symbols: bool = False,
    bare: bool = False,
) -> dict[str, Any]:
    """Write what a chip needs to classify some images, as files that need only Perceval and numpy.

    Args:
        model: Its readout must be linear.
        x: The images, (batch, channels, *input_shape).
        folder: Where to write. Only an earlier export's files are replaced.
        hardware: A shipped config's name, a TOML file or a `Hardware`. The default is the model's chip, if it
            has one. "ideal" gives the network as it is defined, with feed-forward.
        lowering: Its name. The default is the one that the model was trained for, or the chip's own.
        samples: The two-photon events per image. They add each setting's samples and shots to the export.
        force: Whether to replace files that no export wrote, or that were edited since.
        pdf: Whether to write the drawing as circuit.pdf too.
        symbols: Whether the drawing shows the angles as θ₁, θ₂, … in place of their values.
        bare: Whether to leave the drawing's title and legend out, as for a paper.

    Returns:
        The content of export.json.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     about = export(QCNNClassifier((4, 4), 2), torch.ones(1, 1, 4, 4), folder, "ascella")
        >>> about["lowering"], about["modes"], about["settings"]
        ('routed', 12, 5)
    """
    if not isinstance(model, QCNNClassifier):
        raise InputTypeError(
            f"Expected a QCNNClassifier; got {type(model).__name__}. For a QCNNLayer's circuit, use its `to_perceval`."
        )
    unlimited = load_hardware("ideal").model_copy(update={"modes": 4096})
    config = resolve(model, hardware, lowering, samples, fallback=unlimited)
    chip, backend = config.hardware, PercevalBackend(config.hardware, config.lowering, config.samples, seed=0)
    circuit = fitted_circuit(model.program, chip, backend.lowering)
    check_width(circuit)
    with torch.no_grad():
        state = model.final_state(x)
        _check_size(LOWERINGS[backend.lowering].total(state), circuit, state.images)
        chip_pass = backend.prepare(state)
        probabilities = Simulator().probabilities(state)
        logits = model.readout(probabilities)
    arrays = setting_arrays(chip_pass, chip) | readout_arrays(model.readout, probabilities)
    np.savez(archive := io.BytesIO(), allow_pickle=False, **arrays)

    angles = model.angles()
    on_chip = {name: angles[name] for name in circuit.parameters if name in angles}
    experiments = {
        f"experiment{f'_{i}' if i else ''}.pcvl": serialize(build_experiment(circuit, sweep.image, on_chip)).encode()
        for i, sweep in enumerate(chip_pass.sweeps())
    }
    title = None if bare else f"The {chip_pass.lowering} circuit on {circuit.modes} modes"
    drawing = draw(circuit, {} if symbols else on_chip, title)
    table = angle_table(model.program, circuit, angles)
    files = experiments | {
        "angles.json": _json({"format_version": FORMAT_VERSION, "convention": model.convention, "angles": table}),
        "circuit.svg": drawing.svg().encode(),
        **({"circuit.pdf": drawing.pdf()} if pdf else {}),
        "settings.npz": archive.getvalue(),
        "predict.py": Path(__file__).with_name("predict.py").read_bytes(),
    }
    about = {
        "format": _FORMAT,
        "format_version": FORMAT_VERSION,
        "model": model.export_config(),
        "class_names": model.class_names,
        "lowering": chip_pass.lowering,
        "hardware": chip.model_dump(),
        "modes": circuit.modes,
        "photons": model.program.photons,
        "bunching": circuit.bunching,
        "conditional": circuit.conditional,
        "settings": len(chip_pass.lowered),
        "parameters": circuit.parameters,
        "input_state": [int(mode in circuit.photons) for mode in range(circuit.modes)],
        "ports": circuit.ports,
        "experiments": list(experiments),
        "classes": [model.class_names[i] for i in logits.argmax(1)],
        "logits": logits.tolist(),
        "files": {name: _digest(data) for name, data in files.items()},
    }
    _replace(Path(folder), files | {_MANIFEST: _json(about)}, force)
    return about


def _check_size(settings: int, circuit: Circuit, images: Tensor) -> None:
    # Perceval writes a superposed input as text, with two letters for each mode of each pixel's Fock state.
    each = 2 * circuit.modes * images.shape[1:].numel() if circuit.registers else 16 * circuit.modes**2
    if settings * (each + 8 * (len(circuit.parameters) + len(images))) > limits.FILE_BYTES:
        raise InputError(
            f"The {counted(settings, 'setting')} of {counted(len(images), 'image')} would take over "
            f"{limits.FILE_BYTES:,} bytes. Export fewer or smaller images, or a network with QLoad and no QPool, which "
            'needs few settings (`preset="belenos"` or `preset="ascella"`).'
        )


def _json(value: object) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _replace(folder: Path, files: dict[str, bytes], force: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; expected a folder to export into.")
    try:
        previous = json.loads((folder / _MANIFEST).read_bytes())
        digests = dict(previous["files"]) if previous["format"] == _FORMAT else {}
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        digests = {}
    # A file that the user has edited since the last export is theirs.
    listed = (path for path in folder.glob("*") if path.name in digests and path.is_file())
    ours = {path.name for path in listed if _digest(path.read_bytes()) == digests[path.name]}
    ours |= {_MANIFEST} if digests else set()
    for name in files:
        refuse_overwrite(folder / name, allowed=force or name in ours)
    write_files({folder / name: data for name, data in files.items()})
    for name in ours - set(files):
        (folder / name).unlink()
