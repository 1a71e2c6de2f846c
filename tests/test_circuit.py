"""`to_perceval` and `to_sympy`, checked by Perceval and sympy alone."""

import numpy as np
import perceval as pcvl
import pytest
import reference
from networks import images, seeded
from perceval.serialization import deserialize, serialize

from qcnn_photonic import QConv, QDense, QPool


def by_perceval(experiment, model):
    results = pcvl.ExecutionFactory(pcvl.SimulatedComputer("SLOS"), experiment).probs()["results"]
    modes = [experiment.out_port_names.index(f"dense_{i}") for i in range(model.program.dense.modes)]
    found = dict.fromkeys(model.layers.QDense.output_keys, 0.0)
    for state, probability in results.items():
        found[tuple(state[mode] for mode in modes)] += probability
    return list(found.values())


@pytest.mark.parametrize(
    ("shape", "stages", "convention"),
    [
        ((4, 4), None, "ry"),
        ((4, 4), None, "rx"),
        ((8, 8), None, "ry"),
        ((4, 4), [QConv(3, 1), QPool(2), QConv(2, 1), QPool(2), QDense(1)], "ry"),
        ((6, 3), [QConv(3, 3, shared=False), QPool(3), QConv(2, 2), QPool(2), QDense(2, "rectangle")], "rx"),
        ((2, 3), [QDense()], "ry"),
    ],
)
def test_perceval_agrees_after_a_round_trip(shape, stages, convention):
    model = seeded(shape, 2, stages, convention)
    x = images(model, 1)
    experiment = deserialize(serialize(model.to_perceval(x[0, 0])))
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
    angles = model.angles()
    found = {
        name: np.array(matrix.xreplace({s: angles[s.name] for s in matrix.free_symbols}), dtype=complex)
        for name, matrix in model.to_sympy().items()
    }
    column_conv = reference.conv_kraus(4, QConv(3, 1), [angles["QConv_1_px_second_register"]], convention)[0]
    assert np.allclose(found["QConv_1"][4:, 4:], column_conv)
    assert np.allclose(found["QPool_1"], np.eye(8)[1::2])
    assert np.allclose(
        found["QDense"], reference.mesh(4, [0, 1, 2, 0, 1, 0], model.layers.QDense.px.tolist(), convention)
    )
