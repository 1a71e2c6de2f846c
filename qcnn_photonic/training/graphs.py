"""A training step as a CUDA graph.

A step is some 200 small kernels. Launching them one by one takes several times as long as they run, so they are
captured once and replayed.
"""

import threading
from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALLS = 2
_STREAMS = threading.Lock()  # torch hands out the same 32 streams again and again, and Dask fits in threads.


class Replayed:
    """A function of CUDA tensors, which is captured at its third call. Each call runs it once.

    Its arguments must keep their shapes, and it may read nothing back from the device.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()
        self._calls = 0

    def __call__(self, *arguments: Tensor) -> Tensor:
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls <= _WARM_UP_CALLS:
                with _STREAMS:
                    return self._warm_up(arguments)
            if self._calls == _WARM_UP_CALLS + 1:
                self._arguments = [argument.clone() for argument in arguments]
                with _STREAMS, torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._result = self._function(*self._arguments)
            for captured, argument in zip(self._arguments, arguments, strict=True):
                captured.copy_(argument)
            self._graph.replay()
            return self._result.clone()

    def _warm_up(self, arguments: tuple[Tensor, ...]) -> Tensor:
        """Run the function as it is, so that tables and libraries are set up before the capture."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._function(*arguments)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result.clone()
