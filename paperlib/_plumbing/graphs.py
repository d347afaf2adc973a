"""CUDA graphs: an update is thousands of small kernels, and a graph launches them all at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

MOST_GRAPHS = 64  # each keeps its own gradients, so any further shapes run without one


class _Graph(NamedTuple):
    kernels: torch.cuda.CUDAGraph
    inputs: tuple[Tensor, Tensor]
    loss: Tensor
    gradients: list[Tensor | None]


class Replayed:
    """`backward`, recorded once for each shape of batch and number of loops, and then replayed.

    It must return the loss and fill the gradients of `parameters`, without waiting for the device.
    """

    def __init__(self, backward: Callable[..., Tensor], parameters: Sequence[Tensor]) -> None:
        self.backward, self.parameters, self.device = backward, parameters, parameters[0].device
        self.graphs: dict[tuple[object, ...], _Graph] = {}
        self.stream = torch.cuda.Stream(self.device)
        self.pool = torch.cuda.graph_pool_handle()  # shared: an update ends before the next begins

    def __call__(self, source: Tensor, answers: Tensor, *loops: int) -> Tensor:
        key = source.shape, answers.shape, loops
        if key not in self.graphs:
            if len(self.graphs) >= MOST_GRAPHS:
                return self.backward(source, answers, *loops)
            self.graphs[key] = self._record((source.clone(), answers.clone()), loops)
        graph = self.graphs[key]
        for kept, new in zip(graph.inputs, (source, answers), strict=True):
            kept.copy_(new)
        graph.kernels.replay()
        for parameter, gradient in zip(self.parameters, graph.gradients, strict=True):
            parameter.grad = gradient
        return graph.loss

    def _record(self, inputs: tuple[Tensor, Tensor], loops: tuple[int, ...]) -> _Graph:
        torch.cuda.synchronize(self.device)
        with torch.random.fork_rng([self.device]), torch.cuda.stream(self.stream):
            self.backward(*inputs, *loops)  # libraries set themselves up on first use
            for parameter in self.parameters:
                parameter.grad = None
            with torch.cuda.graph(kernels := torch.cuda.CUDAGraph(), self.pool, self.stream):
                loss = self.backward(*inputs, *loops)
        torch.cuda.synchronize(self.device)
        return _Graph(kernels, inputs, loss, [parameter.grad for parameter in self.parameters])
