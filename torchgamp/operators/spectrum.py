"""A in the form that VAMP needs: orthogonal rows, or else a description of AAᴴ."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.derivatives import first_order
from torchgamp._utils.numerics import abs2, floored, probes, sum_abs2
from torchgamp._utils.tensors import can_inspect, in_double
from torchgamp.operators.base import Operator
from torchgamp.operators.blocks import Blocks
from torchgamp.operators.cache import Cache, response
from torchgamp.operators.dense import Dense
from torchgamp.operators.krylov import gram_quadrature
from torchgamp.operators.masks import Mask
from torchgamp.operators.repeated import Repeated

_MAX_SIDE, _MAX_ENTRIES = 4096, 2**26  # of a matrix that is decomposed
_MAX_FORMED_ENTRIES = 2**23  # of a matrix-free operator that is turned into one
_EXACT_WORK = 2**27  # min(m, n)²·n, up to which factorising is faster than probing
_CG_STEPS = 24
_FEW_EIGENVALUES = 4  # with so few, conjugate gradients are exact and beat a dense product

_NO_SECOND_DERIVATIVE = "VAMP and SBL have no second derivatives for A; use algorithm='gamp'"


class Spectrum(NamedTuple):
    """`rows` = `basis`·A/`scale`. Tensors have a leading dimension of 1 or the batch."""

    rows: Operator
    gains: Tensor  # (·, k) eigenvalues of rows·rowsᴴ; its diagonal if `cg_steps` is 0
    counts: Tensor  # (·, k) how many eigenvalues each gain stands for; 0 for an empty row
    measured: Tensor  # (·, m) 1 where the row of A is not zero
    basis: Operator | None = None  # orthonormal rows that rotate the measurements
    scale: Tensor | None = None  # (·, n) column norms
    cg_steps: int = 0
    # `basis` is a constant, so a change in A would make the rows non-orthogonal.
    tracks_gradient: bool = False

    @property
    def measurements(self) -> Tensor:
        """(·, 1) the rows of A that are not zero."""
        return self.measured.sum(-1, keepdim=True)

    @property
    def typical_gain(self) -> Tensor:
        """(·, 1) the squared mean singular value, which a few large ones barely move."""
        total = (floored(self.gains).sqrt() * self.counts).sum(-1, keepdim=True)
        return (total / self.counts.sum(-1, keepdim=True)).square()


def can_decompose(operator: Operator) -> bool:
    """Whether a full decomposition is affordable."""
    operator = operator.single()
    limit = _MAX_ENTRIES if operator.dense else _MAX_FORMED_ENTRIES
    return min(operator.m, operator.n) <= _MAX_SIDE and operator.m * operator.n <= limit


def can_factorise(operator: Operator) -> bool:
    """Whether a factorisation in every iteration is affordable."""
    m, n = operator.m // operator.vectors, operator.n // operator.vectors
    sharing = operator.vectors // operator.maps
    return can_decompose(operator) and min(m, n) ** 2 * n <= _EXACT_WORK * sharing


def spectrum(operator: Operator, like: Tensor, cache: Cache) -> Spectrum:
    """The cheapest adequate `Spectrum`. Costly parts are kept in `cache`."""
    if isinstance(operator, Repeated):
        return _repeated(spectrum(operator.inner, like, cache), operator)
    gains = operator.row_gains(like)
    if gains is None and isinstance(operator, Dense):
        gains = _gains_if_orthogonal(operator, like)
    if gains is not None:
        measured = (gains > 0).to(like.dtype)
        return Spectrum(operator, gains, measured, measured)
    if not can_decompose(operator) or (can_inspect(like) and not isinstance(operator, Dense)):
        rows, columns = operator, operator.column_gains(like)
        scale = None if columns is None else _column_scale(columns.detach())
        if scale is not None:
            inverse = scale.reciprocal().reshape(*operator.batch_shape, *operator.in_shape)
            rows = operator @ Mask(inverse, operator.in_shape)
        nodes, counts, measured = cache.get(_quadrature, rows, like)
        if nodes.shape[-1] <= _FEW_EIGENVALUES or not can_decompose(operator):
            return Spectrum(rows, nodes, counts, measured, None, scale, cg_steps=nodes.shape[-1])
    return decomposed(operator, like, cache)


def decomposed(operator: Operator, like: Tensor, cache: Cache) -> Spectrum:
    """A `Spectrum` whose rows are a dense matrix, with the columns of A normalised."""
    if isinstance(operator, Repeated):
        return _repeated(decomposed(operator.inner, like, cache), operator)
    tracks_gradient = operator.needs_grad(like)
    if tracks_gradient:
        factors = _factorise(operator, like, tracked=True)
    else:
        factors = cache.get(_factorise, operator, like)
    rows, basis, gains, measured, scale = factors
    counts = (gains > 0).to(like.dtype)
    return Spectrum(Dense(rows), gains, counts, measured, Dense(basis), scale, 0, tracks_gradient)


def block_spectrum(operator: Blocks, like: Tensor) -> Spectrum:
    """From the matrix of one block. The padding of the image counts as part of it."""
    *lead, m = operator.out_shape
    matrix = operator.each.to_matrix(like).reshape(m, -1)
    constant = in_double(matrix.detach())
    values, vectors = torch.linalg.eigh(constant @ constant.mH)
    live = values > torch.finfo(like.dtype).eps * values[-1]
    basis = Dense(vectors.mH.resolve_conj().to(matrix).contiguous())
    rows = basis.matvec(matrix.T).T * live[:, None]
    gains, counts = (t.to(like).repeat(1, math.prod(lead)) for t in (abs2(rows).sum(-1), live))
    return Spectrum(
        Blocks(rows, operator.shape),
        gains,
        counts,
        torch.ones_like(counts),
        Repeated(basis, math.prod(lead), 1),
        tracks_gradient=rows.requires_grad,
    )


def _repeated(found: Spectrum, operator: Repeated) -> Spectrum:
    return found._replace(
        rows=operator.around(found.rows),
        gains=operator.tiled(found.gains),
        counts=operator.tiled(found.counts),
        measured=operator.tiled(found.measured),
        basis=None if found.basis is None else operator.around(found.basis),
        scale=None if found.scale is None else operator.tiled(found.scale),
    )


def _factorise(operator: Operator, like: Tensor, tracked: bool = False) -> tuple[Tensor, ...]:
    """Rotate by the eigenvectors of AAᴴ in float64, which takes a third of an SVD's time."""
    given = operator.to_matrix(like)
    if tracked:
        given = first_order(given, _NO_SECOND_DERIVATIVE)
    matrix = in_double(given)
    squares = abs2(matrix)
    scale = _column_scale(squares.sum(-2, keepdim=True))
    matrix = matrix / scale
    constant, frame = matrix.detach(), None
    if operator.m > operator.n and not tracked:
        frame, constant = torch.linalg.qr(constant)
    values, vectors = torch.linalg.eigh(constant @ constant.mH)
    basis = (vectors if frame is None else frame @ vectors).mH.resolve_conj()
    # Directions that rounding could have made count as outside the range of A.
    noise = max(1e-14, 4 * torch.finfo(like.dtype).eps ** 2)
    live = values > noise * values[..., -1:]
    rows = basis @ matrix
    gains = abs2(rows).sum(-1) * live
    if not tracked:
        rows = rows * live[..., None]
    vectors = (gains, squares.sum(-1) > 0, scale.squeeze(-2))
    return (
        rows.to(given).contiguous(),
        basis.to(given).contiguous(),
        *[vector.reshape(-1, vector.shape[-1]).to(like) for vector in vectors],
    )


