"""State evolution: the error of each iteration, as n grows, for a known prior and channel."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2
from torchgamp._utils.random import normal_like
from torchgamp._utils.tensors import as_tensor
from torchgamp.analysis.scalar import ScalarModel, known_values
from torchgamp.channels import AWGN, Channel
from torchgamp.priors import Gaussian, Prior, Slab, SpikeSlab
from torchgamp.problems import Supports, inclusion_probabilities

_LEAST_NOISE = 1e-13  # relative to the signal; the quadrature cancels below it


def state_evolution(
    prior: Prior,
    channel: Channel,
    delta: float,
    iterations: int = 30,
    algorithm: str = "gamp",
    *,
    is_complex: bool = False,
    singular_values: Any = None,
) -> Tensor:
    """The predicted NMSE in dB after each iteration, (iterations,), at delta = m/n.

    A has i.i.d. entries of variance 1/m. For "vamp" it may instead have any `singular_values`,
    with random singular vectors.
    """
    if not delta > 0:
        raise ValueError(f"delta must be positive, not {delta!r}")
    model = ScalarModel(prior, is_complex)
    if algorithm == "gamp" and singular_values is None:
        errors = _gamp_errors(model, channel, delta)
    elif algorithm == "vamp" and channel.gaussian:
        errors = _vamp_errors(model, channel, delta, singular_values)
    else:
        raise ValueError(
            "algorithm must be 'gamp', for an i.i.d. matrix and any channel, "
            "or 'vamp', for any singular_values and the AWGN channel"
        )
    mse = torch.tensor(
        list(itertools.islice(errors, iterations)), dtype=torch.float64, device="cpu"
    )
    return 10 * torch.log10(mse / model.energy)


def measurements_needed(
    prior: Prior,
    n: int,
    channel: Channel | None = None,
    nmse_db: float = -40.0,
    *,
    is_complex: bool = False,
) -> int:
    """The least m at which GAMP is predicted to reach `nmse_db`; no `channel` means no noise."""
    model, channel = ScalarModel(prior, is_complex), channel or AWGN(0.0)
    return math.ceil(n * _least_delta(model, channel, nmse_db))


def predicted_transition(
    delta: float,
    weights: Any = None,
    supports: Supports = "exact",
    slab: Slab | None = None,
    *,
    is_complex: bool = False,
) -> float:
    """The ρ = k/m up to which noiseless recovery works, when the prior is known.

    `supports` says how they follow from `weights`: see `problems.inclusion_probabilities`.
    """
    profile = as_tensor(1.0 if weights is None else weights, "weights").cpu().flatten()
    slab = slab or Gaussian(0.0, 1.0)

    def fails(rho: float) -> bool:
        p = inclusion_probabilities(profile.double(), rho * delta, supports)
        model = ScalarModel(SpikeSlab(slab, 1.0, p), is_complex)
        return _least_delta(model, AWGN(0.0), -60) > delta

    return _bisect(fails, 0.0, min(1, (profile > 0).double().mean().item() / delta), steps=10)


def _least_delta(model: ScalarModel, channel: Channel, nmse_db: float) -> float:
    """The error falls past mmse(s) only if the measurements then give a noise below s."""
    target = model.energy * 10 ** (nmse_db / 10)
    precision = _output_precision(channel, model)

    def delta_to_pass(s: float, mse: float) -> float:
        def suffices(log_delta: float) -> bool:
            return s * precision(mse, math.exp(log_delta)) > 1

        if not suffices(12):
            raise ValueError(
                f"no number of measurements reaches nmse_db={nmse_db:g} at this noise level, "
                "with columns of unit norm; ask for less"
            )
        return math.exp(_bisect(suffices, -12, 12, steps=20))

    if target >= model.variance:
        return 0.0
    top = math.log(1e3 * model.energy)
    least = math.log(_LEAST_NOISE * model.energy)
    last = _bisect(lambda log_s: model.mmse(math.exp(log_s)) > target, least, top, steps=13)

    def needed(log_s: float) -> float:
        return delta_to_pass(math.exp(log_s), model.mmse(math.exp(log_s)))

    # The bottleneck is one broad hump, or else the target itself.
    coarse = {log_s: needed(log_s) for log_s in np.arange(last, top, 1.2)}
    peak = max(coarse, key=lambda log_s: coarse[log_s])
    return max(needed(max(last, peak + offset)) for offset in np.linspace(-0.9, 0.9, 7))


def _gamp_errors(model: ScalarModel, channel: Channel, delta: float) -> Iterator[float]:
    precision, mse = _output_precision(channel, model), model.variance
    while True:
        mse = model.mmse(max(1 / precision(mse, delta), _LEAST_NOISE * model.energy))
        yield mse


def _output_precision(channel: Channel, model: ScalarModel) -> Callable[[float, float], float]:
    """E[u], which is 1/s, as a function of the error of x and of delta."""
    params = known_values(channel)
    if channel.gaussian:
        noise = params["noise_var"].numpy()
        return lambda mse, delta: float((1 / (mse / delta + noise)).mean())
    params = {name: value.mean().reshape(1, 1) for name, value in params.items()}
    dtype = torch.complex128 if model.is_complex else torch.float64
    like = torch.empty(1, 2**16, dtype=dtype, device="cpu")

    def by_simulation(mse: float, delta: float) -> float:
        generator, v = torch.Generator().manual_seed(0), like.real.new_full((1, 1), mse / delta)
        o = math.sqrt(max(model.energy - mse, 0) / delta) * normal_like(like, generator)
        y = channel.simulate(o + v.sqrt() * normal_like(like, generator), params, generator)
        return abs2(channel(channel.encode(y), o, v, params)[0]).mean().item()

    return by_simulation


def _vamp_errors(
    model: ScalarModel, channel: Channel, delta: float, singular_values: Any
) -> Iterator[float]:
    if singular_values is None:  # the Marchenko-Pastur law
        angles = math.pi * (torch.arange(400, dtype=torch.float64, device="cpu") + 0.5) / 400
        gains = (1 + delta + 2 * math.sqrt(delta) * angles.cos()) / delta
        shares = angles.sin().square() / gains
    else:
        gains = as_tensor(singular_values, "singular_values").cpu().double().square()
        shares = torch.ones_like(gains)
    shares = shares * min(delta, 1) / shares.sum()
    noise = max(known_values(channel)["noise_var"].mean().item(), _LEAST_NOISE * model.energy)
    var = model.variance
    while True:
        s = max(
            1 / (shares * gains / (var * gains + noise)).sum().item() - var,
            _LEAST_NOISE * model.energy,
        )
        mse = model.mmse(s)
        var = mse / max(1 - mse / s, 1e-9)
        yield mse


def _bisect(is_above: Callable[[float], bool], low: float, high: float, steps: int) -> float:
    for _ in range(steps):
        middle = (low + high) / 2
        low, high = (low, middle) if is_above(middle) else (middle, high)
    return (low + high) / 2
