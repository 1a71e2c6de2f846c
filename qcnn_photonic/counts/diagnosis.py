"""What a run's counts say about the chip: whether its server had balanced them, and how large its mesh error is."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .measurement import Balancing
from .tally import Tally

_ODDS = 1000
"""By how much one account of the counts must beat the other."""

_COARSEST_FIT = 0.07
"""A mesh error is reported only if shot noise could not hide one of this size."""


def who_balanced(counts: Tensor, rates: Tensor, efficiency: Tensor, mesh_variance: float) -> Balancing:
    """Whether counts look as even outputs would give them ("server"), or as uneven ones ("client").

    Each setting is summed up by the mean of L = log `efficiency` over its counts. That mean is about normal, with
    the variance Var(L) (1/counts + `mesh_variance`), and the two accounts put it about Var(L) apart.

    Args:
        counts: (settings, cells), raw.
        rates: (settings, cells), those of the closed form for even outputs.
        efficiency: (settings, cells).
        mesh_variance: 2 δ² / modes, for the mesh error δ and the chip's modes.
    """
    logs, events = efficiency.log(), counts.sum(1)

    def mean(values: Tensor, weights: Tensor) -> Tensor:
        return (values * weights).sum(1) / weights.sum(1)

    seen, even, uneven = (mean(logs, weights) for weights in (counts, rates, rates * efficiency))
    # The floor is for a setting that lights one pair of detectors, where any stray count would seem decisive.
    variance = mean((logs - even[:, None]).square(), rates).maximum(logs.var(1) / 4) * (1 / events + mesh_variance)
    usable = (events > 0) & (variance > 0)
    if not usable.any():
        return "unknown"
    misfits = [float(((seen - centre).square() / variance)[usable].sum()) for centre in (even, uneven)]
    # A chip that errs more than its config says fits neither account, and then its evidence counts for less.
    log_odds = (misfits[1] - misfits[0]) / 2 / max(1.0, min(misfits) / int(usable.sum()))
    return "unknown" if abs(log_odds) < math.log(_ODDS) else "server" if log_odds > 0 else "client"


def fitted_mesh_error(tally: Tally, sampled: bool, results: Callable[[float], Tensor]) -> float | None:
    """Find the mesh error δ that explains how far the counts lie from the closed form. None if they are too few.

    A setting has the outcome sums x, their total X, the expected shares p, and the sums d of each count's squared
    weight, with the total D. Leaving out each count's product with itself removes shot noise from its distance:

        E[Σ (x - X p)² - Σ (d (1 - 2p) + D p²)] = (X² - D) ‖p(δ) - p‖²

    Both sides are summed over the settings, and δ is chosen to make them equal.

    Args:
        tally: The counts of the settings to fit.
        sampled: False if the tally holds exact rates.
        results: Maps a mesh error to (draws, settings, outcomes) random results of the closed form.
    """

    def shares(mesh_error: float) -> Tensor:
        return torch.nn.functional.normalize(results(mesh_error), p=1, dim=-1)

    expected, sums, squares = shares(0.0)[0], tally.sums[:, :-1], tally.squares[:, :-1] * sampled
    total, total_square = sums.sum(1, keepdim=True), squares.sum(1, keepdim=True)
    own = squares * (1 - 2 * expected) + total_square * expected.square()
    distances = ((sums - total * expected).square() - own).sum(1)
    # Up to about a thousand counts, more of them tell more. Past that, the one draw of the mesh error is the limit.
    weights = (total[:, 0] + (1000 if sampled else 1e-9)) ** -2
    observed, count_pairs = float(weights @ distances), weights * (total.square() - total_square)[:, 0]
    noise = float((2 * (weights * total_square[:, 0]).square() @ expected.square().sum(1)).sqrt())

    def modelled(mesh_error: float) -> float:
        return float(count_pairs @ (shares(mesh_error) - expected).square().sum(2).mean(0))

    smallest = modelled(_COARSEST_FIT)
    if noise >= smallest:
        return None
    # The distance grows nearly as the square of the error, so one correction of the first guess is enough.
    guess = min(1.0, _COARSEST_FIT * math.sqrt(max(observed, 0) / smallest))
    return min(1.0, guess * math.sqrt(observed / modelled(guess))) if guess > _COARSEST_FIT else guess
