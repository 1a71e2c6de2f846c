"""Two-photon probabilities in closed form, in the symbols of docs/simulator.md.

Sizes: B images, M dense modes, O outcomes, F detectors in each register, and P = M + F places where a photon can
first be found. One matrix product on each side of an image gives the amplitudes of every pair of places:

                                    the column photon reaches n     it first clicks at g
    the row photon reaches m        psi[m, n]                       b[m, g]
    it first clicks at f            c[f, n]                         e[f, g]

alpha[f] and beta[g] are the density matrices of the photons that replace those clicks. With V the
indistinguishability, an outcome's probability is the sum over its one or two orders (m, n) of

    |psi[m,n]|² + Σ |b[m,g]|² beta[g,n,n] + Σ alpha[f,m,m] |c[f,n]|² + Σ |e[f,g]|² alpha[f,m,m] beta[g,n,n]
    + V Re( psi[m,n] psi*[n,m] + Σ b[m,g] b*[n,g] beta[g,n,m] + Σ alpha[f,m,n] c[f,n] c*[f,m] )
    + V Re Σ |e[f,g]|² alpha[f,m,n] beta[g,n,m]

The lines are the direct term, the exchange term, and the double click's exchange term. `features` takes from each
image all that they are linear in: the squares of its amplitudes, and the exchange term. `outcomes` is that linear map,
and `pull_back` is its transpose. Each function also returns the intermediate results that `adjoint` reads.
"""

from collections.abc import Sequence
from typing import NamedTuple

from . import double_click
from .layout import Layout, Pairs
from .libraries import Array, Library, abs2, like
from .single_photon import Paths, click_chains, follow


class Tables(NamedTuple):
    """All that depends on the angles alone."""

    rows: Array
    """(H, P): the row photon's amplitude to reach each place."""
    columns: Array
    """(W, P): the same for the column photon."""
    row_exits: Array
    column_exits: Array
    """(P, M): the chance of leaving by each output, for a photon first found at each place."""
    alpha: Array
    """(F, O): alpha at the two modes of each outcome, times its number of orders and V."""
    beta: Array
    """(F, O): beta at the two modes of each outcome, conjugated."""
    branches: Array
    """(branches, M): the amplitudes of the last photon injected in each chain of clicks."""
    branch_weights: Array | float
    """(branches, 1): the chance of each chain, times V. Just V if no photon can click twice."""
    v: float


class TableSteps(NamedTuple):
    paths: Paths
    pure: Array
    """(2, F, O): alpha and beta, if the injected photon were never replaced again."""
    chain: Array | None
    """(2, F, F): see `click_chains`."""


def tabulate(xp: Library, layout: Layout, matrices: Sequence[Array], v: float) -> tuple[Tables, TableSteps]:
    """Build the tables from the matrix of each conv, and then that of the dense stage."""
    *convs, dense = matrices
    m, pairs = len(dense), layout.pairs
    paths = follow(xp, layout.front, convs, dense[layout.entrance], 2)
    injected = paths.injected[:, :, :m]
    f, exits, chain = injected.shape[1], abs2(injected), None
    branches = injected.reshape(2 * f, m)
    pure = xp.take(branches, pairs.lows, 1) * xp.take(branches, pairs.highs, 1).conj()
    coherence = pure = pure.reshape(2, f, len(pairs.lows))
    branch_weights: Array = v
    if layout.branches is not None:
        chain = click_chains(layout.front, paths.injected[:, :, m:])
        exits, coherence = xp.bmm(chain, exits), xp.bmm(like(chain, pure), pure)
        branches = xp.take(branches, layout.branches.lasts, 0)
        branch_weights = xp.take(chain.reshape(-1, 1), layout.branches.entries, 0) * v
    exits = xp.join([layout.stays, exits], 1)
    rows, columns = paths.entering[: layout.shape[0]], paths.entering[layout.shape[0] :]
    alpha, beta = coherence[0] * (pairs.orders * v), coherence[1].conj()
    tables = Tables(rows, columns, exits[0], exits[1], alpha, beta, branches, branch_weights, v)
    return tables, TableSteps(paths, pure, chain)