def _column_scale(gains: Tensor) -> Tensor:
    """Column norms. An empty column gets a tiny one, so its entry is seen through vast noise."""
    return torch.maximum(gains, 1e-12 * gains.amax(-1, keepdim=True)).sqrt()


@torch.no_grad()
def _quadrature(operator: Operator, like: Tensor) -> tuple[Tensor, ...]:
    measured = reached(operator, like).to(like.dtype)
    return *gram_quadrature(operator, measured, _CG_STEPS), measured


def _gains_if_orthogonal(operator: Dense, like: Tensor) -> Tensor | None:
    """The squared row norms, if a probe finds the rows orthogonal and the columns are even."""
    if operator.m > operator.n or operator.needs_grad(like) or not can_inspect(like):
        return None
    matrix = operator.to_matrix(like)
    gains = torch.linalg.vector_norm(matrix, dim=-1).square().reshape(-1, operator.m)
    probe = operator.for_each_map(probes(2, operator.m, like))
    error = sum_abs2(operator.matvec(operator.rmatvec(probe)) - gains * probe)
    if (error > (30 * torch.finfo(like.dtype).eps) ** 2 * sum_abs2(gains)).any():
        return None
    low, high = operator.column_gains(like).aminmax()
    return gains if high < 4 * low else None


@torch.no_grad()
def seen_columns(operator: Operator, like: Tensor) -> Tensor | None:
    """(·, n) with 0 at the empty columns of A and 1 elsewhere, or None if there are none."""
    if not can_inspect(like):
        return None
    seen = reached(operator.H, like)
    return None if seen.all() else seen.to(like.dtype)


def reached(operator: Operator, like: Tensor) -> Tensor:
    """Which rows are not empty, (batch, m)."""
    found = response(operator, like) != 0
    # One sum in ten million cancels to zero by chance, so ask again.
    return (
        found if can_inspect(found) and found.all() else found | (response(operator, like, 2) != 0)
    )
