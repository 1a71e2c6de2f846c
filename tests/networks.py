"""Seeded random models and images."""

import random
from dataclasses import replace

import perceval as pcvl
import torch
from scipy.stats import unitary_group
from torch.func import functional_call

from qcnn_photonic import QCNNClassifier, QConv, QDense, QLoad, QMerge, QPool


def random_model(seed, largest=12, pools=None, convention=None):
    """Overlapping windows, kernels 2 to 5, none to three pools, either convention, square or not."""
    rng = random.Random(seed)
    pools = seed % 4 if pools is None else pools
    while True:
        side = rng.randint(2, largest)
        shape = sizes = (side, side if rng.random() < 0.6 else rng.randint(2, largest))
        stages = []
        for kind in [k for _ in range(pools) for k in ("conv", "conv?", "pool")] + ["conv?"]:
            if kind == "pool":
                k = rng.randint(2, 5)
                if sizes[0] % k or sizes[1] % k:
                    break
                stages.append(QPool(k))
                sizes = tuple(size - size // k for size in sizes)
            elif min(sizes) > 1 and rng.random() < (0.85 if kind == "conv" else 0.4):
                k = rng.randint(2, min(5, *sizes))
                stages.append(QConv(k, rng.randint(1, k), shared=rng.random() < 0.7))
        else:
            empty = rng.choice([0, 0, 1, 2])
            gates = [rng.randrange(sum(sizes) + empty - 1) for _ in range(8)]
            stages.append(QDense(empty, rng.choice(["pyramid", "pyramid", "rectangle", gates])))
            return seeded(shape, 3, stages, convention or ("ry", "rx")[seed // 4 % 2], seed=seed)


def random_few_setting_model(seed, largest=8, pools=None, convention=None):
    """A `random_model` with at least one of a QLoad, a QMerge in place of a QPool, and no bunching."""
    rng, plain = random.Random(-seed), random_model(seed, largest, pools, convention)
    *front, dense = plain.resolved_stages
    while True:
        stages = [QLoad(rng.randint(1, 3))] if rng.random() < 0.65 else []
        stages += [QMerge(s.kernel_size) if isinstance(s, QPool) and rng.random() < 0.6 else s for s in front]
        stages.append(replace(dense, bunching=rng.random() < 0.5))
        if stages != plain.resolved_stages:
            return seeded(plain.input_shape, 3, stages, plain.convention, seed=seed)


def random_click_model(seed, largest=8, convention=None):
    """A `random_model` with one or two pools and `per_click`. Some also load, merge, discard or take a signal."""
    rng, plain = random.Random(-seed), random_model(seed, largest, 1 + seed % 2, convention)
    *front, dense = plain.resolved_stages
    if seed % 2:
        first, last = (i for i, stage in enumerate(front) if isinstance(stage, QPool))
        changes = [
            (first, replace(front[first], inject=False)),
            *((i, QMerge(front[i].kernel_size)) for i in (first, last)),
        ]
        if rng.random() < 0.5:
            position, stage = rng.choice(changes)
            front[position] = stage
    stages = [QLoad(2)] * (rng.random() < 0.25) + front + [replace(dense, per_click=True, bunching=rng.random() < 0.7)]
    shape = (1, plain.input_shape[1]) if rng.random() < 0.15 and isinstance(dense.mesh, str) else plain.input_shape
    model = seeded(shape, 3, stages, plain.convention, seed=seed)
    torch.nn.init.uniform_(model.layers.QDense.px, 0, 6.28)
    return model


def random_circuit(modes, seed, length=8, inputs=0):
    """Every kind of component, with fixed angles, started ones and shared ones. `inputs` phases take data, twice."""
    rng, circuit = random.Random(seed), pcvl.Circuit(modes)
    parameters = [pcvl.P(f"p{i}") for i in range(max(2, length // 2))]
    data = [pcvl.P(f"x{i}") for i in range(inputs)] * 2

    def angle(chance):
        return rng.choice(parameters) if rng.random() < chance else rng.choice([0, rng.uniform(0, 6)])

    def component(kind, width):
        if kind == 0:
            return pcvl.PS(angle(0.8))
        if kind == 1:
            return pcvl.PERM(rng.sample(range(width), width))
        if kind == 2:
            return pcvl.Unitary(pcvl.Matrix(unitary_group.rvs(width, random_state=seed)))
        if kind == 3:
            return pcvl.Circuit(2) // pcvl.BS() // pcvl.Barrier(2) // (1, pcvl.PS(pcvl.P("fixed", 0.3)))
        return (pcvl.BS.H, pcvl.BS.Rx, pcvl.BS.Ry)[kind - 4](angle(0.8), *(angle(0.2) for _ in range(4)))

    parts = [component((seed + i) % 7, rng.randint(2, modes)) for i in range(length)] + [pcvl.PS(x) for x in data]
    for part in rng.sample(parts, len(parts)):
        circuit.add(rng.randint(0, modes - part.m), part, merge=False)
    return circuit


def seeded(*args, seed=0, **kwargs):
    torch.manual_seed(seed)
    return QCNNClassifier(*args, **kwargs).double()


def images(model, count=2, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(count, model.channels, *model.input_shape, generator=generator, dtype=torch.float64)


def gradients(model, x):
    """Of a fixed loss, for every trainable parameter."""
    loss = torch.nn.functional.cross_entropy(model(x), torch.arange(len(x)) % model.num_classes)
    trained = [p for p in model.parameters() if p.requires_grad and p.numel()]
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, trained)])


def as_function(model, x):
    names, values = zip(*model.named_parameters(), strict=True)
    inputs = [t.detach().clone().requires_grad_() for t in (x, *values)]
    return lambda x, *values: functional_call(model, dict(zip(names, values, strict=True)), x), inputs
