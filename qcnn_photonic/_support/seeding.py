"""A new model's first weights, from a seed of its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_LOCK = threading.Lock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's one global generator while a model is built, and restore it afterwards.

    Only one thread is inside at a time, since a Dask worker has several.
    """
    with _LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
