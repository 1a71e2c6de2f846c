"""The default network in Piquasso 8.1 under `jax.jit`. `beside_piquasso.py` runs this in Piquasso's own environment.

Piquasso has no pool, so the conv and the pool's branches are plain JAX, and it propagates each branch through the
dense mesh. "program" executes a `pq.Program` for each branch. "matrix" takes Piquasso's two-photon matrix once and
applies it by hand. Usage: piquasso_network.py JOB.npz (program|matrix) (pass|run). It prints one JSON object.
"""

import json
import statistics
import sys
import time
from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
import numpy as np
import piquasso as pq
from piquasso._simulators.fock.simulation_steps import calculate_interferometer_helper_indices

job, (way, task) = dict(np.load(sys.argv[1])), sys.argv[2:]
side = job["x"].shape[-1]
half = side // 2
connector, config = pq.JaxConnector(), pq.Config(cutoff=3, dtype=np.float32, validate=False)
pairs = list(combinations_with_replacement(range(side), 2))
entering = np.array([pairs.index((row, half + column)) for row in range(half) for column in range(half)])

# The pool's Kraus operators: no click keeps the odd modes, and a click in a window refills that window.
kraus = np.zeros((half + 1, half, side), np.float32)
kraus[0] = np.eye(side)[1::2]
kraus[np.arange(half) + 1, np.arange(half), 2 * np.arange(half)] = 1


def mesh(lows: np.ndarray, angles: jax.Array) -> jax.Array:
    """The matrix of real beam splitters on the modes (low, low + 1), multiplied a column of gates at a time."""
    free, columns = np.zeros(side, int), []
    for low in lows:
        columns.append(free[low : low + 2].max())
        free[low : low + 2] = columns[-1] + 1
    cos, sin = jnp.cos(angles / 2), jnp.sin(angles / 2)
    places = np.tile(columns, 4), np.r_[lows, lows, lows + 1, lows + 1], np.r_[lows, lows + 1, lows, lows + 1]
    idle = jnp.tile(jnp.eye(side, dtype=angles.dtype), (free.max(), 1, 1))
    stack = idle.at[places].set(jnp.concatenate([cos, -sin, sin, cos]))
    return jax.lax.scan(lambda total, column: (column @ total, None), stack[0], stack[1:])[0]


def executed(unitary: jax.Array, branch: jax.Array) -> jax.Array:
    state = pq.PureFockState(d=side, connector=connector, config=config)
    state.state_vector = state.state_vector.at[1 + side + entering].set(branch)
    program = pq.Program([pq.Interferometer(unitary)])
    simulator = pq.PureFockSimulator(d=side, config=config, connector=connector)
    return simulator.execute(program, initial_state=state).state.state_vector[1 + side :]


def logits(parameters: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    rows, columns = (kraus @ mesh(np.arange(0, side, 2), jnp.tile(angle, half)) for angle in parameters["conv"])
    x = x / jnp.linalg.norm(x, axis=(1, 2), keepdims=True)
    branches = jnp.einsum("rih,bhw,cjw->brcij", rows, x, columns).reshape(-1, half * half)
    unitary = mesh(job["lows"], parameters["dense"])
    if way == "program":
        amplitudes = jax.vmap(executed, (None, 0))(unitary, branches)
    else:
        indices = calculate_interferometer_helper_indices(d=side, cutoff=3)
        amplitudes = branches @ connector.calculate_interferometer_on_fock_space(unitary, indices)[2][:, entering].T
    probabilities = (amplitudes * amplitudes.conj()).real.reshape(len(x), -1, len(pairs)).sum(1)
    return len(pairs) * probabilities @ parameters["weight"].T + parameters["bias"]


def loss(parameters: dict[str, jax.Array], x: jax.Array, y: jax.Array) -> jax.Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits(parameters, x)), y[:, None], 1).mean()


def one_pass(parameters: dict[str, jax.Array]) -> dict[str, object]:
    """Time forward and backward at batch 32, once compiled. The gradient shows that it is the same network."""
    gradient, x, y = jax.jit(jax.grad(loss)), jnp.asarray(job["x"][:32]), jnp.asarray(job["y"][:32])
    times = []
    while sum(times[1:]) < 1:
        start = time.perf_counter()
        found = jax.block_until_ready(gradient(parameters, x, y))
        times.append(time.perf_counter() - start)
    return {"seconds": statistics.median(times[1:]), "gradient": found["dense"].tolist()}


def whole_run(parameters: dict[str, jax.Array]) -> dict[str, object]:
    """Time Adam on the job's batches as one compiled loop, with its compiling."""

    def step(state: tuple, batch: tuple) -> tuple:
        (own, mean, square), (rows, rate) = state, batch
        gradient = jax.grad(loss)(own, x[rows], y[rows])
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, square, gradient)
        return (jax.tree.map(lambda p, m, s: p - rate * m / (jnp.sqrt(s) + 1e-8), own, mean, square), mean, square), 0

    start = time.perf_counter()
    x, y, zeros = jnp.asarray(job["x"]), jnp.asarray(job["y"]), jax.tree.map(np.zeros_like, parameters)
    (trained, _, _), _ = jax.block_until_ready(
        jax.lax.scan(step, (parameters, zeros, zeros), (job["batches"], job["rates"]))
    )
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "accuracy": float((jax.jit(logits)(trained, x).argmax(1) == y).mean())}


calculate_interferometer_helper_indices(d=side, cutoff=3)  # numba compiles this once, which is not counted.
first = {name: jnp.asarray(job[name]) for name in ("conv", "dense", "weight", "bias")}
print(json.dumps((one_pass if task == "pass" else whole_run)(first)))
