"""Writes the export folder. docs/export.md describes it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from perceval.serialization import serialize
from torch import Tensor

from .._support import limits
from ..backends import Simulator, resolve
from ..backends.perceval import PercevalBackend
from ..backends.requests import dry_run, model_input, running_on
from ..chip.circuit import Circuit
from ..chip.drawing.placement import draw
from ..chip.hardware import Hardware, load_hardware
from ..chip.to_perceval import build_experiment, check_width
from ..data import Dataset
from ..errors import InputError, InputTypeError, argument, counted
from ..lowerings import LOWERINGS, fitted_circuit
from ..model import QCNNClassifier
from ..model.trace import Trace
from ..network.program import Shape
from ..simulator import State
from ..workflows.forecast import choose_samples
from ..workflows.images import Selection
from .contents import angle_table, json_bytes, npz_bytes, readout_arrays, setting_arrays
from .lab_files import BYTES_PER_INTERFEROMETER, has_mesh, lab_files, with_inputs
from .manifest import FORMAT_VERSION, SETTINGS, write_folder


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
    x: Tensor | Dataset | Selection,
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

    For a chip without feed-forward they include the phases of a rectangular mesh. `analyse` takes the counts back.

    Args:
        model: It has one photonic layer, and all that follows that is linear. A front end goes into the settings.
        x: The images: (batch, channels, *input_shape) pixels, or a `Dataset` or `Selection`, whose names and labels
            `analyse` then reports.
        folder: Where to write. Only an earlier export's files are replaced.
        hardware: A shipped config's name, a TOML file or a `Hardware`. The default is the model's chip, if it
            has one. "ideal" gives the network as it is defined, with feed-forward.
        lowering: Its name. The default is the one that the model was trained for, or the chip's own.
        samples: The two-photon events per image, from which each setting gets its samples and shots. On a passive
            chip the default is enough that shot noise costs under one point of accuracy.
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
    chip, selection = config.hardware, _selection(model, x)
    pixels = model_input(model, x if isinstance(x, Tensor) else selection.data.batch())
    circuit = with_inputs(fitted_circuit(model.program, chip, config.lowering), chip)
    check_width(circuit)
    with torch.no_grad(), running_on(model, Simulator()):
        (_, state), *others = dry_run(model, pixels)
        if others or state.batch != len(pixels):
            raise InputError(
                "An export holds one photonic layer, which runs once for each image. The settings of a later one "
                "depend on the counts of the first, so run this model on a `LabBackend` or a `CloudBackend`."
            )
        state.check_range()
        _check_size(LOWERINGS[config.lowering].total(state), circuit, chip, state)
        trace = Trace.of(model, pixels)
        logits, readout = trace.outputs, readout_arrays(trace)
        samples = choose_samples(model, selection.data, config) if has_mesh(chip) else samples
        chip_pass = PercevalBackend(chip, config.lowering, samples, seed=0).prepare(state)
    arrays = setting_arrays(chip_pass, circuit, chip) | readout

    angles = model.angles()
    # Where the settings have different records, the dense angles change with the setting, as the loaders' do.
    fixed = angles if chip_pass.lowered.records is None else {}
    on_chip = {name: fixed[name] for name in circuit.parameters if name in fixed}
    experiments = {
        f"experiment{f'_{i}' if i else ''}.pcvl": serialize(build_experiment(circuit, sweep.image, on_chip)).encode()
        for i, sweep in enumerate(chip_pass.sweeps())
    }
    title = None if bare else f"The {config.lowering} circuit on {circuit.modes} modes"
    drawing = draw(circuit, {} if symbols else on_chip, title)
    table = angle_table(model.program, circuit, angles)
    files = experiments | {
        "angles.json": json_bytes({"format_version": FORMAT_VERSION, "convention": model.convention, "angles": table}),
        "circuit.svg": drawing.svg().encode(),
        **({"circuit.pdf": drawing.pdf()} if pdf else {}),
        SETTINGS: npz_bytes(arrays),
        "predict.py": Path(__file__).with_name("predict.py").read_bytes(),
        **(lab_files(model, selection.data, chip, circuit, arrays) if has_mesh(chip) else {}),
    }
    facts = {
        "model": model.export_config(),
        "class_names": model.class_names,
        "lowering": config.lowering,
        "hardware": chip.model_dump(),
        "modes": circuit.modes,
        "photons": model.program.photons,
        "spare_photons": circuit.photon_count - model.program.photons,
        "bunching": circuit.bunching,
        "conditional": circuit.conditional,
        "least_light": model.program.least_light,
        "settings": len(chip_pass.lowered),
        "samples": samples,
        "parameters": circuit.parameters,
        "input_state": [int(mode in circuit.photons) for mode in range(circuit.modes)],
        "ports": circuit.ports,
        "experiments": list(experiments),
        "classes": [model.class_names[i] for i in logits.argmax(1)],
        "logits": logits.tolist(),
        "selection": selection.as_dict(),
    }
    return write_folder(Path(folder), files, facts, force)


def _selection(model: QCNNClassifier, x: Tensor | Dataset | Selection) -> Selection:
    if isinstance(x, Tensor):
        pixels = x.detach().to("cpu", torch.promote_types(x.dtype, torch.float32)).squeeze(1)
        x = Dataset(pixels.numpy(), None, np.arange(len(x)).astype(str))
    if isinstance(x, Dataset):
        x = Selection.of(model, x)
    if not isinstance(x, Selection):
        raise InputTypeError(f"Expected a tensor, a Dataset or a Selection as `x`; got {type(x).__name__}.")
    return x


def _check_size(settings: int, circuit: Circuit, chip: Hardware, state: State) -> None:
    # Perceval writes a superposed input as text, with two letters for each mode of each pixel's Fock state.
    each = 2 * circuit.modes * state.images.shape[1:].numel() if circuit.registers else 16 * circuit.modes**2
    phases = BYTES_PER_INTERFEROMETER * math.comb(chip.modes, 2) if has_mesh(chip) else 0
    if settings * (each + phases + 8 * len(circuit.parameters)) > limits.FILE_BYTES:
        raise InputError(
            f"The {counted(settings, 'setting')} of {counted(state.batch, 'image')} would take over "
            f"{limits.FILE_BYTES:,} bytes. Export fewer or smaller images, or a network with QLoad and no QPool, which "
            f"needs few settings ({argument('preset', 'belenos')} or {argument('preset', 'ascella')})."
        )