class Features(NamedTuple):
    """What probabilities are linear in, for n images. The weights that n readouts put on them have this form too."""

    chances: Array
    """(n, P²): the squares of psi, b, c and e."""
    exchange: Array
    """(n, M²): the exchange term."""

    def side_by_side(self, tiles: int) -> "Features":
        """The same values with every `tiles` rows joined into one."""
        return self if tiles == 1 else Features(*(each.reshape(-1, tiles * each.shape[1]) for each in self))

    def stacked(self, tiles: int) -> "Features":
        """Undo `side_by_side`."""
        return self if tiles == 1 else Features(*(each.reshape(-1, each.shape[1] // tiles) for each in self))


class ImageSteps(NamedTuple):
    pixels: Array
    """(B · H, W): the images' rows."""
    columns_done: Array
    """(B, H, P): the amplitudes once the column photon has gone to its places."""
    amplitudes: Array
    """(B, P, P): psi, b, c and e."""
    survivors: Array
    """(B, branches, M): c[f] or b[:, g] for each branch's first click."""
    overlaps: Array
    """(B, branches, M): those, times the branch's conjugated amplitudes."""


def features(xp: Library, layout: Layout, tables: Tables, images: Array) -> tuple[Features, ImageSteps]:
    """The features of (B, H, W) images."""
    (batch, h, w), (p, m) = images.shape, tables.row_exits.shape
    pixels = like(images.reshape(batch * h, w), tables.columns)
    columns_done = xp.mm(pixels, tables.columns).reshape(batch, h, p)
    amplitudes = xp.bmm(tables.rows.T, columns_done)
    psi, b, c = amplitudes[:, :m, :m], amplitudes[:, :m, m:], amplitudes[:, m:, :m]
    survivors = xp.join([c, b.mT], 1)
    if layout.branches is not None:
        survivors = xp.take(survivors, layout.branches.firsts, 1)
    overlaps = survivors * tables.branches.conj()
    neither_clicked = psi * psi.mT.conj()
    if tables.v != 1:
        neither_clicked = neither_clicked * tables.v
    exchange = (xp.bmm((overlaps * tables.branch_weights).mT, overlaps.conj()) + neither_clicked).real
    found = Features(abs2(amplitudes).reshape(batch, p * p), exchange.reshape(batch, m * m))
    return found, ImageSteps(pixels, columns_done, amplitudes, survivors, overlaps)


def sum_orders(xp: Library, pairs: Pairs, ordered: Array) -> Array:
    """Sum (n, M²) values of ordered pairs over the orders of each outcome, which gives (n, O)."""
    return (xp.take(ordered, pairs.forwards, 1) + xp.take(ordered, pairs.backwards, 1)) * pairs.half_orders


def both_clicked(tables: Tables, given: Features) -> Array:
    """The (n, F, F) part of the chances that is |e|², as a view."""
    p, m = tables.row_exits.shape
    return given.chances.reshape(len(given.chances), p, p)[:, m:, m:]


def direct_and_exchange(xp: Library, layout: Layout, tables: Tables, given: Features) -> tuple[Array, Array]:
    """The (n, O) sum of those two terms, and the (n, P, M) chances once the column photon has left."""
    n, (p, m) = len(given.chances), tables.row_exits.shape
    halfway = xp.mm(given.chances.reshape(n * p, p), tables.column_exits).reshape(n, p, m)
    direct = xp.bmm(tables.row_exits.T, halfway).reshape(n, m * m)
    return sum_orders(xp, layout.pairs, direct + given.exchange), halfway


def outcomes(xp: Library, layout: Layout, tables: Tables, given: Features) -> tuple[Array, Array]:
    """The (n, O) probabilities, and the intermediate result of `direct_and_exchange`."""
    found, halfway = direct_and_exchange(xp, layout, tables, given)
    return found + double_click.by_outcome(xp, tables.alpha, tables.beta, both_clicked(tables, given)), halfway


def pull_back(xp: Library, layout: Layout, tables: Tables, weights: Array) -> tuple[Features, Array]:
    """Turn (n, O) weights on outcomes into weights on the features, and (n, P, M) ones on the row photon's places.

    A readout that is pulled back this way pays for the direct term and the double click per class, not per image.
    """
    n, (p, m) = len(weights), tables.row_exits.shape
    on_pairs = xp.take(weights, layout.pairs.outcome_of, 1)
    halfway = xp.bmm(tables.row_exits, on_pairs.reshape(n, m, m))
    on = Features(xp.mm(halfway.reshape(n * p, m), tables.column_exits.T).reshape(n, p * p), on_pairs)
    on_both_clicked = both_clicked(tables, on)
    on_both_clicked += double_click.by_click(xp, tables.alpha, tables.beta, weights)
    return on, halfway


class Steps(NamedTuple):
    images: ImageSteps
    features: Features
    pulled_back: Features | None
    halfway: Array
    """The intermediate result of `outcomes`, or of `pull_back`."""


def evaluate(xp: Library, layout: Layout, tables: Tables, images: Array, weights: Array | None) -> tuple[Array, Steps]:
    """The (B, O) probabilities, or with (n, O) `weights` their (B, n) weighted sums.

    With (n, tiles · O) weights, every `tiles` images are the tiles of one, and share a sum.
    """
    found, image_steps = features(xp, layout, tables, images)
    if weights is None:
        result, halfway = outcomes(xp, layout, tables, found)
        return result, Steps(image_steps, found, None, halfway)
    tiles = weights.shape[1] // len(layout.pairs.lows)
    on, halfway = pull_back(xp, layout, tables, weights.reshape(len(weights) * tiles, -1))
    of_images, of_weights = found.side_by_side(tiles), on.side_by_side(tiles)
    result = xp.mm(of_images.chances, of_weights.chances.T) + xp.mm(of_images.exchange, of_weights.exchange.T)
    return result, Steps(image_steps, found, on, halfway)
