"""The interval of an accuracy."""

import math

Z95 = 1.959964
"""The standard deviations on each side of a 95% interval."""


def wilson_interval(accuracy: float, images: int) -> tuple[float, float]:
    """Wilson's 95% interval for an accuracy on that many images.

    scipy has it too, but importing `scipy.stats` would add a fifth to the time of a small `train`.
    """
    pull = Z95**2 / images
    centre = (accuracy + pull / 2) / (1 + pull)
    half = math.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4) / (1 + pull)
    return centre - half, centre + half
