"""Working with AAᴴ through products alone, for operators too large to decompose."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored, probes, sum_abs2
from torchgamp._utils.progress import Tick
from torchgamp._utils.tensors import can_inspect, in_double
from torchgamp.operators.base import Operator


def gram_quadrature(operator: Operator, measured: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Nodes and counts, (batch, k), with Σ counts·f(nodes) ≈ trace f(AAᴴ), by Lanczos.

    Only the rows that `measured` (batch, m) marks with 1 count.
    k is below `steps` only if AAᴴ has just k distinct eigenvalues.
    """
    count = measured.sum(-1, keepdim=True)
    vector = probes(1, operator.m, measured) * measured / count.sqrt()
    previous, length = torch.zeros_like(vector), torch.zeros_like(vector[:, :1])
    diagonal, lengths = [], []
    for _ in range(steps):
        back = operator.rmatvec(vector)
        diagonal.append(sum_abs2(back))
        following = operator.matvec(back) - diagonal[-1] * vector - length * previous
        length = sum_abs2(following).sqrt()
        lengths.append(length)
        if (
            can_inspect(length)
            and (length <= torch.finfo(length.dtype).eps ** 0.5 * diagonal[0]).all()
        ):
            break
        previous, vector = vector, following / floored(length)
    tridiagonal = torch.cat(diagonal, -1).diag_embed()
    tridiagonal = tridiagonal + torch.cat(lengths, -1)[:, :-1].diag_embed(-1)
    nodes, vectors = torch.linalg.eigh(in_double(tridiagonal))
    return nodes.clamp(min=0).to(measured), count * vectors[:, 0].square().to(measured)


def back_projection(operator: Operator, y: Tensor) -> tuple[Tensor, Tensor]:
    """Aᴴy, and the gain (batch, 1) of AᴴA along it. Their ratio is a step of steepest descent."""
    back = operator.rmatvec(y)
    return back, sum_abs2(operator.matvec(back)) / floored(sum_abs2(back))


def solve_gram(
    operator: Operator, b: Tensor, gain: Tensor, shift: Tensor, steps: int, tick: Tick | None = None
) -> Tensor:
    """(gain·AAᴴ + shift·I)⁻¹b for each row of b (batch, m), by conjugate gradients."""
    # Unit-sized right-hand sides and systems let one floor guard every division.
    size = floored(sum_abs2(b)).sqrt().detach()
    total = gain + shift
    gain, shift = gain / total, shift / total
    residual = direction = b / size
    solution, energy = torch.zeros_like(b), sum_abs2(residual)
    for step in range(steps):
        if tick is not None:
            tick()
        back = operator.rmatvec(direction)
        length = energy / floored(gain * sum_abs2(back) + shift * sum_abs2(direction))
        solution = solution + length * direction
        if step + 1 < steps:
            residual = residual - length * (gain * operator.matvec(back) + shift * direction)
            energy, before = sum_abs2(residual), energy
            direction = residual + energy / floored(before) * direction
    return solution * (size / total)


def conjugate_gradients(
    system: Callable[[Tensor], Tensor],
    residual: Tensor,
    preconditioner: Callable[[Tensor], Tensor],
    steps: int,
) -> Tensor:
    """Move from zero towards system⁻¹·residual, for each row of `residual` (..., n)."""
    size = floored(residual.abs().amax(-1, keepdim=True)).detach()
    residual = residual / size
    direction, change = preconditioner(residual), torch.zeros_like(residual)
    energy = torch.linalg.vecdot(residual, direction).real[..., None]
    for step in range(steps):
        image = system(direction)
        length = energy / floored(torch.linalg.vecdot(direction, image).real[..., None])
        change = torch.addcmul(change, length, direction)
        if step + 1 < steps:
            residual = torch.addcmul(residual, -length, image)
            scaled = preconditioner(residual)
            energy, before = torch.linalg.vecdot(residual, scaled).real[..., None], energy
            direction = torch.addcmul(scaled, energy / floored(before), direction)
    return change * size
