"""The opt-in compiled path: the same layer, with its entrywise work fused by `torch.compile`."""

import functools
import types
from collections.abc import Callable

import torch

from torchgamp._utils.tensors import leaves
from torchgamp.layers import Layer, Problem, State
from torchgamp.solver.steps import Step


def compiled_step(layer: Layer, state: State, problem: Problem) -> Step:
    """`layer`, for states and problems of this kind. A size is symbolic once it has changed."""
    parts = tuple(type(part) for part in (*layer.modules(), *problem.operator.modules()))
    tensors = [t for t in leaves((state, problem)) if isinstance(t, torch.Tensor)]
    layout = tuple((t.dtype, t.requires_grad, *[size == 1 for size in t.shape]) for t in tensors)
    names = tuple((key, problem.em.updates(key)) for key, _ in state.params.items())
    return functools.partial(_compiled(repr((parts, layout, names, state.x.device))), layer)


@functools.cache
def _compiled(kind: str) -> Callable[[Layer, State, Problem], State]:
    """Dynamo keeps eight graphs for a function and then gives up, so each `kind` gets a copy."""
    name = f"_step_{_compiled.cache_info().currsize}"
    return torch.compile(types.FunctionType(_step.__code__.replace(co_name=name), globals()))


def _step(layer: Layer, state: State, problem: Problem) -> State:
    return layer(state, problem)
