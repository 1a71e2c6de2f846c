"""Cheaper ways to classify images on a chip, in words."""

from contextlib import suppress

from ..chip.hardware import Hardware
from ..errors import InputError, argument, counted
from ..lowerings import LOWERINGS, fitted_circuit
from ..network.compiler import compile_stages
from ..network.program import Program
from ..network.stages import QConv, QLoad, QMerge, QPool, Stage, stages_text

_PRESETS, _PRESET_SETTINGS = ("belenos", "ascella"), 2


def cheaper_ways(program: Program, hardware: Hardware, name: str) -> list[str]:
    """Changes that would lower the cost of running `program` under the lowering `name`."""
    lowering, routed, probed = (LOWERINGS[each] for each in (name, "routed", "probed"))
    settings, ways = lowering.settings(program), []
    if not lowering.shared and any(isinstance(stage, QConv | QPool | QMerge) for stage in program.stages):
        stages: list[Stage] = [stage for stage in program.stages if not isinstance(stage, QLoad)]
        stages.insert(program.tiling is not None, QLoad(1))
        with suppress(InputError):  # It may have more than two photons, need feed-forward, or be too wide.
            loaded = compile_stages(program.input_shape, stages, program.convention, program.channels)
            fitted_circuit(loaded, hardware, routed.name)
            if lowering.front_on_host or routed.settings(loaded) < settings:
                ways.append(
                    f"a model trained with {argument('stages', stages_text(stages))}, which keeps the conv and the "
                    f'pool on the chip in {counted(routed.settings(loaded), "setting")} per image under "routed"'
                )
    if settings > _PRESET_SETTINGS:
        chips = [chip for chip in _PRESETS if hardware.name.endswith(chip)] or _PRESETS
        ways.append(
            f"a model trained with {' or '.join(argument('preset', chip) for chip in chips)}, which has no conv or "
            f"pool and takes {_PRESET_SETTINGS} settings per image"
        )
    if not probed.obstacle(program) and probed.settings(program) < lowering.settings_per_image(program):
        ways.append('the "probed" lowering, whose settings serve any number of images but magnify the chip\'s errors')
    return ways
