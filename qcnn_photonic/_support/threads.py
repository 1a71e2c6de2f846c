"""Limits torch and numpy to as many threads as help.

On small arrays a second thread gains nothing. It also spins while it waits for work, so that when another
process holds a core, each call takes many times as long.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from threadpoolctl import ThreadpoolController

BYTES_PER_THREAD = 2**25
"""The share of a pass's arrays that makes a thread worth waking."""


_blas = ThreadpoolController().select(user_api="blas")


class _Overlap:
    """Contexts nest, and overlap where Dask fits in threads. The first of them notes the user's setting for all."""

    lock = threading.Lock()
    contexts = 0
    threads = 0


@contextmanager
def useful_threads(work: int = 0) -> Iterator[None]:
    """Limit torch, and afterwards leave it as it was. numpy's BLAS sees only small arrays, so it gets one thread.

    Args:
        work: The bytes of arrays in one pass. torch never gets more threads than it had outside all such
            contexts, so large work inside a context for small work still gets its threads.
    """
    with _Overlap.lock:
        before, first = torch.get_num_threads(), not _Overlap.contexts
        if first:
            _Overlap.threads = before
        _Overlap.contexts += 1
    try:
        torch.set_num_threads(max(1, min(_Overlap.threads, work // BYTES_PER_THREAD)))
        with _blas.limit(limits=1) if first else nullcontext():
            yield
    finally:
        with _Overlap.lock:
            _Overlap.contexts -= 1
            torch.set_num_threads(before if _Overlap.contexts else _Overlap.threads)
