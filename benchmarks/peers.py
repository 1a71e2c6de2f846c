"""Our speed beside JAX's and MerLin's, each if it is installed: python benchmarks/peers.py [jax] [merlin]

pip install jax optax merlinquantum==0.4.2
"""

import importlib.util
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import perceval as pcvl
import torch
from timing import fit_timer, medians, step_timer

from qcnn_photonic import QCNNClassifier, QCNNLayer, QDense, QPhase
from qcnn_photonic.backends import VirtualChip
from qcnn_photonic.presets import preset

MODES, BATCH = 12, 128


def row(case: str, ours: float, theirs: float) -> None:
    ratio = f"{ours / theirs:.2f}" if ours > theirs / 10 else f"1/{theirs / ours:,.0f}"
    print(f"| {case} | {ours * 1e3:,.2f} | {theirs * 1e3:,.2f} | {ratio} |", flush=True)


def jax_timer(layers: int = 24, steps: int = 200) -> Callable[[], float]:
    """Seconds for a jitted step of Adam on the phases of 12×12 images, through a mesh error and without shot noise."""
    import jax
    import jax.numpy as jnp
    import optax

    key, adam, (m, n), one = jax.random.key(0), optax.adam(0.01), np.triu_indices(MODES, 1), jnp.eye(MODES)
    values, labels = jax.random.uniform(key, (5000, layers, MODES)), jax.random.randint(key, (5000,), 0, 10)

    def advance(light: jax.Array, layer: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        turns, mesh = layer
        return (light * turns[:, None]) @ mesh, None

    def unit(column: jax.Array) -> jax.Array:
        return column / jnp.linalg.norm(column, axis=1, keepdims=True)

    def loss(weights: dict[str, jax.Array], rows: jax.Array, key: jax.Array) -> jax.Array:
        free = weights["meshes"][0] + 1j * weights["meshes"][1]
        skew = free - free.conj().mT
        meshes = jnp.linalg.solve(one + skew, one - skew)
        start = jnp.broadcast_to(meshes[0, jnp.array([4, 8])], (BATCH, 2, MODES))
        turns = jnp.exp(1j * values[rows] * weights["gains"]).swapaxes(0, 1)
        light, _ = jax.lax.scan(advance, start, (turns, meshes[1:]))
        a, b = (light + 0.02 * jax.random.normal(key, light.shape, jnp.complex64)).swapaxes(0, 1)
        a = unit(a)
        b = unit(b - a * (a.conj() * b).sum(1, keepdims=True))
        p, q, c = abs(a) ** 2, abs(b) ** 2, a * b.conj()
        rates = p[:, m] * q[:, n] + q[:, m] * p[:, n] + 1.8 * (c[:, m] * c[:, n].conj()).real
        logits = rates / rates.sum(1, keepdims=True) @ weights["readout"]
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels[rows]).mean()

    @jax.jit
    def step(weights: dict[str, jax.Array], moments: optax.OptState, key: jax.Array) -> tuple:
        rows = jax.random.randint(key, (BATCH,), 0, len(labels))
        updates, moments = adam.update(jax.grad(loss)(weights, rows, key), moments)
        return optax.apply_updates(weights, updates), moments

    first = {
        "meshes": 0.3 * jax.random.normal(key, (2, layers + 1, MODES, MODES)),
        "gains": jnp.ones((layers, MODES)),
        "readout": jnp.zeros((len(m), 10)),
    }

    def timed() -> float:
        state = jax.block_until_ready(step(first, adam.init(first), key))
        start = time.perf_counter()
        for _ in range(steps):
            state = step(*state, key)
        jax.block_until_ready(state)
        return (time.perf_counter() - start) / steps

    return timed


def jax_rows() -> None:
    theirs = jax_timer()
    for samples in (None, 1000):
        model = preset("ascella-phases", 10)
        model.backend = VirtualChip("ascella", samples=samples, seed=0)
        ours = fit_timer(model, BATCH)
        times = [statistics.median(own) for own in zip(*((ours(), theirs()) for _ in range(5)), strict=True)]
        row(f"A step of `ascella-phases` on ascella, {'with' if samples else 'without'} shot noise; JAX", *times)


def circuit_of(layers: int) -> pcvl.Circuit:
    """Layers of phases that take the input, between trainable rectangles of Mach-Zehnder interferometers."""

    def mesh(name: str) -> pcvl.Circuit:
        def cell(i: int) -> pcvl.Circuit:
            return pcvl.BS() // pcvl.PS(pcvl.P(f"{name}a{i}")) // pcvl.BS() // pcvl.PS(pcvl.P(f"{name}b{i}"))

        return pcvl.GenericInterferometer(MODES, cell)

    circuit = pcvl.Circuit(MODES) // mesh("w0")
    for layer in range(layers):
        for mode in range(MODES):
            circuit.add(mode, pcvl.PS(pcvl.P(f"x{layer * MODES + mode}")))
        circuit //= mesh(f"w{layer + 1}")
    return circuit


def pass_timer(layer: torch.nn.Module, x: torch.Tensor) -> Callable[[], float]:
    def timed() -> float:
        start = time.perf_counter()
        layer.zero_grad()
        layer(x).square().sum().backward()
        return time.perf_counter() - start

    return timed


def merlin_rows() -> None:
    import merlin

    for layers in (1, 12):
        x, circuit = torch.rand(BATCH, layers * MODES), circuit_of(layers)
        ours = QCNNLayer((1, x.shape[1]), [QPhase(circuit, photons=(4, 8)), QDense(mesh=[], bunching=False)])
        theirs = merlin.QuantumLayer(
            input_size=x.shape[1],
            circuit=circuit,
            input_state=[int(mode in (4, 8)) for mode in range(MODES)],
            trainable_parameters=["w"],
            input_parameters=["x"],
        )
        ours.layers.QPhase.px.data.copy_(theirs.w)
        torch.testing.assert_close(ours(x[:, None, None]) / ours.output_size, theirs(x), atol=1e-4, rtol=0)
        times = medians(pass_timer(ours, x[:, None, None]), pass_timer(theirs, x), seconds=4)
        row(f"Forward and backward of a circuit, layers of phases: {layers}; MerLin's `QuantumLayer`", *times)
    for side in (4, 8):
        models = QCNNClassifier((side, side), 10), merlin.models.QCNNClassifier((side, side), 10)
        times = medians(*(step_timer(model, side, 32) for model in models), seconds=3)
        row(f"Forward and backward at {side}×{side} and batch 32; MerLin's `QCNNClassifier`", *times)


if __name__ == "__main__":
    print("| Case; peer | Ours, ms | Peer, ms | Ratio |\n|---|---|---|---|")
    for name, rows in {"jax": jax_rows, "merlin": merlin_rows}.items():
        if name in (sys.argv[1:] or [name]) and importlib.util.find_spec(name):
            rows()
