"""Scalar mathematics that stays accurate, with finite gradients, at the edges."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.tensors import as_tensor, constant, in_double, match_precision


def abs2(x: Tensor) -> Tensor:
    """|x|² entry by entry, as a real tensor."""
    return torch.addcmul(x.real * x.real, x.imag, x.imag) if x.is_complex() else x * x


def abs2_(x: Tensor) -> Tensor:
    """The same, in place where it can be: a new tensor takes twice as long to fill."""
    return abs2(x) if x.is_complex() or x.requires_grad else x.mul_(x)


def sum_abs2(x: Tensor) -> Tensor:
    """‖x‖² of each row: (..., n) to (..., 1)."""
    return abs2(x).sum(-1, keepdim=True)


def norm(x: Tensor) -> Tensor:
    """‖x‖ of each row in one pass, (batch,). Real pairs are far faster than complex numbers."""
    parts = torch.view_as_real(x.resolve_conj()).flatten(1) if x.is_complex() else x
    return torch.linalg.vector_norm(parts, dim=-1)


def mean_abs2(x: Tensor) -> Tensor:
    """‖x‖²/n of each row: (..., n) to (..., 1)."""
    return abs2(x).mean(-1, keepdim=True)


def row_mean(x: Tensor) -> Tensor:
    """Mean of each row, (..., n) to (..., 1), at no cost when rows have one entry."""
    return x if x.shape[-1] == 1 else x.mean(-1, True)


def nmse_db(estimate: Any, truth: Any, ndim: int = 1) -> Tensor:
    """‖estimate − truth‖²/‖truth‖² in dB over the last `ndim` dimensions."""
    estimate, truth = as_tensor(estimate, "estimate"), as_tensor(truth, "truth")
    like, estimate = estimate, in_double(estimate)
    truth = in_double(truth).to(estimate.device)
    error = estimate - truth
    if error.numel() > max(estimate.numel(), truth.numel()):
        raise ValueError(
            f"estimate has shape {tuple(estimate.shape)} but truth has {tuple(truth.shape)}; "
            "reshape one to match the other"
        )
    energies = [abs2(t).flatten(-ndim).sum(-1) for t in (error, truth)]
    return match_precision(10 * torch.log10(energies[0] / energies[1]), like)


def tiny(x: Tensor) -> float:
    """The floor for variances and divisors: backward passes square its reciprocal."""
    return 1e-100 if x.dtype in (torch.float64, torch.complex128) else 1e-18


def floored(x: Tensor) -> Tensor:
    """`x`, kept far enough above zero to divide by."""
    return x.clamp_min(tiny(x))


def blend(old: Tensor, new: Tensor, share: Tensor | None) -> Tensor:
    """Damping: move `share` of the way from `old` to `new`, or all of it for None."""
    if share is None:
        return new
    return (
        torch.lerp(old, new, share)
        if old.dtype == new.dtype == share.dtype
        else old + (new - old) * share
    )


def log_odds(p: Tensor) -> Tensor:
    """log(p/(1−p)), infinite at 0 and 1, where its gradient is zero rather than NaN."""
    if not p.requires_grad:
        return p.logit()
    inside = (p > tiny(p)) & (p < 1)
    return torch.where(inside, torch.where(inside, p, 0.5).logit(), p.detach().logit())


def positive_normal(t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For N(t, 1) restricted to x > 0: log Φ(t) + t²/2, the mean and the variance.

    Pass float64: the variance is a difference of terms that grow as t².
    """
    # Each branch sees only arguments that are safe for it, or its unused gradient would be NaN.
    low, high = t.clamp(min=-100, max=0), t.clamp(min=0)
    log_mass = torch.where(
        t < 0,
        torch.log(0.5 * torch.special.erfcx(low * -math.sqrt(0.5))),
        torch.log(0.5 * torch.erfc(high * -math.sqrt(0.5))) + 0.5 * high * high,
    )
    hazard = torch.exp(-log_mass) / math.sqrt(2 * math.pi)
    mean = t + hazard
    far = t < -100
    inverse = -1 / t.clamp(max=-100)
    square = inverse * inverse
    far_log_mass = torch.log(inverse * (1 - square * (1 - 3 * square)) / math.sqrt(2 * math.pi))
    return (
        torch.where(far, far_log_mass, log_mass),
        torch.where(far, inverse * (1 - square * (2 - 10 * square)), mean),
        torch.where(far, square * (1 - square * (6 - 50 * square)), 1 - hazard * mean),
    )


def l1_minimax(delta: float) -> tuple[float, float]:
    """The ℓ1 phase transition ρ at δ = m/n, and the soft threshold that attains it."""
    return (_minimax if torch.compiler.is_compiling() else _cached_minimax)(min(delta, 0.99))


def _minimax(delta: float) -> tuple[float, float]:
    def reach(threshold: float) -> float:
        tail = 0.5 * math.erfc(threshold / math.sqrt(2))
        density = math.exp(-0.5 * threshold**2) / math.sqrt(2 * math.pi)
        risk = 2 * ((1 + threshold**2) * tail - threshold * density)
        return (1 - risk / delta) / (1 + threshold**2 - risk)

    low, high = 0.0, 6.0
    for _ in range(20):  # bisect on the slope of a function with one maximum
        middle = (low + high) / 2
        low, high = (middle, high) if reach(middle + 1e-6) > reach(middle) else (low, middle)
    return reach(high), high


_cached_minimax = functools.lru_cache(_minimax)


def probes(count: int, size: int, like: Tensor) -> Tensor:
    """Fixed pseudo-random signs, (count, size). A hash needs no generator, so it compiles."""
    if count * size <= 2**14:
        return constant(_signs, like, count, size).to(like.dtype)
    return _signs(count, size, like.dtype, like.device)


def white_probes(count: int, size: int, like: Tensor) -> Tensor:
    """The same with unit variance, and circular if `like` is complex."""
    if not like.is_complex():
        return probes(count, size, like)
    return torch.complex(*probes(2 * count, size, like.real).chunk(2)) * 0.5**0.5


def _signs(count: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    bits = torch.arange(1, count * size + 1, device=device)
    for multiplier in (0x2C1B3C6D, 0x297A2D39, 0x45D9F3B):
        bits = (bits ^ (bits >> 15)) * multiplier & 0xFFFFFFFF
    return ((bits >> 31) * 2 - 1).to(dtype).reshape(count, size)


def log_normal(error: Tensor, var: Tensor) -> Tensor:
    """log N(error; 0, var) entry by entry; circular if `error` is complex."""
    half = halves(error)
    return -half * (abs2(error) / var + (var * (math.pi / half)).log())


def halves(x: Tensor) -> float:
    """Half the real dimensions of an entry: the factor before a Gaussian's exponent."""
    return 1.0 if x.is_complex() else 0.5


def least_noise(like: Tensor) -> float:
    """The share of y's energy below which no fit counts as closer than another.

    Rounding sets it in single precision, and the squaring in AᴴA in double.
    """
    return max(4 * torch.finfo(like.dtype).eps ** 2, 1e-18)
