"""Shares samples among settings, and converts samples to shots."""

import numpy as np

from ..errors import SamplingError, argument, counted
from .circuit import Circuit
from .hardware import Shots

FEWEST_SAMPLES = 8
"""The fewest samples per setting. Fewer would leave its error bar, and the bias of its result, out of control."""


def shots_per_sample(circuit: Circuit, transmittance: Shots) -> Shots:
    """The shots for each pulse in which all n photons get through, spare ones included: (1 - (1 - T)ⁿ) / Tⁿ."""
    n = circuit.photon_count
    return (2 - transmittance + sum((1 - transmittance) ** k for k in range(2, n))) / transmittance ** (n - 1)


def shots_needed(samples: np.ndarray, circuit: Circuit, transmittance: float) -> np.ndarray:
    """Return the shots to buy for `samples` full events. A shot is an event with any click.

    A conditional circuit takes exactly these shots, in which all its photons get through `samples` times on average.
    Any other stops at its samples, and these shots are nearly sure to yield them.
    """
    cost = shots_per_sample(circuit, transmittance)
    if circuit.conditional:
        return np.ceil(cost * samples)
    # At worst the photons always share an output, and half of those pairs then share a threshold detector.
    cost *= 2 if circuit.threshold else 1
    margin = 3 * np.sqrt(samples) if cost > 1 else 0
    return np.ceil(cost * (samples + margin))


def check_samples(samples: int, settings: int, circuit: Circuit, transmittance: float) -> None:
    """Refuse `samples` if they are too few to share among that many settings."""
    if samples < FEWEST_SAMPLES * settings:
        shots = settings * shots_needed(np.array(FEWEST_SAMPLES), circuit, transmittance)
        raise SamplingError(
            f"With {counted(samples, 'sample')}, {counted(settings, 'setting')} cannot each have usable events. "
            f"{argument('samples', FEWEST_SAMPLES * settings)} would do, which is about {shots:,.0f} shots."
        )


def allocate(samples: int, weights: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Divide `samples` among the settings of each owner: the fewest to each, and the rest by weight.

    Args:
        samples: The total for each owner, which is an image or a whole batch.
        weights: (settings,), positive.
        owners: (settings,), each setting's owner, ascending from 0 without a gap.
    """
    spare = samples - FEWEST_SAMPLES * np.bincount(owners)[owners]
    marks = np.rint((np.cumsum(weights / np.bincount(owners, weights)[owners]) - owners) * spare)
    first = np.diff(owners, prepend=-1) > 0
    return FEWEST_SAMPLES + np.where(first, marks, np.diff(marks, prepend=0)).astype(np.int64)
