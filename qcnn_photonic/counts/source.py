"""Fits the source to the counts: its photons' indistinguishability V, and its g2."""

import numpy as np

from ..chip.hardware import Noise
from .efficiencies import Efficiencies, normalised
from .mesh_error import MeshModel

WIDEST_ERROR, _LEAST_ERROR = 0.5, 0.003
"""The error of a figure that the counts do not show at all, and that of the closed form, which is first order in g2."""


def chosen_source(given: Noise, estimate: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (V, g2) to go on with, and their errors. A given figure stands unless the `estimate` contradicts it.

    That takes three standard errors for V. For g2 it takes four, since a real mesh's errors can mimic it: two jobs on
    Belenos gave 0 and 11%, each ± 3. For the same reason a good source's 1% is tried before the estimate.
    The two are strongly correlated, so V is taken at the chosen g2, and a g2 that needs V > 1 is contradicted too.
    """
    (v, g2), (v_error, g2_error) = estimate, np.sqrt(covariance.diagonal())
    slope = covariance[0, 1] / g2_error**2
    error_if_held = np.sqrt(v_error**2 - (slope * g2_error) ** 2)
    for held in (given.g2, 0.01):
        if abs(held - g2) <= 4 * g2_error and (v_if_held := v + slope * (held - g2)) <= 1 + 4 * error_if_held:
            v, g2, v_error = v_if_held, held, error_if_held
            break
    if abs(min(v, 1) - given.indistinguishability) <= 3 * v_error:
        v = given.indistinguishability
    return np.clip([v, g2], 0, [1, 0.5]), np.array([v_error, g2_error])


def source_step(
    model: MeshModel, mesh_error: float, counts: np.ndarray, worth: np.ndarray, fitted: Efficiencies, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return Newton's step in (V, g2) from the model's source, and its covariance.

    A pair's rate is linear in each figure, so the step regresses the counts' excess over the draws on those slopes.
    A mesh error lowers the visibility too. The draws hold it, and their scatter gives its part of the covariance.

    Args:
        model: The settings, under the source so far.
        mesh_error: As fitted.
        counts: (settings, cells), raw.
        worth: (settings,), the independent events that each setting's counts are worth.
        fitted: The outputs' efficiencies, against a first guess.
        start: (cells,), the efficiencies at that guess.
    """
    v, g2, photons = model.noise.indistinguishability, model.noise.g2, model.cells.photons
    sources = (Noise(indistinguishability=own, g2=extra) for own, extra in ((0, 0), (1, 0), (0, 0.5)))
    apart, alike, doubled = (model.cells.rates(model.columns, source).numpy() for source in sources)
    slopes = np.stack([(1 - g2) * (alike - apart), 2 * (doubled - apart) - v * (alike - apart)])
    # The mesh leaks light into every mode, so that no dark cell weighs without limit.
    leak, light = mesh_error**2 / model.chip_modes + 1e-4, model.columns.abs().square().sum(1).numpy()
    rates = apart + v * (alike - apart) + g2 * slopes[1] + leak * (light @ photons.T + 2 * leak)
    efficiency = start * np.exp(photons @ fitted.logs)
    shares = normalised(rates * efficiency)
    logs = slopes / rates  # These become the (2, settings, cells) slopes of the shares' logarithms.
    logs -= np.vecdot(logs, shares)[..., None]
    # Whatever a change of the efficiencies could mimic says nothing of the source.
    mimic = worth @ (logs * shares) @ photons @ fitted.covariance
    logs -= (mimic @ photons.T)[:, None] - (mimic @ (shares @ photons).T)[..., None]
    prior = mimic @ mimic.T / fitted.spread**2 + np.eye(2) / WIDEST_ERROR**2
    information = np.vecdot((logs * shares)[:, None], logs)
    drawn = np.vecdot(logs[:, None], normalised(model.drawn(mesh_error) * efficiency))
    excess = (np.vecdot(logs, normalised(counts)) - drawn.mean(1)) @ worth + mimic @ fitted.logs / fitted.spread**2
    luck = ((drawn - drawn.mean(1, keepdims=True)) * worth).reshape(2, -1)
    variance = luck @ luck.T / drawn.shape[1] + information @ (worth**2 / counts.sum(1)) + prior
    inverse = np.linalg.inv(information @ worth + prior)
    return inverse @ excess, inverse @ variance @ inverse + np.eye(2) * _LEAST_ERROR**2
