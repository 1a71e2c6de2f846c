"""`to_perceval` and `to_sympy`, checked by Perceval and sympy alone."""

import numpy as np
import perceval as pcvl
import pytest
import reference
from networks import images, seeded
from perceval.serialization import deserialize, serialize

from qcnn_photonic import QConv, QDense, QLoad, QMerge, QPool
from qcnn_photonic.lowerings.views import network_experiment, network_svg, stage_circuit


def by_perceval(experiment, model):
    results = pcvl.ExecutionFactory(pcvl.SimulatedComputer("SLOS"), experiment).probs()["results"]
    modes = [experiment.out_port_names.index(f"dense_{i}") for i in range(model.program.dense.modes)]
    found = dict.fromkeys(model.layers.QDense.output_keys, 0.0)
    for state, probability in results.items():
        key = tuple(state[mode] for mode in modes)
        assert key in found or model.program.conditional
        if key in found:
            found[key] += probability
    return np.array(list(found.values())) / (sum(found.values()) if model.program.conditional else 1)


@pytest.mark.parametrize(
    ("shape", "stages", "convention"),
    [
        ((4, 4), None, "ry"),
        ((4, 4), None, "rx"),
        ((8, 8), None, "ry"),
        ((4, 4), [QConv(3, 1), QPool(2), QConv(2, 1), QPool(2), QDense(1)], "ry"),
        ((6, 3), [QConv(3, 3, shared=False), QPool(3), QConv(2, 2), QPool(2), QDense(2, "rectangle")], "rx"),
        ((2, 3), [QDense()], "ry"),
        ((4, 4), [QLoad(2), QConv(2, 2), QPool(2), QDense()], "ry"),
        ((6, 6), [QLoad(3), QConv(3, 1), QMerge(3), QPool(2), QDense(bunching=False)], "ry"),
    ],
)
def test_perceval_agrees_after_a_round_trip(shape, stages, convention):
    model = seeded(shape, 2, stages, convention)
    x = images(model, 1)
    experiment = deserialize(serialize(network_experiment(model.final_state(x), 0, model.angles(), bound=True)))
    assert by_perceval(experiment, model) == pytest.approx(model.probabilities(x)[0].tolist(), abs=1e-5)


def test_a_mesh_that_is_added_as_one_sub_circuit_after_feed_forward():
    model = seeded((4, 4), 2, [QConv(2, 1), QPool(2), QDense(mesh=[0, 1, 2] * 200)])
    x = images(model, 1)
    experiment = deserialize(serialize(model.to_perceval(x[0, 0])))
    assert len(experiment.components) < 50
    assert by_perceval(experiment, model) == pytest.approx(model.probabilities(x)[0].tolist(), abs=1e-5)


def test_parameters_are_named_shared_and_can_be_left_open():
    model = seeded((4, 4), 2)
    x = images(model, 1)
    experiment = model.to_perceval(x[0, 0].numpy(), values=False)
    [state] = experiment.input_state.keys()  # Perceval holds a StateVector as a mixture of one.
    assert isinstance(state, pcvl.StateVector)
    assert len(state) == 16
    assert sum(isinstance(part, pcvl.FFCircuitProvider) for _, part in experiment.components) == 2
    experiment = deserialize(serialize(experiment))
    parameters = experiment.get_circuit_parameters()
    assert len(parameters) == 8
    for name, value in model.angles().items():
        assert not parameters[name].defined
        parameters[name].set_value(value)
    assert by_perceval(experiment, model) == pytest.approx(model.probabilities(x)[0].tolist(), abs=1e-5)


@pytest.mark.parametrize("convention", ["ry", "rx"])
def test_sympy_matrices(convention):
    model = seeded((4, 4), 2, [QConv(3, 1), QPool(2), QDense()], convention)
    angles, found = model.angles(), numeric(model)
    column_conv = reference.conv_kraus(4, QConv(3, 1), [angles["QConv_1_px_second_register"]], convention)[0]
    assert np.allclose(found["QConv_1"][4:, 4:], column_conv)
    assert np.allclose(found["QPool_1"], np.eye(8)[1::2])
    assert np.allclose(
        found["QDense"], reference.mesh(4, [0, 1, 2, 0, 1, 0], model.layers.QDense.px.tolist(), convention)
    )


def numeric(model):
    angles = model.angles()
    return {
        name: np.array(matrix.xreplace({s: angles[s.name] for s in matrix.free_symbols}), dtype=complex)
        for name, matrix in model.to_sympy().items()
    }


def test_sympy_matrices_of_a_load_and_a_merge():
    found = numeric(seeded((3, 3), 2, [QLoad(1), QMerge(3), QDense(mesh=[1])]))
    assert np.allclose(found["QLoad"], np.eye(6))
    assert np.allclose(found["QMerge_1"], np.kron(np.eye(2), [[1j, 1, 0], [0, 0, 1]]) / 2**0.5)


def test_each_stage_as_a_perceval_circuit():
    model = seeded((4, 4), 2, [QLoad(1), QConv(3, 1), QMerge(2), QPool(2), QDense(2)], "rx")
    load, conv, merge, pool, dense = (stage_circuit(model.engine, depth, model.angles()) for depth in range(5))
    matrices = numeric(model)
    assert len(load.get_parameters()) == 2 * (3 + 3)
    assert np.allclose(conv.compute_unitary(), matrices["QConv_1"])
    assert np.allclose(merge.compute_unitary()[1::2], matrices["QMerge_1"])
    assert (pool.circuit_size, pool.has_feedforward) == (4 + 2, True)
    assert np.allclose(dense.compute_unitary(), matrices["QDense"])


@pytest.mark.pictures
def test_a_network_too_large_for_a_notebook_has_no_picture():
    assert "θ₈" in network_svg(seeded((4, 4), 2).engine, {})
    assert network_svg(seeded((66, 66), 2).engine, {}) is None
