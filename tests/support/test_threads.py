import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from networks import images, seeded
from threadpoolctl import threadpool_info, threadpool_limits

from qcnn_photonic._support.threads import BYTES_PER_THREAD, useful_threads
from qcnn_photonic.training import Recipe, fit


def threads():
    """torch's, and those of numpy's BLAS."""
    blas = [pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]]
    return torch.get_num_threads(), *blas


@pytest.fixture(autouse=True)
def three_threads():
    with threadpool_limits(3, "blas"):
        torch.set_num_threads(3)
        yield
        torch.set_num_threads(1)


def test_a_small_fit_uses_one_thread_and_puts_the_setting_back_even_after_an_error():
    def progress(done):
        raise LookupError(threads())

    model = seeded((4, 4), 2)
    with pytest.raises(LookupError, match=r"\(1, 1\)"):
        fit(model, images(model, 8), torch.arange(8) % 2, Recipe(0, 2, 8, 1), progress=progress)
    assert threads() == (3, 3)


def test_large_work_gets_the_users_threads_inside_small_work():
    with useful_threads():
        for work, expected in ((2, 2), (100, 3)):
            with useful_threads(work * BYTES_PER_THREAD):
                assert threads() == (expected, 1)
            assert threads() == (1, 1)
    assert threads() == (3, 3)


def test_overlapping_work_in_two_threads_leaves_the_setting_as_it_was():
    entered, left = threading.Event(), threading.Event()

    def outlast():
        with useful_threads():
            entered.set()
            left.wait(10)

    with ThreadPoolExecutor(1) as pool:
        with useful_threads():
            pool.submit(outlast)
            entered.wait(10)
        left.set()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(threads).result() == threads() == (3, 3)
