"""Generalised AMP: Algorithm 1 of the paper."""

from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import blend, floored
from torchgamp.channels import Channel
from torchgamp.layers.base import Layer, corrected, damping_of_measurements
from torchgamp.layers.rows import Messages, Rows, own_values
from torchgamp.layers.state import Guess, Parameters, Problem, State
from torchgamp.layers.symmetry import positive_on_average
from torchgamp.operators import Operator
from torchgamp.parameters import Params
from torchgamp.priors import Prior

_UNKNOWN = 1e4  # times the energy of y: the variance of a block's z before its first turn


class GAMPMemory(NamedTuple):
    q: Tensor  # (batch, m) the scaled residual
    beliefs: tuple[tuple[Tensor, Tensor], ...] = ()  # o and v of each block but the first
    messages: tuple[Messages, ...] = ()  # from the same blocks to x


class Prepared(NamedTuple):
    whole: Rows
    blocks: tuple[Rows, ...]  # empty if there is just one


class GAMPLayer(Layer):
    """One iteration of Algorithm 1, followed by EM for the parameters that ask for it.

    With several `blocks` of rows, it denoises after each. The fixed point stays the same, and
    takes up to half as many passes over A.
    """

    name = "gamp"

    def __init__(
        self,
        prior: Prior | None = None,
        channel: Channel | None = None,
        *,
        blocks: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(prior, channel, **options)
        if not isinstance(blocks, Integral) or blocks < 1:
            raise ValueError(f"blocks must be a whole number from 1 up, not {blocks!r}")
        self.blocks = int(blocks)

    def check(self, operator: Operator) -> None:
        super().check(operator)
        if self.variance == "entry" and not operator.explicit and operator.squared() is None:
            raise ValueError(
                f"variance='entry' needs the entries of |A|², which {type(operator).__name__} "
                "does not offer; use variance='uniform' or a dense matrix"
            )
        if self.blocks > operator.m:
            raise ValueError(f"blocks is {self.blocks}, but A has {operator.m} rows; use fewer")
        if self.blocks > 1 and self.prior.joint:
            raise ValueError("blocks does not work with Joint; leave it out")

    def prepare(self, problem: Problem) -> Problem:
        whole = Rows.of(problem, by_entry=self.variance == "entry")
        blocks = whole.split(self.blocks) if self.blocks > 1 else ()
        return problem._replace(prepared=Prepared(whole, blocks))

    def begin(self, state: State, problem: Problem, guess: Guess | None) -> State:
        whole, q = problem.prepared.whole, state.x.new_zeros(len(state.x), problem.operator.m)
        # Where both signs are likely, the search for the residual swings between them.
        if guess is not None and not self.channel.may_be_symmetric:
            z, v = problem.operator.matvec(state.x), whole.output_variance(state.x_var)
            q = self._settled_residual(z, v, state, problem) * guess.usable
        if self.blocks == 1:
            return state._replace(memory=GAMPMemory(q))
        return state._replace(memory=self._first_memory(state, q, problem, guess))

    def iterate(self, state: State, problem: Problem) -> State:
        if self.blocks > 1:
            return self._by_blocks(state, problem)
        rows, own = problem.prepared.whole, state.params.layer

        o, v = rows.predicted(state.x, state.x_var, state.memory.q)  # lines 3 and 4
        params = self._with_channel_em(o, v, state.params, problem)
        q, u = self._residual(problem.y, o, v, state.memory.q, params.channel, own)  # lines 5 to 8
        s = floored(rows.precision(u)).reciprocal()  # line 9
        r = torch.addcmul(state.x, rows.operator.rmatvec(q), corrected(s, "step", own))  # line 10
        s = corrected(s, "inflation", own)
        posterior, params = self.denoise(r, s, params, problem)  # lines 11 and 12

        x = blend(state.x, posterior.mean, own.get("damping"))
        return State(x, posterior.var, posterior.support, r, s, params, GAMPMemory(q))

    def expected_fit(self, state: State, problem: Problem) -> Tensor:
        z, v = problem.operator.matvec(state.x), problem.prepared.whole.output_variance(state.x_var)
        return self._bethe_fit(z, v, state.memory.q, state, problem)

    def _with_channel_em(
        self, o: Tensor, v: Tensor, params: Parameters, problem: Problem
    ) -> Parameters:
        new = self.channel.update(problem.y, o, v, params.channel, problem.em.channel)
        return params.updated(channel=new)

    def _residual(
        self, y: Tensor, o: Tensor, v: Tensor, earlier: Tensor, params: Params, own: Params
    ) -> tuple[Tensor, Tensor]:
        """The damped q, and u."""
        q, u = self.channel.forward(y, o, v, params)
        u = positive_on_average(u, q, v, self.channel)
        return blend(earlier, q, damping_of_measurements(own)), u

    def _by_blocks(self, state: State, problem: Problem) -> State:
        """The same lines for each block, with r from the latest messages of all. EM runs once."""
        x, x_var, params, own = state.x, state.x_var, state.params, state.params.layer
        blocks, later = problem.prepared.blocks, Messages.sums_to_the_end(state.memory.messages)
        residuals, beliefs, messages, earlier = [], [], [], None
        for rows in blocks:
            q = state.memory.q[:, rows.span]
            o, v = rows.predicted(x, x_var, q)
            if rows is blocks[0] and problem.em.channel.pools:
                params = self._with_channel_em(*_joined((o, v), state.memory), params, problem)
            of_channel = own_values(params.channel, rows.span)
            q, u = self._residual(problem.y[..., rows.span], o, v, q, of_channel, own)
            message = rows.message(x, q, u, own.get("step"))
            earlier = message.plus(earlier)
            r, s = earlier.plus(later.pop() if later else None).moments()
            s = corrected(s, "inflation", own)
            posterior, params = self.denoise(r, s, params, problem, update=rows is blocks[-1])
            x, x_var = blend(x, posterior.mean, own.get("damping")), posterior.var
            residuals.append(q)
            beliefs.append((o, v))
            messages.append(message)
        memory = GAMPMemory(torch.cat(residuals, -1), tuple(beliefs[1:]), tuple(messages[1:]))
        return State(x, x_var, posterior.support, r, s, params, memory)

    def _first_memory(
        self, state: State, q: Tensor, problem: Problem, guess: Guess | None
    ) -> GAMPMemory:
        """A block has said nothing yet, unless there is a `guess`, which one alone would lose."""
        beliefs, messages = [], []
        for rows in problem.prepared.blocks[1:]:
            own, v = q[:, rows.span], rows.output_variance(state.x_var)
            beliefs.append((torch.zeros_like(own), v + _UNKNOWN * problem.energy))
            nothing = rows.precision(torch.zeros_like(v))
            message = Messages(torch.zeros_like(state.x), nothing)
            if guess is not None:
                o, v = rows.predicted(state.x, state.x_var, own)
                params = own_values(state.params.channel, rows.span)
                own, u = self._residual(problem.y[..., rows.span], o, v, own, params, {})
                message = Messages(*[t * guess.usable for t in rows.message(state.x, own, u)])
            messages.append(message)
        return GAMPMemory(q, tuple(beliefs), tuple(messages))


def _joined(first: tuple[Tensor, Tensor], memory: GAMPMemory) -> tuple[Tensor, Tensor]:
    """o and v for all rows, each (batch, m)."""
    beliefs = (first, *memory.beliefs)
    o, v = [o for o, _ in beliefs], [v.expand(o.shape) for o, v in beliefs]
    return torch.cat(o, -1), torch.cat(v, -1)
