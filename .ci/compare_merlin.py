"""Checks what docs/merlin.md says against the real MerLin. `make merlin-check` runs it."""

import copy

import numpy
import perceval
import torch
from merlin import ComputationSpace, MeasurementStrategy, QuantumLayer
from merlin.models import QCNNClassifier as Theirs
from torch.testing import assert_close

from qcnn_photonic import QCNNClassifier, QCNNError, QCNNLayer, QDense, QPhase

Conv, Pool, Dense = Theirs.QConv, Theirs.QPool, Theirs.QDense
NETWORKS = [(4, None), (6, [Conv(3, 1), Pool(3), Conv(2, 1), Pool(2), Dense()]), (3, [Conv(3, 2), Dense()])]


def compare_layers(theirs, ours):
    for name, layer in list(theirs.layers.named_children())[:-1]:
        own = getattr(ours.layers, name)
        perceval.pdisplay(own.circuit, output_format=perceval.Format.TEXT)
        if name.startswith("QPool"):
            assert tuple(own.measured_modes) == layer.measurement_strategy.measured_modes, name
            continue
        circuit = copy.deepcopy(layer.circuit)
        for parameter, angle in zip(circuit.get_parameters(), layer.px.tolist(), strict=True):
            parameter.set_value(angle)
        numpy.testing.assert_allclose(own.circuit.compute_unitary(), circuit.compute_unitary(), atol=1e-9)


def compare_unusable_images(theirs, ours, like):
    pooled = hasattr(theirs.layers, "QPool_1")
    for x in (like * 0, like * torch.nan):
        assert_close(theirs(x), (theirs.layers.Readout.bias * (not pooled)).expand(len(x), -1))
        try:
            ours(x)
        except QCNNError:
            continue
        raise AssertionError("A blank image, or one with NaN, was accepted.")


def compare_phases(space):
    def mesh(name):
        def cell(i):
            return perceval.BS() // perceval.PS(perceval.P(f"{name}{i}")) // perceval.BS(perceval.P(f"{name}_{i}"))

        return perceval.GenericInterferometer(6, cell)

    circuit = perceval.Circuit(6) // mesh("w_a")
    for mode in range(6):
        circuit.add(mode, perceval.PS(perceval.P(f"x{mode}")))
    circuit //= mesh("w_b")
    dense = QDense(mesh=[], bunching=space == ComputationSpace.FOCK)
    ours = QCNNLayer((1, 6), [QPhase(circuit, photons=(0, 2)), dense]).double()
    theirs = QuantumLayer(
        input_size=6,
        circuit=circuit,
        input_state=[1, 0, 1, 0, 0, 0],
        trainable_parameters=["w"],
        input_parameters=["x"],
        measurement_strategy=MeasurementStrategy.probs(space),
        dtype=torch.float64,
    )
    ours.layers.QPhase.px.data.copy_(theirs.w)
    assert [tuple(key) for key in theirs.output_keys] == ours.layers.QDense.output_keys
    x = torch.randn(5, 6, dtype=torch.float64)
    assert_close(ours.probabilities(x[:, None, None]), theirs(x), atol=1e-9, rtol=0)


torch.manual_seed(0)
compare_phases(ComputationSpace.FOCK)
compare_phases(ComputationSpace.UNBUNCHED)
for side, stages in NETWORKS:
    theirs = Theirs((side, side), 3, stages).to(torch.float64)
    ours = QCNNClassifier.from_merlin(theirs.export_config(), theirs.state_dict())
    x = torch.randn(2, 1, side, side, dtype=torch.float64)
    assert_close(ours(x), theirs(x), atol=1e-9, rtol=0)
    assert ours.summary() == theirs.summary()
    compare_layers(theirs, ours)
    compare_unusable_images(theirs, ours, x)
print("The logits, the layers' circuits and QPhase's probabilities are MerLin's.")
