"""The first derivative of `closed_form` for real gates, written out.

At small sizes a step is bound by autograd's bookkeeping, and this skips it, which saves three fifths of a step of
`train digits`. Each function undoes its namesake, line by line from the end.

`d_x` is the loss's gradient with respect to `x`, and has its shape. Every term is quadratic in the amplitudes, so for
an amplitude it is half of the gradient: the shared factor 2 comes in at the very end.
"""

from collections.abc import Sequence

from . import closed_form, double_click
from .closed_form import Features, ImageSteps, Steps, Tables, TableSteps
from .layout import Front, Layout
from .libraries import Array, Library
from .single_photon import Paths


def evaluate(
    xp: Library, layout: Layout, tables: Tables, steps: Steps, weights: Array | None, d_result: Array
) -> tuple[Tables, Array, Array | None]:
    """The gradients of the tables, of `ImageSteps.columns_done` and of the weights.

    Those of the exits are only for the places that are detectors.
    """
    # Either way the loss is Σ on_outcomes · outcomes(given), whose rows are images or else classes.
    if steps.pulled_back is None:
        given, pushed, on_outcomes, d_weights = steps.features, steps.halfway, d_result, None
        on, pulled = closed_form.pull_back(xp, layout, tables, d_result)
        d_features = on
    else:
        assert weights is not None
        on, pulled, tiles = steps.pulled_back, steps.halfway, weights.shape[1] // len(layout.pairs.lows)
        on_outcomes = weights.reshape(len(weights) * tiles, -1)
        d_features = Features(*(xp.mm(d_result, each) for each in on.side_by_side(tiles))).stacked(tiles)
        given = Features(*(xp.mm(d_result.T, each) for each in steps.features.side_by_side(tiles))).stacked(tiles)
        d_weights, pushed = closed_form.direct_and_exchange(xp, layout, tables, given)

    n, p, m = pushed.shape
    d_row_exits = xp.bmm(pushed[:, m:], on.exchange.reshape(n, m, m)).sum(0)
    d_column_exits = xp.mm(given.chances.reshape(n * p, p)[:, m:].T, pulled.reshape(n * p, m))
    clicks = closed_form.both_clicked(tables, given)
    d_alpha, d_beta, more = double_click.gradients(
        xp, tables.alpha, tables.beta, clicks, on_outcomes, weights is not None
    )
    d_rows, d_columns, d_branches, d_branch_weights, d_columns_done = _features(
        xp, layout, tables, steps.images, d_features
    )
    d = Tables(d_rows, d_columns, d_row_exits, d_column_exits, d_alpha, d_beta, d_branches, d_branch_weights, tables.v)
    return d, d_columns_done, None if weights is None or more is None else (d_weights + more).reshape(weights.shape)


def _features(xp: Library, layout: Layout, tables: Tables, steps: ImageSteps, d: Features) -> tuple[Array, ...]:
    (batch, h, p), m = steps.columns_done.shape, tables.row_exits.shape[1]
    f = p - m
    d_amplitudes = d.chances.reshape(batch, p, p)
    d_amplitudes *= steps.amplitudes
    # These are views, so what is added to them below is added to `d_amplitudes`.
    d_psi, d_b, d_c = d_amplitudes[:, :m, :m], d_amplitudes[:, :m, m:], d_amplitudes[:, m:, :m]

    d_exchange = d.exchange.reshape(batch, m, m)  # It is symmetric, since both orders have one outcome.
    d_neither_clicked = d_exchange if tables.v == 1 else d_exchange * tables.v
    d_psi += d_neither_clicked * steps.amplitudes[:, :m, :m].mT
    d_weighted = xp.bmm(steps.overlaps, d_exchange)
    d_branches = (d_weighted * steps.survivors).sum(0)
    d_branch_weights = None if layout.branches is None else (d_branches * tables.branches).sum(1)
    d_branches *= tables.branch_weights
    d_survivors = d_weighted
    d_survivors *= tables.branches * tables.branch_weights
    if layout.branches is not None:
        d_survivors = xp.add_at(d_survivors, layout.branches.firsts, 1, 2 * f)
    d_c += d_survivors[:, :f]
    d_b += d_survivors[:, f:].mT

    d_rows = xp.bmm(steps.columns_done, d_amplitudes.mT).sum(0)
    d_columns_done = xp.bmm(tables.rows, d_amplitudes).reshape(batch * h, p)
    return d_rows, xp.mm(steps.pixels.T, d_columns_done), d_branches, d_branch_weights, d_columns_done


def tabulate(xp: Library, layout: Layout, matrices: Sequence[Array], steps: TableSteps, d: Tables) -> list[Array]:
    """The gradients of the matrices."""
    *convs, dense = matrices
    m, pairs, (f, o) = len(dense), layout.pairs, d.alpha.shape
    injected, reclick = steps.paths.injected[:, :, :m], steps.paths.injected[:, :, m:]
    d_exits = xp.join([d.row_exits, d.column_exits], 0).reshape(2, f, m)
    d_pure = xp.join([d.alpha * (pairs.orders * d.v), d.beta], 0).reshape(2, f, o)
    d_branches, d_reclick = d.branches, reclick  # With one pool nothing clicks twice, so these are zeros.
    if layout.branches is not None and steps.chain is not None:
        d_branches = xp.add_at(d.branches, layout.branches.lasts, 0, 2 * f)
        d_chain = xp.add_at(d.branch_weights * d.v, layout.branches.entries, 0, 2 * f * f).reshape(2, f, f)
        d_chain += xp.bmm(d_pure, steps.pure.mT) + xp.bmm(d_exits, (injected * injected).mT)
        back = steps.chain.mT
        d_exits, d_pure = xp.bmm(back, d_exits), xp.bmm(back, d_pure)
        # The chain is (1 - step)⁻¹, since no photon clicks twice in one pool.
        d_reclick = xp.bmm(xp.bmm(back, d_chain), back) * reclick
    d_products = xp.take(d_pure.reshape(2 * f, o) / pairs.orders, pairs.outcome_of, 1).reshape(2 * f, m, m)
    d_branches += xp.bmm(injected.reshape(2 * f, 1, m), d_products).reshape(2 * f, m)
    d_injected = d_branches.reshape(2, f, m) + d_exits * injected

    d_entering = xp.join([d.rows, d.columns], 0) * 2
    d_all_injected = xp.join([d_injected, d_reclick], 2).reshape(2 * f, m + f) * 2
    d_convs, d_end = _follow(xp, layout.front, convs, steps.paths, d_entering, d_all_injected)
    d_dense = dense * 0
    d_dense[layout.entrance] = d_end[:, :m]
    return [*d_convs, d_dense]


def _follow(
    xp: Library, front: Front, convs: Sequence[Array], paths: Paths, d_onward: Array, d_injected: Array
) -> tuple[list[Array], Array]:
    d_convs: list[Array] = []
    for step in front.steps:
        if step is None:
            conv = len(d_convs)
            d_convs.append(xp.mm(d_onward, paths.after_convs[conv].T))
            d_onward = xp.mm(convs[conv].T, d_onward)
        elif step.injects is None:
            d_onward = xp.mm(step.passes.T, d_onward)
        else:
            d_onward = xp.mm(step.passes.T, d_onward) + xp.mm(step.injects.T, d_injected)
    return d_convs, d_onward
