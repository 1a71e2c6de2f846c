"""The cheaper ways to run that a refusal offers to a user whose budgets do not cover a plan."""

from ..chip.hardware import Hardware
from ..errors import counted
from ..lowerings import Lowering
from ..lowerings.probed import PROBED
from ..network.program import Program

_PRESETS = ("belenos", "ascella")
_PRESET_SETTINGS = 2


def cheaper_ways(program: Program, hardware: Hardware, lowering: Lowering, gradient: str | None) -> list[str]:
    """Changes to the run that would lower its cost, in words. `gradient` is None unless the run trains."""
    training, per_image, settings = gradient is not None, not lowering.shared, lowering.settings(program)
    chips = [chip for chip in _PRESETS if hardware.name.endswith(chip)] or _PRESETS
    presets = " or ".join(f'`preset="{chip}"`' for chip in chips)
    helps = {
        f"a model trained with {presets}, which takes {counted(_PRESET_SETTINGS, 'setting')} per image": (
            not per_image or settings > _PRESET_SETTINGS
        ),
        'the "probed" lowering, whose settings serve any number of images but magnify the chip\'s errors': (
            per_image and not PROBED.obstacle(program) and PROBED.settings(program) < settings
        ),
        "a smaller `batch`": training and per_image,
        "fewer steps": training,
        'the "spsa" or "simulator" gradient': gradient == "shift",
        "for inference in Python, torch.no_grad()": training,
    }
    return [way for way, holds in helps.items() if holds]
