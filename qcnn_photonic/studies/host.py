"""The "host only" baseline: logistic regression on all that the host computes before the chip runs."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..backends import resolve
from ..data import Dataset
from ..lowerings import LOWERINGS, fitted_circuit
from ..lowerings.lowered import ROUNDING
from ..model import QCNNClassifier
from ..simulator import State
from ..training.devices import device_of, images_at_once
from .baselines import Answers, Task, linear

_MOST_NUMBERS = 5 * 10**7
"""Training images times their features. Past it, the regression takes a sample of the images."""

_MOST_AT_ONCE = 256


def host_only(model: QCNNClassifier, task: Task) -> Answers:
    """The answers of logistic regression on the `host_features` of a trained model."""
    first = task.train.subset([0])
    train = task.train.sample(max(_MOST_NUMBERS // host_features(model, first, first)[0].size, 100))
    parts = zip((train, task.test), host_features(model, train, task.test), strict=True)
    train, test = (replace(part, images=features[:, None]) for part, features in parts)
    return linear(task._replace(train=train, test=test))


def host_features(model: QCNNClassifier, train: Dataset, test: Dataset) -> list[np.ndarray]:
    """(images, features) for each part: the weights, and the amplitudes that are loaded, times the weights' roots.

    A state's overall phase means nothing to the photons, but a regression would be lost if it were left to chance.
    So each state is turned towards the main direction of the training images' states in its place.
    """
    images = torch.from_numpy(np.concatenate([train.batch(), test.batch()]))
    piece = min(images_at_once(model), _MOST_AT_ONCE)
    with torch.no_grad():
        found = [_loaded(model, model.final_state(x.to(device_of(model)))) for x in images.split(piece)]
    weights, *registers = (torch.cat(pieces).cpu() for pieces in zip(*found, strict=True))
    features = [weights]
    for states in registers:
        if model.program.rank is not None:  # Without a QLoad the state is the image, whose sign is the data's.
            known = states[: len(train)]
            main = torch.linalg.eigh(torch.einsum("nsi,nsj->sij", known, known.conj())).eigenvectors[..., -1]
            overlap = (states.conj() * main).sum(2, keepdim=True)
            states = states * torch.where(overlap == 0, 1, overlap.sgn())
        states = states * weights.sqrt()[..., None]
        features.append(torch.view_as_real(states) if states.is_complex() else states)
    return np.split(torch.cat([each.flatten(1).float() for each in features], 1).numpy(), [len(train)])


def _loaded(model: QCNNClassifier, state: State) -> list[Tensor]:
    """The (images, states) weights of what the host loads, and each register's (images, states, modes) amplitudes."""
    config, rows = resolve(model), len(state.images)
    lowering = LOWERINGS[config.lowering]
    if lowering.front_on_host:
        lowered = lowering.lower(state, fitted_circuit(model.program, config.hardware, config.lowering), ROUNDING)
        found = [lowered.coefficients]  # Where all images share the settings, only the weights tell them apart.
        if (owners := lowered.owners) is not None:
            places = owners, torch.arange(len(owners), device=owners.device) - torch.searchsorted(owners, owners)
            most = lowering.settings(model.program) // model.program.tiles
            found = [
                each.new_zeros(rows, most, *each.shape[1:]).index_put(places, each) for each in (*found, *lowered.loads)
            ]
    elif state.factors is not None:
        found = [state.factors.singular.square(), state.factors.rows, state.factors.columns]
    else:
        found = [state.images.new_ones(rows, 1), state.images.reshape(rows, 1, -1)]
    if state.shares is not None:
        found[0] = found[0] * state.shares.reshape(rows, 1).to(found[0])
    return [each.reshape(state.batch, -1, *each.shape[2:]) for each in found]
