"""Sets a rectangular mesh of Mach-Zehnder interferometers to a unitary (Clements et al., Optica 3, 1460).

A mesh on M modes has the columns 0 to M - 1, in the order that light meets them. Column c has an interferometer on
the modes (m, m + 1) for each m of the same parity as c. With B = [[1, i], [i, 1]] / √2 its matrix, output by input, is

    B diag(exp(iθ), 1) B diag(exp(iφ), 1) = i exp(iθ/2) [[s exp(iφ), c], [c exp(iφ), -s]],  s, c = sin θ/2, cos θ/2.

Phases at the mesh's outputs change no count, and are left out.
"""

from collections.abc import Sequence

import numpy as np

_BLOCK = 2**18
"""The most entries of unitaries that are decomposed at once, which keeps them in the processor's cache."""


def interferometers(modes: int) -> list[tuple[int, int]]:
    """List each interferometer's column and upper mode. Every table of phases follows this order."""
    return [(column, mode) for column in range(modes) for mode in range(column % 2, modes - 1, 2)]


def phases_for(
    outputs: np.ndarray, modes: int, inputs: Sequence[int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return θ and φ, each (settings, interferometers), that send two photons to the given amplitudes.

    Args:
        outputs: (settings, 2, at most `modes`), each photon's amplitudes on the first outputs of the mesh.
        modes: The width of the mesh.
        inputs: The modes that the photons enter.
        rng: Draws the rest of each unitary.
    """
    blocks = np.array_split(outputs, min(len(outputs), 1 + len(outputs) * modes**2 // _BLOCK))
    theta, phi = zip(*(decompose(_completed(block, modes, inputs, rng)) for block in blocks), strict=True)
    return np.concatenate(theta), np.concatenate(phi)


def _completed(outputs: np.ndarray, modes: int, inputs: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Draw random unitaries whose columns `inputs` are `outputs`, each up to a phase.

    A chip's phase errors are the same in every setting. Behind random unitaries their effects are independent from
    one setting to the next, as the error bars assume.
    """
    drawn = rng.standard_normal((len(outputs), modes, modes, 2)).view(complex)[..., 0]
    drawn[:, :, :2] = np.pad(outputs, ((0, 0), (0, 0), (0, modes - outputs.shape[2]))).mT
    unitaries = np.linalg.qr(drawn).Q * np.exp(2j * np.pi * rng.random((len(outputs), 1, modes)))
    order = [*inputs, *(mode for mode in range(modes) if mode not in inputs)]
    return unitaries[:, :, np.argsort(order)]


def decompose(unitaries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return θ and φ in [0, 2π), each (settings, interferometers), for (settings, output, input) unitaries."""
    places = interferometers(unitaries.shape[1])
    rotations = _rotations(unitaries)
    theta, phi = np.empty((2, len(places), len(unitaries)))
    # An interferometer makes any rotation up to a phase on each output. Those are carried on into the next column.
    carried = np.ones((unitaries.shape[1], len(unitaries)), complex)
    for index, (column, mode) in enumerate(places):
        (a, b), (c, d) = rotations[column, mode] * carried[mode : mode + 2]
        half, turn = np.arctan2(abs(a), abs(b)), np.angle(a * b.conj() - c * d.conj())
        sine, cosine, back = np.sin(half), np.cos(half), np.exp(-1j * turn)
        carried[mode] = (a * sine * back + b * cosine) * -1j * np.exp(-1j * half)
        carried[mode + 1] = (c * cosine * back - d * sine) * -1j * np.exp(-1j * half)
        theta[index], phi[index] = 2 * half, turn
    # The second remainder is for a tiny negative angle, whose first remainder rounds to 2π.
    return theta.T, phi.T % (2 * np.pi) % (2 * np.pi)


def _rotations(unitaries: np.ndarray) -> dict[tuple[int, int], np.ndarray]:
    """Factor unitaries, up to output phases, into a (2, 2, settings) rotation for each place of the mesh.

    The entries below the diagonal are made zero one diagonal at a time, from the corner inwards. The diagonals take
    turns: one is cleared by rotations of the inputs, and the next by rotations of the outputs.
    """
    rest, modes = unitaries.transpose(1, 2, 0).astype(complex, order="C"), unitaries.shape[1]
    first, last = {}, {}
    for diagonal in range(modes - 1):
        for step in range(diagonal + 1):
            if diagonal % 2 == 0:
                row, mode = modes - 1 - step, diagonal - step
                x, y = _unit(rest[row, mode], rest[row, mode + 1])
                left, right = rest[:, mode], rest[:, mode + 1]
                rest[:, mode], rest[:, mode + 1] = left * y - right * x, left * x.conj() + right * y.conj()
                first[step, mode] = np.array([[y.conj(), -x.conj()], [x, y]])
            else:
                mode = modes - 2 - diagonal + step
                x, y = _unit(rest[mode, step], rest[mode + 1, step])
                upper, lower = rest[mode], rest[mode + 1]
                rest[mode], rest[mode + 1] = upper * x.conj() + lower * y.conj(), lower * x - upper * y
                last[modes - 1 - step, mode] = np.array([[x, -y.conj()], [y, x.conj()]])
    # A phase on each mode is left between the two halves. It moves to the outputs through the second half.
    phases = rest.diagonal().T
    return first | {
        (column, mode): phases[mode : mode + 2, None].conj() * rotation * phases[mode : mode + 2]
        for (column, mode), rotation in last.items()
    }


def _unit(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale each pair (x, y) to unit length. Any rotation clears a pair of zeros, so that becomes (1, 0)."""
    length = np.hypot(abs(x), abs(y))
    empty = length < 1e-100
    length[empty] = 1
    return np.where(empty, 1, x / length), y / length
