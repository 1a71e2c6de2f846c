"""The photonic variants of an ablation: a model with one thing taken away."""

from collections.abc import Sequence
from dataclasses import replace

from ..backends.config import HardwareSource
from ..errors import HardwareError, InputError
from ..lowerings import LOWERINGS, fitted_circuit
from ..model import TrainedFor
from ..model.readouts import DetectorGroups
from ..network.stages import QConv, QDense, QMerge, QPool, Stage
from ..workflows import choose_chip, misfit
from .trials import Trial, rebuilt


def photonic_variants(trial: Trial, hardware: HardwareSource | None, lowering: str | None) -> dict[str, Trial | str]:
    """Each variant of a trial by its name, the model first, or the reason why it cannot apply."""
    model = trial.like
    chip, stages = choose_chip(model, hardware, lowering), model.program.stages
    # As in `evaluate`, the simulator stands in for feed-forward, and for a remembered chip that is too small.
    feed_forward, too_small = LOWERINGS[chip.lowering].feed_forward, misfit(model, *chip)
    if too_small and (hardware is not None or lowering is not None):
        raise HardwareError(too_small)
    virtual, own = not (feed_forward or too_small), chip.hardware.noise.indistinguishability

    def built(others: Sequence[Stage], indistinguishability: float = own) -> Trial:
        noise = chip.hardware.noise.model_copy(update={"indistinguishability": indistinguishability})
        like = rebuilt(model, stages=others)
        like.trained_for = None
        if virtual:
            like.trained_for = TrainedFor(chip.hardware.model_copy(update={"noise": noise}), chip.lowering)
            fitted_circuit(like.program, *chip)
        return trial._replace(like=like, indistinguishability=indistinguishability)

    def changed(others: Sequence[Stage], lack: str) -> Trial | str:
        try:
            return lack if tuple(others) == stages else built(others)
        except HardwareError as error:  # Its advice is for a network that the user chose.
            return f"It does not fit the chip. {error.args[0]}"
        except InputError as error:
            return f"Its stages cannot be built. {error}"

    # Without a pool, or without injection, there is only one record of clicks, and so one mesh.
    one_mesh = [replace(stage, per_click=False) if isinstance(stage, QDense) else stage for stage in stages]
    no_conv = [stage for stage in stages if not isinstance(stage, QConv)]
    no_pool = [stage for stage in one_mesh if not isinstance(stage, QPool | QMerge)]
    no_injection = [replace(stage, inject=False) if isinstance(stage, QPool) else stage for stage in one_mesh]
    variants: dict[str, Trial | str] = {
        "model": built(stages),
        "distinguishable": built(stages, 0.0) if own else "The chip's photons are distinguishable already.",
        "frozen": built(stages)._replace(frozen=True),
        "no conv": changed(no_conv, "The model has no QConv."),
        "no pool": changed(no_pool, "The model has no QPool or QMerge."),
        "no injection": changed(no_injection, "The model has no QPool that injects photons."),
        "one mesh": changed(one_mesh, "The model has one dense mesh already, without per_click."),
    }
    has_groups = isinstance(model.layers.Readout, DetectorGroups)
    has_own_mesh = any(isinstance(stage, QDense) and not isinstance(stage.mesh, str) for stage in stages)
    if has_groups:
        variants["frozen"] = "Detector groups have no weights, so nothing would be left to train."
    if (has_groups or has_own_mesh) and isinstance(variants["no pool"], Trial):
        variants["no pool"] = "The model's mesh or detector groups are written for the modes that its pools leave."
    return variants
