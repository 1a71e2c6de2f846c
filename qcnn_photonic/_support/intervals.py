"""Confidence intervals."""


def wilson_interval(accuracy: float, images: int) -> tuple[float, float]:
    """Wilson's 95% interval for an accuracy on that many images."""
    from scipy.stats import binomtest  # Slow to import.

    low, high = binomtest(round(accuracy * images), images).proportion_ci(method="wilson")
    return float(low), float(high)
