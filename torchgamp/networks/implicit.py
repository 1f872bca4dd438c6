"""The gradient at a fixed point, in memory that does not grow with the iterations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.tensors import leaves, map_tensors
from torchgamp.layers import Layer, Parameters, Problem, State


def fixed_point(layer: Layer, start: State, problem: Problem, iterations: int) -> State:
    """Run `layer` without a graph, then attach the gradient that the fixed point implies.

    With s = f(s, θ), a loss's gradient g for s becomes g·(I − ∂f/∂s)⁻¹·∂f/∂θ. s is the whole
    state: the estimate alone is not a fixed point of anything.
    """
    values = dict(start.params.items())
    given = Parameters.of({k: v for k, v in values.items() if not problem.em.updates(k)})

    def moving(state: State) -> State:
        estimates = {k: v for k, v in state.params.items() if problem.em.updates(k)}
        return state._replace(params=Parameters.of(estimates))

    def step(state: State) -> State:
        return moving(layer(state._replace(params=state.params.updated(*given)), problem))

    state = moving(start)
    with torch.no_grad():
        for _ in range(iterations - 1):
            state = step(state)
    state = map_tensors(Tensor.detach, state)
    last = step(state)
    if last.x.requires_grad:
        probe = map_tensors(lambda leaf: leaf.detach().requires_grad_(), state)
        solver = _adjoint_solver(leaves(probe), leaves(step(probe)), iterations)
        outputs = iter(_Adjoint.apply(solver, *leaves(last)))
        last = map_tensors(lambda _: next(outputs), last)
    return last._replace(params=last.params.updated(*given))


def _adjoint_solver(inputs: list[Tensor], outputs: list[Tensor], iterations: int) -> Callable:
    """A function from g to the a with a = g + a·∂outputs/∂inputs, by iterating that equation."""
    live = [i for i, output in enumerate(outputs) if output.requires_grad]

    def solve(grads: tuple[Tensor, ...]) -> list[Tensor]:
        total, term = list(grads), grads
        for _ in range(iterations - 1):
            term = torch.autograd.grad(
                [outputs[i] for i in live],
                inputs,
                [term[i] for i in live],
                retain_graph=True,
                materialize_grads=True,
            )
            total = [a + b for a, b in zip(total, term, strict=True)]
        return total

    return solve


class _Adjoint(torch.autograd.Function):
    """The identity, whose backward pass applies `solver`."""

    @staticmethod
    def forward(ctx: Any, solver: Callable, *values: Tensor) -> tuple[Tensor, ...]:
        ctx.solver = solver
        return tuple(value.clone() for value in values)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "gradient='implicit' has no second derivatives, which create_graph=True asks "
                "for; use gradient='checkpoint'"
            )
        return None, *ctx.solver(grads)
