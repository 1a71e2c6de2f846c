"""How a model is trained by default, given its network and its back end. The figures come from validation data."""

import math
from typing import NamedTuple

from torch import nn

from ..backends.requests import photonic_layers
from ..lowerings import LOWERINGS
from .freezing import measures_once
from .parts import bare_classifier

LABEL_SMOOTHING = 0.03

FULL_RUN_SETTINGS = 100
"""With more settings per image, a full run takes hours on the virtual chip, so it is as short as on a real one."""

MANY_CLASSES = 1500
"""With more, the readout takes most of a step's time, so the steps fall in proportion and there is no race."""


class Regime(NamedTuple):
    """Every choice that depends on the kind of network, or on what its steps cost.

    Attributes:
        paid: Each step buys settings. It is then admitted as a whole and saved, and nothing else runs on the chip.
        on_counts: The chip runs once, and the steps fit the readout to its counts.
        steps: The fewest and the most. Between those they grow with the data, at `steps_per_image`.
        noise: A factor on the noise that images get.
    """

    paid: bool = False
    on_counts: bool = False
    steps: tuple[int, int] = (1000, 10_000)
    steps_per_image: float = 2
    batch: int = 128
    restarts: int = 8
    fine_tuning_pace: float = 0.2
    angle_rate: float = 0.05
    readout_rate: float = 0.2
    label_smoothing: float = LABEL_SMOOTHING
    noise: float = 1.0


def regime_of(model: nn.Module) -> Regime:
    """Decide the regime. Of several photonic layers, the last that pays for its settings decides, or else the last."""
    layer = max(reversed(photonic_layers(model)), key=lambda each: each.backend.costly)
    program, costly, on_counts = layer.program, layer.backend.costly, measures_once(model)
    lowering = LOWERINGS.get(layer.backend.lowering)
    shared = lowering is None or lowering.shared  # More images then need no more settings.
    regime = Regime(paid=costly and not on_counts, on_counts=on_counts)

    if program.phases:
        regime = regime._replace(angle_rate=0.007, readout_rate=0.027, label_smoothing=0.003, restarts=1)
        if program.phases.meshes:  # Only a user knows how much noise the radians of their own circuit can take.
            regime = regime._replace(angle_rate=0.05, noise=0.0)
        elif not program.takes_table:
            regime = regime._replace(steps=(1000, 15_000), steps_per_image=0.25, angle_rate=0.011, readout_rate=0.043)
            regime = regime._replace(batch=256 if program.tiles == 1 else 128, noise=1.5)
        elif bare_classifier(model):  # A table is soon learnt by heart, so the steps meet each row only 32 times.
            regime = regime._replace(steps=(100, 10_000), steps_per_image=0.25)
            regime = regime._replace(angle_rate=0.014, label_smoothing=LABEL_SMOOTHING)
    if costly:  # Noise would raise the images' rank, and so their settings.
        regime = regime._replace(noise=0.0)
    elif program.rank is not None:  # `QLoad` is meant for a chip, whose mesh error punishes large weights.
        readout_rate = 0.15 if program.tiles > 1 else 0.05
        regime = regime._replace(angle_rate=0.2, readout_rate=readout_rate, label_smoothing=0.003, noise=2.0)
    elif program.tiles > 1 and not program.phases:
        regime = regime._replace(angle_rate=0.16, readout_rate=0.05)

    slow = lowering is not None and not shared and lowering.settings(program) > FULL_RUN_SETTINGS
    if (costly or slow) and not on_counts:
        regime = regime._replace(steps=(100, 100), batch=512 if shared else 8)

    if (classes := getattr(bare_classifier(model), "num_classes", 0)) > MANY_CLASSES:
        fewest, most = regime.steps
        regime = regime._replace(steps=(fewest, max(fewest, most * MANY_CLASSES // classes)), restarts=1)

    # Large meshes, tiles and hybrid models have few bad minima, so a race would not be worth its time.
    if costly or on_counts or program.dense.modes > 32 or program.tiles > 1 or not bare_classifier(model):
        regime = regime._replace(restarts=1)

    # Adam moves every weight by about its rate however noisy the gradient is. A trained model must then go slowly
    # wherever the chip's errors in a batch are not those that it will meet. Only shared settings keep theirs.
    if regime.paid or (on_counts and not shared):
        regime = regime._replace(fine_tuning_pace=0.02 / math.sqrt(program.output_size))
    return regime
