"""Fits each output's efficiency to the counts, given what even outputs would count."""

from dataclasses import dataclass

import numpy as np

_USUAL_SPREAD, _PRIOR_OUTPUTS = 0.2, 2
"""The spread of the log efficiencies is taken to be this at first, as firmly as if that many outputs had shown it."""

_WIDEST_SPREAD = 0.5


@dataclass(frozen=True, eq=False)
class Efficiencies:
    """The normal posterior of θ, the logarithms of the factors by which the outputs differ from a first guess.

    Cell c of setting s expects a share of that setting's counts in proportion to r[s, c] exp(x[c] · θ). Here r is the
    rate at the first guess, and x[c] counts the cell's photons in each output. The prior of θ is normal about zero, so
    a short or noisy run is corrected less.

    Attributes:
        logs: (modes,), the mean of θ.
        covariance: (modes, modes).
        spread: The prior's standard deviation. It is fitted too, so outputs that show no difference get none.
    """

    logs: np.ndarray
    covariance: np.ndarray
    spread: float = _USUAL_SPREAD

    @classmethod
    def prior(cls, modes: int) -> "Efficiencies":
        return cls(np.zeros(modes), np.eye(modes) * _USUAL_SPREAD**2)

    def is_near(self, other: "Efficiencies") -> bool:
        """Whether no output differs by over a third of its standard error. A factor common to all does not count."""
        steps, variances = self.logs - other.logs, self.covariance.diagonal() - self.covariance.mean()
        return bool((np.square(steps - steps.mean()) <= variances / 9).all())

    def improved(self, counts: np.ndarray, rates: np.ndarray, photons: np.ndarray) -> "Efficiencies":
        """Take one step of Newton's method.

        Args:
            counts: (settings, cells), scaled down to the number of independent events that they are worth.
            rates: r, (settings, cells).
            photons: x, (cells, modes).
        """
        shares = normalised(rates * np.exp(photons @ self.logs))
        expected = shares * counts.sum(1, keepdims=True)
        prior = np.eye(len(self.logs)) / self.spread**2
        covariance = np.linalg.inv(scatter(expected, shares, photons) + prior)
        slope = (counts - expected).sum(0) @ photons - prior @ self.logs
        logs = self.logs + (covariance @ slope).clip(-1, 1)
        # MacKay's update (Neural Computation 4, 415) divides by the number of directions that the counts determine.
        determined = len(logs) - np.trace(covariance @ prior)
        variance = (logs @ logs + _PRIOR_OUTPUTS * _USUAL_SPREAD**2) / (determined + _PRIOR_OUTPUTS)
        return Efficiencies(logs, covariance, min(float(np.sqrt(variance)), _WIDEST_SPREAD))


def normalised(rates: np.ndarray, axes: int | tuple[int, ...] = -1) -> np.ndarray:
    """Divide rates by their sum over those axes, by default the cells'. A setting with no light keeps its zeros."""
    return rates / rates.sum(axes, keepdims=True).clip(min=1e-30)


def scatter(weights: np.ndarray, shares: np.ndarray, photons: np.ndarray) -> np.ndarray:
    """Return Σ weights[s, c] v vᵀ, where v = x[c] - shares[s] @ x is the slope of log shares[s, c] with θ."""
    means = shares @ photons
    cross = (weights @ photons).T @ means
    return (photons.T * weights.sum(0)) @ photons - cross - cross.T + (means.T * weights.sum(1)) @ means
