"""From a problem's tensors to the sampler's arrays, and back.

The sampler runs on the host in double precision, with unit columns and a y of about unit norm.
"""

import functools

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, halves, least_noise, log_odds
from torchgamp._utils.tensors import in_double, leaves, map_tensors, match_precision
from torchgamp.channels import Channel
from torchgamp.layers import Parameters, Problem, State
from torchgamp.priors import Prior
from torchgamp.solver.sampling.chains import Chains
from torchgamp.solver.sampling.draws import CHAINS, Draws
from torchgamp.solver.sampling.gradient import Inputs, differentiable
from torchgamp.solver.sampling.noise import Arrays, GaussianNoise, Noise, Sites
from torchgamp.solver.sampling.regression import Design
from torchgamp.solver.sampling.run import Average, run
from torchgamp.solver.sampling.slabs import GivenSlab, InferredSlab
from torchgamp.solver.sampling.starts import rounded, start_values
from torchgamp.solver.sampling.supports import GivenOdds, InferredOdds

_FITTED_WEIGHTS = 4.0  # nats against them, besides half of what they gain


class Sampler:
    """For signals that share A. `params` holds the given values, and EM's for the others."""

    def __init__(
        self, prior: Prior, channel: Channel, problem: Problem, params: Parameters
    ) -> None:
        self.prior, self.channel, self.em, self.like = prior, channel, problem.em, problem.energy
        self.batch, self.m, self.n = len(problem.y), problem.operator.m, problem.operator.n
        self.y, self.params = map_tensors(_double, (problem.y, params))
        A = _double(problem.operator.to_matrix(self.like)).to(self.y.dtype).reshape(self.m, self.n)
        gains = abs2(A).sum(0)
        typical = gains[gains > 0].sqrt().mean()
        norms = torch.where(gains > 0, gains, typical**2).sqrt()
        self.A, self.norms = A / norms, norms / typical
        self.energy = floored(channel.energy(self.y))
        self.unit = (self.energy * self.m).sqrt()  # (batch, 1) of y
        self.sizes = self.unit / norms  # (batch, n) of x
        self.design = Design(self.A.numpy(force=True))

        mixture = prior.as_mixture(self.params.prior, self.em.prior, self.y.is_complex())
        self.mixture, (share, mean, var) = mixture, mixture.components
        tables = (
            floored(share).log().expand(len(var), -1, -1),
            mean / self.sizes,
            var / self.sizes**2,
        )
        self.components = [table.transpose(0, 1) for table in tables]
        self.log_odds = log_odds(mixture.activity).clamp_max(700).expand(self.batch, self.n)

    def run(
        self, starts: list[list[tuple[Tensor, Tensor]]], most: int
    ) -> tuple[State, Tensor, np.ndarray]:
        """The posterior, the log-evidence (batch, 1) and the rounds (batch,).

        Each signal's `starts` are pairs of x and support, best first. At most `most` are active.
        """
        # On products this small, NumPy's threads only compete with those of torch.
        with (
            torch.no_grad(),
            np.errstate(all="ignore"),
            _thread_pools().limit(limits=1, user_api="blas"),
        ):
            values = np.concatenate([self._values(i, each, most) for i, each in enumerate(starts)])
            parts, draws = (self._slab(), self._odds(), self._noise(values)), Draws(self.batch)
            chains = Chains(
                self.design, *parts, rounded(values), most, self.prior.non_negative, draws
            )
            found = dict(run(chains, draws, self.norms.numpy(force=True) ** -2.0))
        averages = [found[signal] for signal in range(self.batch)]

        def column(values: list[float]) -> Tensor:
            return torch.from_numpy(np.array(values))[:, None]

        log_evidence = column([a.log_evidence for a in averages])
        estimates = {k: column([a.estimates[k] for a in averages]) for k in averages[0].estimates}
        if self.channel.gaussian:
            estimates = {name: value * self.unit**2 for name, value in estimates.items()}
            rows = self._measured().sum(1, keepdims=True)
            log_evidence = (
                log_evidence - 2 * halves(self.y) * torch.from_numpy(rows) * self.unit.log()
            )
        moments = [self._moments(signal, average) for signal, average in enumerate(averages)]
        mean, var, support = map(torch.stack, zip(*moments, strict=True))
        state = self._state(mean, var, support, estimates)
        state, log_evidence = map_tensors(
            lambda t: match_precision(t, self.like), (state, log_evidence)
        )
        return state, log_evidence, np.array([average.rounds for average in averages])

    def _state(self, mean: Tensor, var: Tensor, support: Tensor, estimates: dict) -> State:
        x, x_var, support = mean * self.sizes, var * self.sizes**2, support.clamp(0, 1)
        if self.mixture.shapes:  # an inferred mean is mostly sampling error
            x = x * torch.from_numpy(self.design.gains > 0)
        x = x.clamp_min(0) if self.prior.non_negative else x
        # Messages that say about the same, from which the prior's own EM can find its parameters.
        active = (x_var * support).sum(-1, keepdim=True) / floored(support.sum(-1, keepdim=True))
        r, r_var = x / support.clamp_min(0.5), floored(torch.maximum(x_var, active))
        return State(x, x_var, support, r, r_var, self.params.updated(channel=estimates))

    def _moments(self, signal: int, average: Average) -> tuple[Tensor, ...]:
        nothing = self.norms.new_zeros(self.batch, 1, self.n)
        _, mean, var = self.components
        prior = (nothing, nothing) if self.mixture.shapes else (mean, var.log())
        noise = self.unit.new_ones(1, 1)
        if "noise_var" in self.params.channel and not self.em.channel.is_free("noise_var"):
            noise = floored(self.params.channel["noise_var"]) / self.unit**2
        y = self.y / self.unit if self.channel.additive else nothing[:, :, 0]
        odds = self.log_odds.clamp_min(-700)
        if self.mixture.free_density:  # of which only the given weights are not EM's work
            weights = (
                self.params.prior["weights"]
                if "weights" not in self.em.prior
                else noise.detach()[:, :1]
            )
            odds = floored(weights).log().expand(-1, self.n)
        y, log_precision, odds, mean, log_var = (
            t[signal % len(t)] for t in (y, -noise.log(), odds, *prior)
        )
        log_sizes = self.norms.log() if self.mixture.shapes else nothing[0, 0]
        inputs = Inputs(self.A, y, log_precision, odds, mean, log_var, log_sizes)
        if any(t.requires_grad for t in leaves(inputs)):
            mean, var, support = differentiable(average, inputs)
        else:
            mean, var, support = map(torch.from_numpy, average[:3])
        precision = torch.from_numpy(np.median(average.samples[-1].given.precision, 0))
        precision = precision * (log_precision - log_precision.detach()).exp()
        return mean - _sampling_error(mean, var, self.A, precision), var, support

    def _values(self, signal: int, starts: list[tuple[Tensor, Tensor]], most: int) -> np.ndarray:
        estimates = [
            (_double(x * (p > 0.5)) / self.sizes[signal]).numpy(force=True) for x, p in starts
        ]
        y = (
            (self.y[signal] / self.unit[signal]).numpy(force=True)
            if self.channel.gaussian
            else None
        )
        allowed = self.log_odds[signal].isfinite().numpy() | ("weights" in self.em.prior)
        return start_values(self.design, estimates, y, most) * allowed

    def _slab(self) -> GivenSlab:
        if self.mixture.shapes:
            return InferredSlab(
                self.mixture.shapes, self.norms.numpy(force=True), self.batch * CHAINS
            )
        return GivenSlab(*map(self._per_chain, self.components))

    def _odds(self) -> GivenOdds:
        if not self.mixture.free_density:
            return GivenOdds(self._per_chain(self.log_odds))
        if self.mixture.activity.shape[-1] == 1:
            return InferredOdds(np.ones((self.batch, 1, self.n)), np.zeros((self.batch, 1)))
        weights = self.mixture.activity.expand(self.batch, self.n).numpy(force=True)
        if not self.em.prior.shapes.keys() & {"tau", "weights"}:
            return InferredOdds(np.stack([weights, np.sign(weights)], 1), np.zeros((self.batch, 2)))
        # Weights that were fitted to this signal must not count its entries in their own favour.
        shares = weights / weights.sum(1, keepdims=True)
        fitted = (weights * np.log(shares * self.n + 1e-300)).sum(1)
        profiles = np.stack([shares + 0.1 / self.n, np.ones_like(shares)], 1)
        return InferredOdds(
            profiles, np.stack([-np.round(0.5 * fitted) - _FITTED_WEIGHTS, 0 * fitted], 1)
        )

    def _noise(self, values: np.ndarray) -> Noise:
        if not self.channel.gaussian:
            return self._sites(values)
        y, weights = self._per_chain(self.y / self.unit), self._measured().repeat(CHAINS, 0) * 1.0
        weights = weights[:, :1] if weights.all() else weights
        least = np.full((len(y), 1), least_noise(self.like) / self.m)
        given = not self.em.channel.is_free("noise_var")
        if given:
            var = np.maximum(
                self._per_chain(self.params.channel["noise_var"] / self.unit**2), least
            )
            least = np.exp(np.log(var).mean(1, keepdims=True))
            weights = weights * least / var
        freedom = np.maximum(self.m - np.count_nonzero(values, axis=1, keepdims=True), 1)
        left = (abs(y - values @ self.design.columns) ** 2).sum(1, keepdims=True) / freedom
        return GaussianNoise(
            y, weights, rounded(np.clip(left, 1e-6 / self.m, 0.3 / self.m)), least, given
        )

    def _measured(self) -> np.ndarray:
        """(batch, m): not the empty rows, nor those that repeat another along with its noise."""
        measured = np.zeros((self.batch, self.m), dtype=bool)
        signature = np.round(self.design.conjugate @ np.cos(np.arange(self.n) ** 1.5), 10)
        for row, y in zip(measured, self.y.numpy(force=True), strict=True):
            pairs = np.stack([y.real, y.imag, signature.real, signature.imag], 1)
            row[np.unique(pairs, axis=0, return_index=True)[1]] = True
            # Without noise, repeats are expected to agree, and y then takes few values.
            row |= len(np.unique(y)) < row.sum()
        return measured & self.design.squares.any(1)

    def _sites(self, values: np.ndarray) -> Sites:
        ranges = self.channel.ranges(self.energy)
        ranges = {name: ends for name, ends in ranges.items() if self.em.channel.is_free(name)}
        low, high = ({k: self._per_chain(ends[i]) for k, ends in ranges.items()} for i in (0, 1))
        params = {name: self._per_chain(value) for name, value in self.params.channel.items()}
        # A chain that starts from nothing needs loud noise to find its first entries.
        fresh, empty = self.channel.start({}, 10 * self.energy), ~values.any(1, keepdims=True)
        for name in ranges:
            value = np.where(empty, self._per_chain(fresh[name]), rounded(params[name]))
            params[name] = np.clip(value, low[name], high[name])
        o = rounded(values) @ self.design.columns
        v = np.where(empty, 1, 0.02) / self.m + np.zeros(o.shape)
        em = self.em.channel.without(*ranges, *self.em.channel.shapes)
        observed, unit = self._per_chain(self.y), self._per_chain(self.unit)
        return Sites(
            self.channel, observed, unit, Arrays(**params), Arrays(**low), Arrays(**high), em, o, v
        )

    def _per_chain(self, values: Tensor) -> np.ndarray:
        return values.expand(self.batch, *values.shape[1:]).numpy(force=True).repeat(CHAINS, 0)


def _sampling_error(mean: Tensor, var: Tensor, A: Tensor, precision: Tensor) -> Tensor:
    """The part of `mean` (n,) that is likely chance, with each chain as one independent draw.

    Small means on similar columns add up, so Ax may move only as far as its own sampling error.
    """
    squares = CHAINS * abs2(mean)
    error = mean * (var / floored(var + squares)) * (squares * precision.mean() < 1)
    return error / (CHAINS * (abs2(A @ error) * precision).sum()).clamp_min(1)


def _double(x: Tensor) -> Tensor:
    return in_double(x.cpu())


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
