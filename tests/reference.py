"""A plain density-matrix model of the network, written from its definition. It shares no code with the package."""

from functools import reduce
from itertools import combinations, combinations_with_replacement, permutations, product
from math import prod

import numpy as np

from qcnn_photonic import QConv, QLoad, QMerge, QPool


def mesh(modes, lows, angles, convention):
    total = np.eye(modes, dtype=complex)
    for low, angle in zip(lows, angles, strict=True):
        c, s = np.cos(angle / 2), np.sin(angle / 2)
        gate = np.array([[c, -s], [s, c]] if convention == "ry" else [[c, 1j * s], [1j * s, c]])
        total[low : low + 2] = gate @ total[low : low + 2]
    return total


def conv_kraus(size, stage, angles, convention):
    k = stage.kernel_size
    window = list(range(k - 1)) + list(range(k - 2))[::-1]
    starts = range(0, size - k + 1, stage.stride)
    lows = [start + offset for start in starts for offset in window]
    return [mesh(size, lows, np.resize(angles, len(lows)), convention)]


def pool_kraus(size, k):
    operators = [np.delete(np.eye(size), range(0, size, k), axis=0)]
    for window in range(size // k):
        operators.append(np.zeros_like(operators[0]))
        operators[-1][window * (k - 1), window * k] = 1
    return operators


def merge_kraus(size, k):
    passes, *clicks = pool_kraus(size, k)
    return [(passes + 1j * sum(clicks)) / np.sqrt(2)]


def loaded(model, image):
    """The density matrix that enters, with an axis for each register and then the same again."""
    x = np.asarray(image, dtype=float) / np.linalg.norm(image)
    x = np.moveaxis(x, 0, -1) if model.channels > 1 else x
    if not isinstance(first := model.resolved_stages[0], QLoad):
        return np.multiply.outer(x, x)
    u, s, v = np.linalg.svd(x)
    terms = [s[i] * np.outer(u[:, i], v[i]) for i in range(min(first.rank, len(s)))]
    return sum(np.multiply.outer(term, term) for term in terms) / np.sum(np.square(terms))


def act(operator, rho, axis):
    return np.moveaxis(np.tensordot(operator, rho, (1, axis)), 0, axis)


def density(model, image, depth, record=None):
    """rho[row, column, ..., row', column', ...] after `depth` stages. A colour image is (channels, ...).

    With a `record`, it is only the branch in which the last pool gave that result for each register.
    """
    pools = [
        layer for stage, layer in zip(model.resolved_stages, model.layers, strict=False) if isinstance(stage, QPool)
    ]
    rho = loaded(model, image).astype(complex)
    photons = rho.ndim // 2
    for stage, layer in zip(model.resolved_stages[:depth], model.layers, strict=False):
        spatial = [register for register in range(len(model.input_shape)) if rho.shape[register] > 1]
        for i, register in enumerate(spatial):
            size = rho.shape[register]
            if isinstance(stage, QConv):
                angles = layer.px.detach().numpy().reshape(len(spatial), -1)[i]
                kraus = conv_kraus(size, stage, angles, model.convention)
            elif isinstance(stage, QPool | QMerge):
                kraus = (pool_kraus if isinstance(stage, QPool) else merge_kraus)(size, stage.kernel_size)
                if isinstance(stage, QPool) and not stage.inject:
                    kraus = kraus[:1]
                elif record is not None and layer is pools[-1]:
                    kraus = [kraus[record[register]]]
            else:
                kraus = [np.eye(size)]
            rho = sum(act(k.conj(), act(k, rho, register), photons + register) for k in kraus)
    return rho


def records(model, image):
    """What the last pool can report: for each register, 0 for no click or the number of the window, from 1."""
    depth, pool = [(i, stage) for i, stage in enumerate(model.resolved_stages) if isinstance(stage, QPool)][-1]
    return list(product(*(range(size // pool.kernel_size + 1) for size in density(model, image, depth).shape[:2])))


def probabilities(model, image, indistinguishability=1.0):
    *front, stage = model.resolved_stages
    branches = records(model, image) if stage.per_click else [None]
    angles = model.layers.QDense.px.detach().numpy().reshape(len(branches), -1)
    result = sum(
        detected(stage, density(model, image, len(front), record), own, model.convention, indistinguishability)
        for record, own in zip(branches, angles, strict=True)
    )
    lossless = stage.bunching and all(getattr(each, "inject", not isinstance(each, QMerge)) for each in front)
    return result / (1 if lossless else sum(result))


def kron_by_row(a, b):
    return (a[:, :, None] * b[:, None]).reshape(len(a), -1)


def detected(stage, rho, angles, convention, indistinguishability):
    """The chance of each outcome, when `rho` enters the dense stage."""
    sizes = rho.shape[: rho.ndim // 2]
    modes = sum(sizes) + stage.empty_modes
    if stage.mesh == "pyramid":
        tops = list(range(modes - 1)) + list(range(modes - 2))[::-1]
        lows = [low for top in tops for low in range(top, -1, -2)]
    elif stage.mesh == "rectangle":
        lows = [low for column in range(modes) for low in range(modes - 1) if (low + column) % 2 == 0]
    else:
        lows = stage.mesh
    u = mesh(modes, lows, angles, convention)[:, stage.empty_modes // 2 :]
    blocks = np.split(u, np.cumsum(sizes), axis=1)[:-1]
    rho = rho.reshape(prod(sizes), -1)

    # Each photon is in one common internal state with chance √V, and otherwise in a state of its own. So two
    # assignments of the photons to the detections overlap by √V for each photon that they assign differently.
    ways = np.array(list(permutations(range(len(sizes)))))
    overlaps = indistinguishability ** ((ways[:, None] != ways).sum(2) / 2)
    result = []
    for outcome in (combinations_with_replacement if stage.bunching else combinations)(range(modes), len(sizes)):
        arrivals = np.take(outcome, ways)
        paths = reduce(kron_by_row, [block[own] for block, own in zip(blocks, arrivals.T, strict=True)])
        repeats = (arrivals == outcome).all(1).sum()
        result.append((paths @ rho @ paths.conj().T * overlaps).sum().real / repeats)
    return np.array(result)
