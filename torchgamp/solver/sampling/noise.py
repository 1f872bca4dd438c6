"""The sampler's channels, each as measurements `y` with Gaussian noise of some `precision`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import special

from torchgamp.channels import Channel
from torchgamp.parameters import MStep
from torchgamp.solver.sampling.draws import Draws, PerChain, choose
from torchgamp.solver.sampling.hidden import mistaken_rows
from torchgamp.solver.sampling.regression import Regression, abs2

_DAMPING = 0.8  # of the sites, which all change at once


class Noise(PerChain):
    """`y` is (chains, m), and `precision` (chains, 1 or m) is zero where it says nothing."""

    y: np.ndarray
    precision: np.ndarray
    by_measurement = False  # whether each round works out a new precision for each

    @property
    def half(self) -> float:
        return 1.0 if self.y.dtype.kind == "c" else 0.5

    def resample(self, fit: Regression, draws: Draws) -> None:
        """Redraw the parameters, given the active entries' posterior."""
        raise NotImplementedError

    def log_likelihood(self, fit: Regression) -> np.ndarray:
        """Of y given the active entries' priors, with the parameters integrated out."""
        raise NotImplementedError

    def estimates(self) -> dict[str, np.ndarray]:
        """The channel's inferred parameters, each (chains, 1)."""
        raise NotImplementedError


class GaussianNoise(Noise):
    """Noise of variance `var`/`weights`, where `var` (chains, 1) is log-uniform from `least` to
    twice y's.

    If the noise is `given`, it is `least` wherever that can explain the residual. Where it cannot,
    a chain would freeze on a wrong support.
    """

    def __init__(
        self, y: np.ndarray, weights: np.ndarray, var: np.ndarray, least: np.ndarray, given: bool
    ) -> None:
        self.y, self.weights, self.least, self.given = y, weights, least, given
        self.count = self.freedom = np.broadcast_to(weights > 0, y.shape).sum(1, keepdims=True)
        self.most = np.maximum(
            2 * (weights * abs2(y)).sum(1, keepdims=True) / self.count, 2 * least
        )
        self._set(var)

    def resample(self, fit: Regression, draws: Draws) -> None:
        used = fit.prior_var > 0
        followed = used - fit.variances() / np.where(used, fit.prior_var, 1)
        self.freedom = np.maximum(self.count - followed.sum(1, keepdims=True), 0.1)
        energy = (self.weights * abs2(self.y - fit.fitted())).sum(1, keepdims=True)
        shape = self.half * self.freedom
        var = self.half * energy / draws.gamma(shape)
        if self.given:
            plausible = self.half * energy < special.gammainccinv(shape, 1e-6) * self.least
            var = np.where(plausible, 0, var)
        # The draw is exact only near the current value. `fmin` also rescues a chain from NaN.
        self._set(np.fmax(np.fmin(var, 100 * self.var), fit.rounding() / self.count))

    def log_likelihood(self, fit: Regression) -> np.ndarray:
        scales = np.log(np.where(self.precision > 0, self.precision * self.half / np.pi, 1))
        misfit = (self.precision * abs2(self.y - fit.fitted()) - scales).sum(1)
        width = np.sqrt(2 * np.pi * np.e / (self.half * np.maximum(self.freedom, 1)))
        log_occam = 0 if self.given else np.log(width / np.log(self.most / self.least))[:, 0]
        return log_occam - self.half * (misfit + fit.complexity)

    def estimates(self) -> dict[str, np.ndarray]:
        return {} if self.given else {"noise_var": self.var}

    def _set(self, var: np.ndarray) -> None:
        # On a grid, so that a slight change in y leaves the chain as it was.
        steps = np.round(8 * np.log2(np.clip(var, self.least, self.most) / self.least))
        self.var = self.least * np.exp2(steps / 8)
        self.precision = self.weights / self.var


class Arrays(PerChain):
    """Named arrays."""

    def __init__(self, **arrays: np.ndarray) -> None:
        vars(self).update(arrays)


