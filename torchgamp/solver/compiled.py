"""The opt-in compiled path: the same layer, fused by `torch.compile`."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from torchgamp._utils.tensors import map_tensors
from torchgamp.layers import Layer, Problem, State

_LAUNCH_BOUND = 2**16  # entries of x below which a GPU mostly waits for kernel launches


def compiled_step(layer: Layer, state: State, problem: Problem) -> State:
    """`layer(state, problem)`. The batch size is symbolic once it has changed."""
    if not (state.x.is_cuda and state.x.numel() <= _LAUNCH_BOUND):
        return _compiled("default")(layer, state, problem)
    # A CUDA graph writes each replay over the last one's output, which the driver still needs.
    torch.compiler.cudagraph_mark_step_begin()
    return map_tensors(Tensor.clone, _compiled("reduce-overhead")(layer, state, problem))


@functools.cache
def _compiled(mode: str) -> Callable[[Layer, State, Problem], State]:
    return torch.compile(_step, mode=mode)


def _step(layer: Layer, state: State, problem: Problem) -> State:
    return layer(state, problem)
