import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.stats import unitary_group

from qcnn_photonic.chip.clements import decompose
from qcnn_photonic.chip.hardware import Hardware
from qcnn_photonic.errors import HardwareError

SPLITTER = np.array([[1, 1j], [1j, 1]]) / 2**0.5


def mesh(modes, theta, phi):
    unitary = np.eye(modes, dtype=complex)
    uppers = [mode for column in range(modes) for mode in range(modes - 1) if mode % 2 == column % 2]
    for mode, inner, outer in zip(uppers, np.exp(1j * theta), np.exp(1j * phi), strict=True):
        unitary[mode : mode + 2] = (SPLITTER * [inner, 1]) @ (SPLITTER * [outer, 1]) @ unitary[mode : mode + 2]
    return unitary


@pytest.mark.parametrize("modes", [2, 3, 4, 7, 12])
def test_the_mesh_is_the_unitary_up_to_output_phases_even_where_that_is_degenerate(modes):
    rng, identity = np.random.default_rng(modes), np.eye(modes)
    nearly = np.linalg.qr(identity[::-1] + 1e-9 * rng.standard_normal((modes, modes))).Q
    permutations = [identity[rng.permutation(modes)] * np.exp(1j * rng.random(modes)) for _ in range(5)]
    others = unitary_group.rvs(modes, random_state=rng), block_diag(SPLITTER, identity[2:, 2:]), nearly
    unitaries = np.array([identity, identity[::-1], np.fft.fft(identity, norm="ortho"), *permutations, *others])
    for unitary, theta, phi in zip(unitaries, *decompose(unitaries), strict=True):
        assert np.abs(unitary @ mesh(modes, theta, phi).conj().T) == pytest.approx(identity, abs=1e-13)
        assert 0 <= min(*theta, *phi) <= max(*theta, *phi) < 2 * np.pi


@pytest.mark.parametrize("inputs", [[1, 1], [0, 4], [-1, 2], [0], [], [0, 1, 2], [0, 1, 1], [0, "1"], [0.5, 1], 3])
def test_input_modes_are_two_of_the_chips(inputs):
    assert Hardware(name="lab", modes=4, input_modes=[3, 1]).input_modes == (3, 1)
    with pytest.raises(HardwareError, match="input_modes"):
        Hardware(name="lab", modes=4, input_modes=inputs)