class Sites(Noise):
    """Any channel, by expectation propagation: each measurement is replaced by the Gaussian one
    that says the same to a chain's current posterior.

    `observed` is the channel's encoding of y, and `unit` (chains, 1) takes z to its units.
    Parameters that have bounds in `low` and `high` are drawn, and those in `em` follow EM.
    """

    by_measurement = True

    def __init__(
        self,
        channel: Channel,
        observed: np.ndarray,
        unit: np.ndarray,
        params: Arrays,
        low: Arrays,
        high: Arrays,
        em: MStep,
        o: np.ndarray,
        v: np.ndarray,
    ) -> None:
        """Start from the belief z ~ N(o, v), each (chains, m)."""
        self.y, self.precision = np.zeros_like(o), np.zeros_like(v)
        self.channel, self.observed, self.unit = channel, observed, unit
        self.params, self.low, self.high, self.em = params, low, high, em
        self._match(o, v, 1.0)

    def resample(self, fit: Regression, draws: Draws) -> None:
        o, v = self._cavity(fit)
        for name in vars(self.low):
            self._redraw(name, o, v, draws)
        if self.em.pools:
            update = functools.partial(self.channel.update, em=self.em)
            vars(self.params).update(
                {k: t.numpy() for k, t in self._call(update, o, v, vars(self.params)).items()}
            )
        tensors = {name: torch.from_numpy(value) for name, value in vars(self.params).items()}
        if (mixture := self.channel.as_mixture(tensors)) is None:
            self._match(o, v, _DAMPING)
        else:
            shares, variances = (t.numpy() for t in mixture)
            self._classify(o, v, shares, variances / self.unit**2, fit, draws)

    def log_likelihood(self, fit: Regression) -> np.ndarray:
        """The expected log-likelihood less the divergence, which needs no fixed point."""
        z_var = np.maximum(fit.fitted_variance(), 0)
        v = z_var + self._least_width()
        each = self._call(self.channel.log_normaliser, fit.fitted(), v, vars(self.params)).numpy()
        return each.sum(1) - self.half * (fit.complexity - (self.precision * z_var).sum(1))

    def estimates(self) -> dict[str, np.ndarray]:
        return {name: getattr(self.params, name) for name in (*vars(self.low), *self.em.pools)}

    def _cavity(self, fit: Regression) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each z, given the other measurements."""
        z, z_var = fit.fitted(), fit.fitted_variance()
        v = (
            np.maximum(z_var / np.maximum(1 - self.precision * z_var, 1e-9), 0)
            + self._least_width()
        )
        return z - v * self.precision * (self.y - z), v

    def _least_width(self) -> np.ndarray:
        """Quadrature finds no slope or curvature on a belief without width."""
        return 1e-6 / (self.precision + self.y.shape[1])

    def _match(self, o: np.ndarray, v: np.ndarray, share: float) -> None:
        q, u = (t.numpy() for t in self._call(self.channel, o, v, vars(self.params)))
        q, u = q * self.unit, u * self.unit**2
        # Any precision can match the mean. Where the channel is not log-concave, or is nearly flat,
        # one that is too low would pull z far beyond y.
        precision = np.where(u > 0, u / np.maximum(1 - u * v, 1e-9), -u)
        precision = np.maximum(precision, 0.1 * abs(q) * np.sqrt(o.shape[1]) + 1e-6)
        weighted = precision * o + q * (1 + precision * v)
        weighted = share * weighted + (1 - share) * self.precision * self.y
        precision = share * precision + (1 - share) * self.precision
        sound = np.isfinite(weighted + precision)
        self.precision = np.where(sound, precision, 1e-6)
        self.y = np.where(sound, weighted / precision, 0)

    def _classify(
        self,
        o: np.ndarray,
        v: np.ndarray,
        shares: np.ndarray,
        variances: np.ndarray,
        fit: Regression,
        draws: Draws,
    ) -> None:
        """Draw the component that each measurement's noise came from, which needs no matching."""
        self.y = self.observed / self.unit
        least = np.fmax(fit.rounding(), 1e-14) / o.shape[1]  # which rescues a chain from NaN
        variances = np.maximum(variances, least) + np.zeros_like(v)
        fits = np.log(shares) - self.half * (
            abs2(self.y - o) / (v + variances) + np.log(v + variances)
        )
        chosen, _ = choose(np.moveaxis(fits, 0, -1), draws.uniform(o.shape[1]))
        drawn, narrow = np.take_along_axis(variances, chosen[None], 0)[0], variances.min(0)
        mistaken = mistaken_rows(fit.design, drawn > narrow, self.y - o, np.sqrt(narrow + v))
        other = np.where(drawn > narrow, narrow, variances.max(0))
        self.precision = 1 / np.where(mistaken, other, drawn)

    def _redraw(self, name: str, o: np.ndarray, v: np.ndarray, draws: Draws) -> None:
        """Choose among a few values, evenly spaced in their logarithm around the current one."""
        count, each, (spacing, place, choice) = 4, np.arange(len(o)), draws.uniform(3).T
        steps = (np.arange(count)[:, None] - (count * place).astype(int)) * 0.2 * 15**spacing
        values = getattr(self.params, name) * np.exp(steps)[..., None]
        params = {k: np.concatenate([p] * count) for k, p in vars(self.params).items()}
        params[name] = values.reshape(-1, 1)
        many = self.take(np.tile(each, count))
        o, v = np.tile(o, (count, 1)), np.tile(v, (count, 1))
        fits = many._call(self.channel.log_normaliser, o, v, params)
        low, high = getattr(self.low, name), getattr(self.high, name)
        fits = np.nan_to_num(fits.numpy().sum(1).reshape(count, -1), nan=-1e300, neginf=-1e300)
        fits[((values < 0.999 * low) | (values > 1.001 * high))[..., 0]] = -np.inf
        setattr(self.params, name, values[choose(fits.T, choice)[0], each])

    def _call(self, function: Callable, o: np.ndarray, v: np.ndarray, params: dict) -> Any:
        arguments = (self.observed, o * self.unit, v * self.unit**2)
        tensors = {name: torch.from_numpy(value) for name, value in params.items()}
        return function(*map(torch.from_numpy, arguments), tensors)
