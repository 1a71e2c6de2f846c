"""Keeps Ctrl-C working beside Perceval.

Its compiled library takes over SIGINT when it is imported and at every simulation, and does not give it back.
Ctrl-C would then be ignored while a run goes on buying jobs.
"""

import _thread
import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Unlike signal.signal, these work in any thread.
_get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))


def reclaim_ctrl_c() -> None:
    """Put back the handler that Python believes is installed."""
    if threading.current_thread() is threading.main_thread() and (own := signal.getsignal(signal.SIGINT)) is not None:
        signal.signal(signal.SIGINT, own)


@contextmanager
def lending_ctrl_c() -> Iterator[None]:
    """Let a simulation handle Ctrl-C in whichever thread it runs, and take the handler back afterwards."""
    before = _get(signal.SIGINT)
    try:
        yield
    except KeyboardInterrupt:
        if threading.current_thread() is not threading.main_thread():
            _thread.interrupt_main()
        raise
    finally:
        _set(signal.SIGINT, before)
