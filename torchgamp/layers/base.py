"""What the drivers need from an algorithm: one pure iteration, state to state."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, halves, l1_minimax, least_noise, row_mean
from torchgamp._utils.precision import without_autocast
from torchgamp._utils.tensors import can_inspect
from torchgamp.channels import AWGN, Channel
from torchgamp.layers.evidence import prior_share
from torchgamp.layers.state import Guess, Key, Parameters, Problem, State
from torchgamp.layers.symmetry import is_symmetric, row_gains, spectral_guess
from torchgamp.operators import Operator
from torchgamp.parameters import EM, Domain, MStep, Params, Part, Role, Slot, slot
from torchgamp.priors import BernoulliGauss, Posterior, Prior

Variance = Literal["uniform", "entry"]

# With less of each new residual, r would at first be near zero and claim to be precise, and EM
# would conclude that there is no signal.
_LEAST_DAMPING = 0.1


class Layer(Part):
    """One iteration of a message-passing algorithm.

    `damping` is the share of each new message that is kept, so 1 means none. `step` scales the
    correction that the measurements make to r, and `inflation` the variance that goes with it.
    Each may be a number, a tensor or `Learn`.
    """

    name = "custom"
    needs_gaussian_noise = False
    reweights = False  # it takes a `reweighted` prior
    # Set by the layers for images, whose latest iterate is their best: the factor on `tol`.
    descent: float | None = None
    blocks = 1  # of rows, after each of which it denoises
    variances: tuple[Variance, ...] = ("uniform", "entry")  # those that it offers

    def __init__(
        self,
        prior: Prior | None = None,
        channel: Channel | None = None,
        *,
        variance: Variance = "uniform",
        damping: Any = None,
        step: Any = None,
        inflation: Any = None,
    ) -> None:
        super().__init__()
        if not (prior is None or isinstance(prior, Prior)):
            raise TypeError(
                f"prior must be a prior such as BernoulliGauss(), not {type(prior).__name__}; "
                "wrap a slab in SpikeSlab and a network in Denoiser"
            )
        if not (channel is None or isinstance(channel, Channel)):
            raise TypeError(
                f"channel must be a channel such as AWGN(var), not {type(channel).__name__}"
            )
        if variance not in ("uniform", "entry"):
            raise ValueError(f"variance must be 'uniform' or 'entry', not {variance!r}")
        self.prior = BernoulliGauss() if prior is None else prior
        self.channel = AWGN() if channel is None else channel
        self.variance = variance
        self.damping = _correction("damping", Domain.SHARE, damping)
        self.step = _correction("step", Domain.POSITIVE, step)
        self.inflation = _correction("inflation", Domain.POSITIVE, inflation)

    def keyed_slots(self) -> Iterator[tuple[Key, Slot]]:
        """Every slot, with its place in `Parameters`."""
        inner = {"prior": list(self.prior.slots()), "channel": list(self.channel.slots())}
        taken = {id(slot) for slots in inner.values() for slot in slots}
        for part, slots in (
            inner | {"layer": [s for s in self.slots() if id(s) not in taken]}
        ).items():
            for each in slots:
                yield (part, each.role.name), each

    def check(self, operator: Operator) -> None:
        """Raise if this layer does not fit its parts or `operator`."""
        if self.reweights != self.prior.reweighted:
            raise ValueError(
                f"algorithm={self.name!r} does not work with {type(self.prior).__name__}: "
                "'irls' and ImagePrior need each other; leave algorithm out"
            )
        if self.needs_gaussian_noise and not self.channel.gaussian:
            remedy = "leave channel out" if self.descent else "use algorithm='gamp' or 'auto'"
            raise ValueError(f"algorithm={self.name!r} needs the AWGN channel; {remedy}")
        if self.variance not in self.variances:
            raise ValueError(f"algorithm={self.name!r} needs variance={self.variances[0]!r}")

    def prepare(self, problem: Problem) -> Problem:
        """Do the work that all iterations share."""
        return problem

    def has_slow_modes(self, problem: Problem) -> bool:
        """Whether the last of the error goes in steps that are far smaller than the error."""
        return False

    def is_recordable(self, problem: Problem) -> bool:
        """Whether a CUDA graph can hold an iteration on this prepared problem."""
        return True

    def start(self, problem: Problem, params: Parameters, guess: Guess | None = None) -> State:
        """The state before the first iteration: the prior's moments, or `guess`.

        Values that `params` lacks are taken from the data.
        """
        params = self.completed(params, problem)
        batch, n = problem.y.shape[0], problem.operator.n
        mean, var = self.prior.moments(params.prior, problem.signal_energy, problem.y.is_complex())
        guess = self._off_zero(guess, problem, params)
        if guess is not None:
            mean, var = guess.x.where(guess.usable, mean), guess.x_var.where(guess.usable, var)
            values = dict(params.items())
            for key, value in guess.params.items():
                usable = guess.usable.reshape(-1, *[1] * (value.ndim - 1))
                values[key] = value.where(usable, values[key])
            params = Parameters.of(values)
        x = mean.to(problem.y.dtype).expand(batch, n).contiguous()
        x_var = var.expand(batch, n).contiguous()
        r_var = x_var.mean(-1, keepdim=True)
        state = State(x, x_var, x_var.new_ones(batch, n), x.clone(), r_var, params)
        return self.begin(state, problem, guess)

    def completed(self, params: Parameters, problem: Problem) -> Parameters:
        """`params` with start values from the data, in the shapes that EM returns."""
        delta = min(problem.operator.m / problem.operator.n, 0.9)
        prior = self.prior.start(params.prior, problem.signal_energy, delta * l1_minimax(delta)[0])
        energy, batch = problem.energy, problem.y.shape[0]
        if not self.channel.additive:  # y may hide the size of z, as signs do
            mean, var = self.prior.moments(prior, problem.signal_energy, problem.y.is_complex())
            energy = energy * row_mean(abs2(mean) + var) / problem.signal_energy
        return Parameters(
            _widened(prior, problem.em.prior, batch),
            _widened(self.channel.start(params.channel, energy), problem.em.channel, batch),
            params.layer,
        )

    def spectral_guess(self, problem: Problem, params: Parameters, seed: int = 0) -> Guess:
        """A start for a y that does not tell z from −z."""
        guess = spectral_guess(self.channel, problem, params.channel, self.inverse(problem), seed)
        mean, _ = self.prior.moments(params.prior, problem.signal_energy, problem.y.is_complex())
        overlap = (guess.x.conj() * mean).sum(-1, True).detach()  # a mean settles the sign
        return guess._replace(x=guess.x * torch.where(overlap == 0, 1, overlap.sgn()))

    def inverse(self, problem: Problem) -> Callable[[Tensor], Tensor]:
        """A linear map that takes Ax, (batch, m), to roughly x."""
        operator = problem.operator
        weights = min(operator.m, operator.n) / (problem.squared_norm * row_gains(problem))
        return lambda z: operator.rmatvec(z * weights)

    def begin(self, state: State, problem: Problem, guess: Guess | None) -> State:
        """Add the algorithm's memory to the first state."""
        return state

    def forward(self, state: State, problem: Problem) -> State:
        with without_autocast(state.x):
            return self.iterate(state, problem)

    def iterate(self, state: State, problem: Problem) -> State:
        """One iteration."""
        raise NotImplementedError

    def denoise(
        self, r: Tensor, r_var: Tensor, params: Parameters, problem: Problem, update: bool = True
    ) -> tuple[Posterior, Parameters]:
        """The prior's posterior, and the parameters, with `update` after its EM step."""
        posterior = self.prior(r, r_var, params.prior, problem.shape)
        if posterior.var.shape != r.shape:  # a linear denoiser has one variance for all entries
            posterior = Posterior(posterior.mean, posterior.var.expand(r.shape), *posterior[2:])
        new = self.prior.update(posterior, params.prior, problem.em.prior) if update else None
        return posterior, params.updated(new)

    def finished(self, state: State) -> State:
        """`state` without its memory, and with the probabilities of a discrete prior's points."""
        if not self.prior.discrete:
            return state._replace(memory=None)
        chances = self.prior.probabilities(state.r, state.r_var, state.params.prior)
        return state._replace(memory=None, probabilities=chances)

    def log_evidence(self, state: State, problem: Problem) -> Tensor:
        """The negative free energy of `state`, (batch, 1), which approximates log p(y)."""
        if state.r_var.shape[-1] == 1:  # the same floor as the measurements' share has
            least = (
                least_noise(state.r_var)
                * problem.signal_energy
                * problem.operator.n
                / problem.operator.m
            )
            state = state._replace(r_var=state.r_var.maximum(least))
        return prior_share(self.prior, state, problem) + self.expected_fit(state, problem)

    def expected_fit(self, state: State, problem: Problem) -> Tensor:
        """The measurements' share of `log_evidence`. The default is Bethe's, for an i.i.d. A."""
        return self._bethe_fit(*self.belief_about_z(state, problem), state, problem)

    def belief_about_z(self, state: State, problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
        """Ax, its variance under an i.i.d. A, and the scaled residual q that goes with both."""
        operator = problem.operator
        v = state.x_var.sum(-1, keepdim=True) * problem.squared_norm / (operator.m * operator.n)
        z = operator.matvec(state.x)
        return z, v, self._settled_residual(z, v, state, problem)

    def _off_zero(self, guess: Guess | None, problem: Problem, params: Parameters) -> Guess | None:
        """`guess`, completed for the signals that could not leave x = 0."""
        stuck = is_symmetric(self.channel, problem, params)
        if stuck is None:
            return guess
        stuck = stuck if guess is None else stuck & ~guess.usable
        if can_inspect(stuck) and not stuck.any():
            return guess
        new = self.spectral_guess(problem, params)._replace(usable=stuck)
        return new if guess is None else guess.or_else(new)

    def _bethe_fit(self, z: Tensor, v: Tensor, q: Tensor, state: State, problem: Problem) -> Tensor:
        wider = v + least_noise(v) * problem.energy
        each = self.channel.log_normaliser(problem.y, z - v * q, wider, state.params.channel)
        return (each + halves(z) * v * abs2(q)).sum(-1, keepdim=True)

    def _settled_residual(self, z: Tensor, v: Tensor, state: State, problem: Problem) -> Tensor:
        """The scaled residual q that goes with z = Ax, as GAMP's lines 4 to 7 would find it."""
        q = torch.zeros_like(z)
        for _ in range(8):
            q, _ = self.channel(problem.y, z - v * q, v, state.params.channel)
        return q


def _widened(params: Params, em: MStep, batch: int) -> Params:
    """Estimates begin in the shape that EM returns, so that the state's structure is fixed."""
    shapes = {name: params[name].shape[1:] for name in em.pools}
    shapes |= {name: torch.Size([math.prod(shape)]) for name, shape in em.shapes.items()}
    return params | {k: params[k].expand(batch, *shape).contiguous() for k, shape in shapes.items()}


def damping_of_measurements(params: Params) -> Tensor | None:
    """The damping for tensors that have no entries of x: the mean, if it is given per entry."""
    if "damping" not in params:
        return params.get("residual_damping")  # which `auto` may set, and leaves x alone
    return row_mean(params["damping"]).clamp_min(_LEAST_DAMPING)


def corrected(value: Tensor, name: str, params: Params) -> Tensor:
    """`value` times the layer's correction `name`, if it has one."""
    return value * params[name] if name in params else value


def _correction(name: str, domain: Domain, value: Any) -> Any:
    if isinstance(value, EM):
        raise ValueError(f"{name} cannot be estimated by EM; give a number or Learn(start)")
    return None if value is None else slot(Role(name, domain), value)
