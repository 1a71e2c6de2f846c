"""The exchange term of `closed_form` where both photons clicked: Σ clicks[i,f,g] alpha[f,o] beta[g,o] weights[i,o].

There are n rows i, which are images or classes. It has more terms than all the rest, so it is taken in the order
with the smaller intermediate: alpha with beta first if n > F. It is also taken a block of outcomes at a time, which
keeps that intermediate in the processor's cache, and bounds its memory.
"""

from torch import Tensor

from .libraries import Array, Library, like

BLOCK_VALUES = 2**19
"""The most values in a block's intermediate on a CPU. A GPU gains from few calls, and takes 256 times as many."""

NARROWEST_BLOCK = 256
"""The fewest outcomes in a block. Narrower matrix products are slow."""


def _blocks(n: int, alpha: Array, beta: Array, *others: Array) -> list[tuple[Array, ...]]:
    """The arrays, cut along their last axis."""
    arrays, (f, o) = (alpha, beta, *others), alpha.shape
    most = BLOCK_VALUES * (256 if isinstance(alpha, Tensor) and not alpha.is_cpu else 1)
    if min(n, f) * f * o <= most:
        return [arrays]
    width = max(most // (min(n, f) * f), NARROWEST_BLOCK)
    return [tuple(array[:, start : start + width] for array in arrays) for start in range(0, o, width)]


def _joined(xp: Library, parts: list[Array]) -> Array:
    return xp.join(parts, 1) if len(parts) > 1 else parts[0]


def _pairs(alpha: Array, beta: Array) -> Array:
    f, o = alpha.shape
    return (alpha[:, None] * beta).reshape(f * f, o)


def _with_beta(xp: Library, clicks: Array, beta: Array) -> Array:
    n, f, _ = clicks.shape
    return xp.mm(clicks.reshape(n * f, f), beta).reshape(n, f, beta.shape[1])


def _with_alpha(weights: Array, alpha: Array) -> Array:
    return (weights[:, None] * alpha).reshape(len(weights) * len(alpha), alpha.shape[1])


def by_outcome(xp: Library, alpha: Array, beta: Array, clicks: Array) -> Array:
    """The (n, O) sum without the weights, for (n, F, F) clicks."""
    (n, f, _), clicks = clicks.shape, like(clicks, beta)
    if n > f:
        flat = clicks.reshape(n, f * f)
        return _joined(xp, [xp.mm(flat, _pairs(a, b)) for a, b in _blocks(n, alpha, beta)]).real
    return _joined(xp, [(_with_beta(xp, clicks, b) * a).sum(1) for a, b in _blocks(n, alpha, beta)]).real


def by_click(xp: Library, alpha: Array, beta: Array, weights: Array) -> Array:
    """The (n, F, F) sum without the clicks, for (n, O) weights."""
    n, f = len(weights), len(alpha)
    total: Array = None
    for a, b, w in _blocks(n, alpha, beta, weights):
        part = xp.mm(like(w, a), _pairs(a, b).T) if n > f else xp.mm(_with_alpha(w, a), b.T)
        total = part if total is None else total + part
    return total.real.reshape(n, f, f)


def gradients(
    xp: Library, alpha: Array, beta: Array, clicks: Array, weights: Array, of_weights: bool
) -> tuple[Array, Array, Array | None]:
    """The gradients of alpha and beta for real gates, and if asked that of the weights, which is `by_outcome`."""
    (n, f, _), d_alpha, d_beta, d_weights = clicks.shape, [], [], []
    flat = clicks.reshape(n, f * f)
    for a, b, w in _blocks(n, alpha, beta, weights):
        if n > f:
            d_pairs = xp.mm(flat.T, w).reshape(f, f, w.shape[1])
            d_alpha.append((d_pairs * b).sum(1))
            d_beta.append((d_pairs * a[:, None]).sum(0))
            if of_weights:
                d_weights.append(xp.mm(flat, _pairs(a, b)))
        else:
            with_beta = _with_beta(xp, flat.reshape(n, f, f), b)
            if of_weights:
                d_weights.append((with_beta * a).sum(1))
            with_beta *= w[:, None]
            d_alpha.append(with_beta.sum(0))
            d_beta.append(xp.mm(flat.reshape(n * f, f).T, _with_alpha(w, a)))
    return _joined(xp, d_alpha), _joined(xp, d_beta), _joined(xp, d_weights) if of_weights else None
