"""What may be spent: the budgets of a journal, the allowance that a user has agreed to, and cheaper ways to run."""

import math
from numbers import Real

from ..chip.cost import Budget, Plan
from ..chip.hardware import Hardware
from ..errors import InputError, argument, brief, counted, whole_number
from ..lowerings import Lowering, fitted_circuit
from ..lowerings.probed import PROBED
from ..lowerings.routed import ROUTED
from ..network.compiler import compile_stages
from ..network.program import Program
from ..network.stages import QConv, QLoad, QMerge, QPool, Stage, stages_text
from .journal import Journal

_PRESETS = ("belenos", "ascella")
_PRESET_SETTINGS = 2
_DEFAULT_JOBS = 10
_DRIFT = 1.05
"""The factor by which the credits for the jobs of a quote may grow, since their shots follow the transmittance."""


def total_budget(credit_budget: float | None, job_budget: int | None, shot_budget: int | None) -> Budget:
    """The most that a journal may ever buy. Without a credit budget, the job budget defaults to 10."""
    if credit_budget is None:
        credit_budget, job_budget = math.inf, _DEFAULT_JOBS if job_budget is None else job_budget
    elif isinstance(credit_budget, bool) or not isinstance(credit_budget, Real) or not 0 <= credit_budget <= 1e18:
        raise InputError(
            f"{argument('credit_budget')} must be a number of credits, such as 200; got {brief(credit_budget)}."
        )
    jobs = math.inf if job_budget is None else whole_number("job_budget", job_budget, 0, 2**62)
    shots = math.inf if shot_budget is None else whole_number("shot_budget", shot_budget, 0, 2**62)
    return Budget(jobs, shots, float(credit_budget))


def budget_left(total: Budget, journal: Journal) -> Budget:
    """`total`, less all that the journal has bought, has pending or is unsure about."""
    shots, jobs = journal.spent()
    return Budget(max(0, total.jobs - jobs), max(0, total.shots - shots), max(0, total.credits - journal.credits()))


class Allowance:
    """The jobs and credits of the last quote that was agreed to. Each purchase in the journal uses some of them up."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._total = journal, Budget(jobs=0)

    def grant(self, plan: Plan) -> None:
        jobs, credits = self._journal.spent()[1], self._journal.credits()
        self._total = Budget(jobs=jobs + plan.jobs, credits=credits + _DRIFT * plan.credits)

    def covers(self, plan: Plan) -> bool:
        return budget_left(self._total, self._journal).covers(plan)


def keeping_conv_and_pool(program: Program, hardware: Hardware, lowering: Lowering) -> str | None:
    """The cheapest network that keeps these conv and pool stages on the chip, in words. None if there is no cheaper.

    It loads one product state per image. Its weights are not the model's, so it must be trained anew.
    """
    if not any(isinstance(stage, QConv | QPool | QMerge) for stage in program.stages):
        return None
    stages: list[Stage] = [stage for stage in program.stages if not isinstance(stage, QLoad)]
    stages.insert(program.tiling is not None, QLoad(1))
    try:
        loaded = compile_stages(program.input_shape, stages, program.convention, program.channels)
        fitted_circuit(loaded, hardware, ROUTED.name)
    except InputError:  # It has more than two photons, needs feed-forward, or is too wide for the chip.
        return None
    settings, text = ROUTED.settings(loaded), stages_text(stages)
    if not lowering.front_on_host and settings >= lowering.settings(program):
        return None
    return (
        f"a model trained with {argument('stages', text)}, which keeps the conv and the pool on the chip in "
        f'{counted(settings, "setting")} per image under "routed"'
    )


def cheaper_ways(program: Program, hardware: Hardware, lowering: Lowering, gradient: str | None) -> list[str]:
    """Changes to the run that would lower its cost, in words. `gradient` is None unless the run trains."""
    training, per_image, settings = gradient is not None, not lowering.shared, lowering.settings(program)
    chips = [chip for chip in _PRESETS if hardware.name.endswith(chip)] or _PRESETS
    presets = " or ".join(argument("preset", chip) for chip in chips)
    whole = keeping_conv_and_pool(program, hardware, lowering) if per_image else None
    helps = {
        str(whole): whole is not None,
        f"a model trained with {presets}, which has no conv or pool and takes {_PRESET_SETTINGS} settings per image": (
            not per_image or settings > _PRESET_SETTINGS
        ),
        'the "probed" lowering, whose settings serve any number of images but magnify the chip\'s errors': (
            per_image and not PROBED.obstacle(program) and PROBED.settings(program) < settings
        ),
        f"a smaller {argument('batch')}": training and per_image,
        "fewer steps": training,
        'the "spsa" or "simulator" gradient': gradient == "shift",
        "for inference in Python, torch.no_grad()": training,
    }
    return [way for way, holds in helps.items() if holds]
