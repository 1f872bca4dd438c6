"""Refusing second derivatives where only the first are right."""

from typing import Any

import torch
from torch import Tensor


def first_order(x: Tensor, refusal: str) -> Tensor:
    """`x`. Differentiating a derivative with respect to it again raises `refusal`."""
    return x if torch.compiler.is_compiling() else _FirstOrder.apply(x, refusal)


class _FirstOrder(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, refusal: str) -> Tensor:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, str], output: Tensor) -> None:
        x, ctx.refusal = inputs
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Refusal.apply(grad, *ctx.saved_tensors, ctx.refusal), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        return _Refusal.apply(tangent, *ctx.saved_tensors, ctx.refusal)


class _Refusal(torch.autograd.Function):
    """A derivative at x, which itself has none."""

    generate_vmap_rule = True

    @staticmethod
    def forward(derivative: Tensor, x: Tensor, refusal: str) -> Tensor:
        return derivative.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor, str], output: Tensor) -> None:
        ctx.refusal = inputs[2]

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise RuntimeError(ctx.refusal)

    jvp = backward
