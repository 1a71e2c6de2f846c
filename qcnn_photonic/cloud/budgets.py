"""What to tell a user whose budgets do not cover a plan."""

from ..chip.cost import Plan
from ..chip.hardware import Hardware
from ..chip.shots import FEWEST_SAMPLES
from ..errors import counted
from ..lowerings import LOWERINGS
from ..lowerings.probed import PROBED
from ..network.program import Program

_PRESETS = ("belenos", "ascella")
_PRESET_SETTINGS = 2


def affordable_images(plan: Plan, shots_left: int, jobs_left: int) -> int:
    """About how many of the plan's images fit. None do if they all share its settings."""
    share = min(shots_left / plan.shots, jobs_left / plan.jobs)
    return 0 if LOWERINGS[plan.lowering].shared else max(0, int(plan.images * share))


def affordable_samples(plan: Plan, shots_left: int, jobs_left: int, samples: int, hardware: Hardware) -> int:
    """A count of samples at which a plan that was made for `samples` should fit, or 0 if there is none."""
    share = min(1.0, shots_left / plan.shots)
    if jobs_left < plan.jobs:
        # Fewer samples shorten only the time that is spent counting shots.
        counting = plan.shots / hardware.shots_per_second
        excess = plan.seconds * (1 - jobs_left / plan.jobs)
        share = min(share, 1 - excess / counting if counting else 0)
    share *= 0.7  # Small settings need a wider margin of shots.
    return int(samples * share) if plan.samples * share >= FEWEST_SAMPLES * plan.settings else 0


def cheaper_ways(plan: Plan, program: Program, hardware: Hardware, training: bool, gradient: str) -> list[str]:
    """Changes to the run itself, for the end of a message."""
    own = LOWERINGS[plan.lowering]
    own_settings, probes = not own.shared, PROBED.settings(program)
    chips = [chip for chip in _PRESETS if hardware.name.endswith(chip)] or _PRESETS
    presets = " or ".join(f"--preset {chip}" for chip in chips)
    helps = {
        f"a model trained with {presets}, which takes {counted(_PRESET_SETTINGS, 'setting')} an image": (
            not own_settings or own.settings(program) > _PRESET_SETTINGS
        ),
        'the "probed" lowering, whose settings serve any number of images but magnify the chip\'s errors': (
            own_settings and not PROBED.obstacle(program) and probes < own.settings(program)
        ),
        "fewer images (--batch)": training and own_settings,
        "fewer steps": training,
        'the "spsa" or "simulator" gradient': training and gradient == "shift",
        "for inference in Python, torch.no_grad()": training,
    }
    return [way for way, holds in helps.items() if holds]
