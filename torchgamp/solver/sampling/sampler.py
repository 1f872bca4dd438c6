"""From a problem's tensors to the sampler's arrays, and back."""

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, halves, least_noise
from torchgamp._utils.tensors import map_tensors, match_precision, working_dtype
from torchgamp.channels import Channel
from torchgamp.layers import Parameters, Problem, State
from torchgamp.priors import Prior
from torchgamp.solver.sampling.chains import Chains
from torchgamp.solver.sampling.draws import CHAINS, Draws
from torchgamp.solver.sampling.noise import Arrays, GaussianNoise, Noise, Sites
from torchgamp.solver.sampling.regression import Design
from torchgamp.solver.sampling.run import run
from torchgamp.solver.sampling.slabs import GivenSlab, InferredSlab
from torchgamp.solver.sampling.supports import GivenOdds, InferredOdds


class Sampler:
    def __init__(self, prior: Prior, channel: Channel, problem: Problem, given: Parameters, fitted: State, most: int) -> None:
        self.prior, self.channel, self.em, self.most = prior, channel, problem.em, most
        self.like, self.batch = problem.energy, len(problem.y)
        self.y = _double(problem.y)
        self.given, self.params = map_tensors(_double, (given, fitted.params))
        self.params = self.params.updated(*[{k: v for k, v in part.items() if not problem.em.updates((name, k))} for name, part in zip(given._fields, self.given)])
        A = _double(problem.operator.to_matrix(self.like)).to(self.y.dtype)
        A = A.reshape(A.shape[-2:])
        self.m, self.n = A.shape
        gains = abs2(A).sum(0)
        self.typical = gains[gains > 0].sqrt().mean()
        self.norms = torch.where(gains > 0, gains, self.typical**2).sqrt()
        self.A = A / self.norms
        self.energy = floored(channel.energy(self.y))
        self.unit = (self.energy * self.m).sqrt()
        self.sizes = self.unit / self.norms  # of x, for each unit of the sampler's values
        self.mixture = prior.as_mixture(self.params.prior, self.em.prior, self.y.is_complex())
        self.design = Design(self.A.numpy(force=True))

    def run(self, starts: list[State]) -> tuple[State, Tensor, np.ndarray]:
        draws, values = Draws(self.batch), self._start_values(starts)
        with torch.no_grad():
            chains = Chains(self.design, self._slab(), self._odds(), self._noise(values), _rounded(values), self.most, self.prior.non_negative, draws)
            pieces = list(run(chains, draws, self.norms.numpy(force=True) ** -2.0))
        order = np.concatenate([rows for rows, *_ in pieces]).argsort()

        def joined(get) -> Tensor:
            return torch.from_numpy(np.concatenate([get(a) for _, a, _ in pieces])[order])

        mean, var, support = joined(lambda a: a.mean), joined(lambda a: a.var), joined(lambda a: a.support)
        log_evidence = joined(lambda a: a.log_evidence)[:, None]
        estimates = {k: joined(lambda a: a.estimates[k]) for k in pieces[0][1].estimates}
        if self.channel.gaussian:
            estimates = {k: v * self.unit**2 for k, v in estimates.items()}
            log_evidence = log_evidence - 2 * halves(mean) * self.count * self.unit.log()
        x, x_var = mean * self.sizes, var * self.sizes**2
        x = x * torch.from_numpy(self.design.gains > 0) if self.mixture.shapes else x
        x = x.clamp_min(0) if self.prior.non_negative else x
        # Messages from which the prior's own EM can find its parameters.
        r = x / support.clamp_min(0.5)
        r_var = floored(torch.maximum(x_var, (x_var * support).sum(-1, keepdim=True) / floored(support.sum(-1, keepdim=True))))
        state = State(x, x_var, support.clamp(0, 1), r, r_var, self.params.updated(channel=estimates))
        state, log_evidence = map_tensors(lambda t: match_precision(t, self.like), (state, log_evidence.nan_to_num(-np.inf, -np.inf, -np.inf)))
        return state, log_evidence, np.concatenate([np.full(len(rows), t) for rows, _, t in pieces])[order]

    def _start_values(self, starts: list[State]) -> np.ndarray:
        values = np.zeros((self.batch, CHAINS, self.n), self.design.columns.dtype)
        room = max(1, min(self.most, int(0.85 * self.m)))
        sizes = self.sizes.numpy(force=True)
        for signal, estimates in enumerate(starts):
            for chain in range(CHAINS - 2):
                x, support = (t.numpy(force=True) for t in estimates[chain % len(estimates) if chain % 2 else 0 if chain < 4 else -1])
                x = np.where((support > 0.5) & (abs(x) < 1e3 * sizes[signal]), x, 0) / sizes[signal]
                x[np.argsort(-abs(x))[room:]] = 0
                values[signal, chain] = self._independent(x)
        if self.n <= min(self.most, self.m) and self.channel.gaussian:
            y = (self.y / self.unit).numpy(force=True)
            values[:, -2] = [self._independent(x) for x in np.linalg.lstsq(self.design.columns.T, y.T, rcond=1e-4)[0].T]
        values *= (self.mixture.activity > 0).numpy(force=True)[:, None] | ("weights" in self.em.prior)
        return values.reshape(-1, self.n)

    def _independent(self, x: np.ndarray) -> np.ndarray:
        """The same Ax from columns that do not depend on each other."""
        active = np.flatnonzero(x)
        if len(active) < 2:
            return x
        columns = self.design.columns[active].T
        factor = np.linalg.qr(columns, mode="r")
        kept = np.abs(factor.diagonal()) > 1e-5
        if kept.all():
            return x
        values = np.zeros_like(x)
        values[active[kept]] = np.linalg.lstsq(columns[:, kept], columns @ x[active], rcond=1e-4)[0]
        return values

    def _slab(self) -> GivenSlab:
        if self.mixture.shapes:
            return InferredSlab(self.mixture.shapes, (self.norms / self.typical).numpy(force=True), self.batch * CHAINS)
        share, mean, var = self.mixture.components
        tables = floored(share).log().expand(len(var), -1, -1), mean / self.sizes, var / self.sizes**2
        return GivenSlab(*[self._per_chain(t.transpose(0, 1)) for t in tables])

    def _odds(self) -> GivenOdds:
        activity = self.mixture.activity.expand(self.batch, self.n)
        if not self.mixture.free_density:
            return GivenOdds(self._per_chain(activity.logit().clamp_max(700)))
        weights = self.params.prior["weights"].expand(self.batch, self.n).numpy(force=True)
        if self.params.prior["weights"].shape[-1] == 1 or "weights" in self.em.prior:
            return InferredOdds(np.ones((self.batch, 1, self.n)), np.zeros((self.batch, 1)), CHAINS)
        return InferredOdds(np.stack([weights, np.sign(weights)], 1), np.log(np.full((self.batch, 2), 0.5)), CHAINS)

    def _noise(self, values: np.ndarray) -> Noise:
        z = values @ self.design.columns
        if not self.channel.gaussian:
            ranges = {k: v for k, v in self.channel.ranges(self.energy).items() if self.em.channel.is_free(k)}
            low, high = ({k: self._per_chain(v[i]) for k, v in ranges.items()} for i in (0, 1))
            params = {k: self._per_chain(v) for k, v in self.params.channel.items()}
            fresh = self.channel.start({}, self.energy) | {"noise_var": 0.1 * self.energy}
            empty = ~values.any(1, keepdims=True)
            for k in ranges:
                params[k] = np.clip(np.where(empty, self._per_chain(fresh[k]), _rounded(params[k])), low[k], high[k])
            v = np.broadcast_to(np.where(empty, 1, 0.02) / self.m, z.shape).copy()
            return Sites(self.channel, self._per_chain(self.y), self._per_chain(self.unit), Arrays(**params), Arrays(**low), Arrays(**high), _rounded(values) @ self.design.columns, v)
        y = self._per_chain(self.y / self.unit)
        measured = self.design.squares.any(1)
        self.count = measured.sum()
        measured = np.tile(measured[:1] if measured.all() else measured, (len(y), 1)) * 1.0
        least = np.full((len(y), 1), least_noise(self.like) / self.m)
        given = not self.em.channel.is_free("noise_var")
        if given:
            var = np.maximum(self._per_chain(self.params.channel["noise_var"] / self.unit**2), least)
            least = np.exp(np.log(var).mean(1, keepdims=True))
            measured = measured * least / var
        freedom = np.maximum(self.m - np.count_nonzero(values, axis=1, keepdims=True), 1)
        left = (abs(y - z) ** 2).sum(1, keepdims=True) / freedom
        return GaussianNoise(y, measured, _rounded(np.clip(left, 1e-6 / self.m, 0.3 / self.m)), least, given)

    def _per_chain(self, values: Tensor) -> np.ndarray:
        return values.expand(self.batch, *values.shape[1:]).numpy(force=True).repeat(CHAINS, 0)


def _rounded(values: np.ndarray) -> np.ndarray:
    """To about two digits, so that the rounding errors of an earlier run change nothing."""
    if values.dtype.kind == "c":
        return _rounded(values.real) + 1j * _rounded(values.imag)
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.round(32 * fraction) / 32, exponent)


def _double(x: Tensor) -> Tensor:
    return x.to("cpu", working_dtype(x.dtype, torch.float64))
