"""A plain density-matrix model of the network, written from its definition. It shares no code with the package."""

from itertools import combinations_with_replacement

import numpy as np

from qcnn_photonic import QConv, QPool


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


def density(model, image, depth):
    """rho[row, column, row', column'] after `depth` stages."""
    x = np.asarray(image, dtype=float) / np.linalg.norm(image)
    rho = np.einsum("ij,kl->ijkl", x, x).astype(complex)
    for stage, layer in zip(model.resolved_stages[:depth], model.layers, strict=False):
        for register in range(2):
            if isinstance(stage, QConv):
                angles = layer.px.detach().numpy().reshape(2, -1)[register]
                kraus = conv_kraus(len(rho), stage, angles, model.convention)
            else:
                assert isinstance(stage, QPool)
                kraus = pool_kraus(len(rho), stage.kernel_size)
            # The registers swap places each time, so that the first axis is always the one acted on.
            rho = sum(np.einsum("ai,ijkl,bk->jalb", k, rho, k.conj(), optimize=True) for k in kraus)
    return rho


def probabilities(model, image, indistinguishability=1.0):
    stage = model.resolved_stages[-1]
    rho = density(model, image, len(model.resolved_stages) - 1)
    rows, columns = rho.shape[:2]
    modes = rows + columns + stage.empty_modes
    if stage.mesh == "pyramid":
        tops = list(range(modes - 1)) + list(range(modes - 2))[::-1]
        lows = [low for top in tops for low in range(top, -1, -2)]
    elif stage.mesh == "rectangle":
        lows = [low for column in range(modes) for low in range(modes - 1) if (low + column) % 2 == 0]
    else:
        lows = stage.mesh
    u = mesh(modes, lows, model.layers.QDense.px.detach().numpy(), model.convention)[:, stage.empty_modes // 2 :]
    rho = rho.reshape(rows * columns, -1)
    result = []
    for m, n in combinations_with_replacement(range(modes), 2):
        direct = np.outer(u[m, :rows], u[n, rows : rows + columns]).ravel()
        swapped = np.outer(u[n, :rows], u[m, rows : rows + columns]).ravel()
        bosons = (direct + swapped) @ rho @ (direct + swapped).conj()
        classical = direct @ rho @ direct.conj() + swapped @ rho @ swapped.conj()
        mixed = indistinguishability * bosons + (1 - indistinguishability) * classical
        result.append(mixed.real / (2 if m == n else 1))
    return np.array(result)
