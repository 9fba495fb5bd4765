"""Replays a function as a CUDA graph, which saves launching its kernels one by one."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

_EAGER_CALL_COUNT = 3  # before a capture; they create the optimizers' state and the libraries' workspaces


class CudaGraphFunction:
    """Calls `function`, which takes and returns CUDA tensors and never synchronizes with the host.

    Every call has the effect of exactly one call of `function`. Its outputs are valid until the next call.
    """

    def __init__(self, function: Callable[..., list[Tensor]]):
        self._function = function
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._signature: Hashable = None
        self._call_count = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []
        self._outputs: list[Tensor] = []

    def __call__(self, inputs: Sequence[Tensor], mode: Hashable) -> list[Tensor]:
        """Run the function on `inputs`. It is captured again when their shapes or `mode` change."""
        signature = (mode, *(tensor.shape for tensor in inputs))
        if signature != self._signature:
            self._signature = signature
            self._call_count = 0
            self._graph = None
        self._call_count += 1
        if self._call_count <= _EAGER_CALL_COUNT:
            return self._call_eagerly(inputs)
        if self._graph is None:
            self._graph = self._capture_graph(inputs)
        for static_input, tensor in zip(self._inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        return self._outputs

    def _call_eagerly(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Run on the capture's stream, because workspaces are allocated for each stream."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            outputs = self._function(*inputs)
        torch.cuda.synchronize()
        return outputs

    def _capture_graph(self, inputs: Sequence[Tensor]) -> torch.cuda.CUDAGraph:
        self._inputs = [tensor.clone() for tensor in inputs]
        graph = torch.cuda.CUDAGraph()
        # The data loader's thread allocates pinned memory meanwhile, which the default mode forbids.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._outputs = self._function(*self._inputs)
        return graph
