"""What the drivers need from an algorithm: one pure iteration, state to state."""

import math
from typing import Any, Literal, NamedTuple

from torch import Tensor

from torchgamp.channels import AWGN, Channel
from torchgamp.numerics import abs2, l1_minimax, row_mean
from torchgamp.operators import Operator
from torchgamp.parameters import EM, Domain, Estimator, Params, Part, Role, slot
from torchgamp.priors import BernoulliGauss, Posterior, Prior
from torchgamp.tensors import without_autocast

Variance = Literal["uniform", "entry"]


class Problem(NamedTuple):
    """What stays the same in every iteration. Tensors lead with the batch, or 1 if shared."""

    y: Tensor  # (batch, ..., m) as encoded by the channel
    operator: Operator
    squared_norm: Tensor  # (·, 1) ‖A‖²_F
    energy: Tensor  # (batch, 1) the mean |z|² that y suggests
    signal_energy: Tensor  # (batch, 1) the mean |x|² that y suggests
    shape: tuple[int, ...]  # of one signal; layers see it flattened to n
    em: Estimator
    prepared: Any = None  # whatever `Layer.prepare` works out for its own use


class State(NamedTuple):
    """What one iteration hands to the next. Tensors are (batch, n) unless noted."""

    x: Tensor
    x_var: Tensor
    support: Tensor
    r: Tensor  # what the prior denoised, x + N(0, r_var)
    r_var: Tensor  # (batch, 1 or n)
    params: Params
    memory: Any  # the algorithm's own messages, a named tuple


class Guess(NamedTuple):
    """A warm start."""

    x: Tensor  # (batch, n)
    x_var: Tensor  # (batch, 1 or n)
    params: Params  # start values for EM
    usable: Tensor  # (batch, 1) booleans; the other signals start cold


class Layer(Part):
    """One iteration of a message-passing algorithm.

    `damping` is the share of each new message that is kept, so 1 means none. `step` scales the
    correction that the measurements make to r, and `inflation` the variance that goes with it.
    Each may be a number, a tensor or `Learn`.
    """

    name: str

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

    def prepare(self, problem: Problem, owner: Any = None) -> Problem:
        """Check that the parts fit, and do the work that all iterations share.

        `owner` is the object that the user passed as A; decompositions live as long as it does.
        """
        return problem

    def start(self, problem: Problem, params: Params, guess: Guess | None = None) -> State:
        """The state before the first iteration: the prior's moments, or `guess`.

        Values that `params` lacks are taken from the data.
        """
        params = self._completed(params, problem)
        batch, n = problem.y.shape[0], problem.operator.n
        mean, var = self.prior.moments(params, problem.signal_energy, problem.y.is_complex())
        if guess is not None:
            mean, var = guess.x.where(guess.usable, mean), guess.x_var.where(guess.usable, var)
            params = params | {k: v.where(guess.usable, params[k]) for k, v in guess.params.items()}
        x = mean.to(problem.y.dtype).expand(batch, n).contiguous()
        x_var = var.expand(batch, n).contiguous()
        r_var = x_var.mean(-1, keepdim=True)
        state = State(x, x_var, x_var.new_ones(batch, n), x.clone(), r_var, params, None)
        return self._begin(state, problem, guess)

    def forward(self, state: State, problem: Problem) -> State:
        with without_autocast(state.x):
            return self._iterate(state, problem)

    def _completed(self, params: Params, problem: Problem) -> Params:
        delta = min(problem.operator.m / problem.operator.n, 0.9)
        params = self.prior.start(params, problem.signal_energy, delta * l1_minimax(delta)[0])
        energy = problem.energy
        if not self.channel.additive:  # y may hide the size of z, as signs do
            mean, var = self.prior.moments(params, problem.signal_energy, problem.y.is_complex())
            energy = energy * row_mean(abs2(mean) + var) / problem.signal_energy
        params = self.channel.start(params, energy)
        # Estimates begin in the shape that EM returns, so that the state's structure is fixed.
        widths = {name: math.prod(problem.em.shapes.get(name, ())) for name in problem.em.pools}
        return params | {
            name: params[name].expand(problem.y.shape[0], width if width > 1 else -1).contiguous()
            for name, width in widths.items()
        }

    def _begin(self, state: State, problem: Problem, guess: Guess | None) -> State:
        """Add the algorithm's memory to the first state."""
        raise NotImplementedError

    def _iterate(self, state: State, problem: Problem) -> State:
        raise NotImplementedError

    def _denoise(
        self, r: Tensor, r_var: Tensor, params: Params, problem: Problem
    ) -> tuple[Posterior, Params]:
        """The prior's posterior, and the parameters after its EM step."""
        posterior = self.prior(r, r_var, params, problem.shape)
        return posterior, params | self.prior.update(posterior, params, problem.em)


def corrected(value: Tensor, name: str, params: Params) -> Tensor:
    """`value` times the layer's correction `name`, if it has one."""
    return value * params[name] if name in params else value


def _correction(name: str, domain: Domain, value: Any) -> Any:
    if isinstance(value, EM):
        raise ValueError(f"{name} cannot be estimated by EM; give a number or Learn(start)")
    return None if value is None else slot(Role(name, domain), value)
