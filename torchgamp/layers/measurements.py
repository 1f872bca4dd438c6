"""How the linear step sees y: as it is, or through the Gaussian measurements that say the same."""

from typing import NamedTuple

from torch import Tensor

from torchgamp._utils.numerics import blend, floored, log_normal
from torchgamp.channels import Channel
from torchgamp.layers.linear import Message, Rotated, rotate
from torchgamp.layers.state import Problem
from torchgamp.layers.symmetry import positive_on_average
from torchgamp.parameters import Params


class Observation(NamedTuple):
    """y = Ax + N(0, noise)."""

    y: Tensor  # (batch, m)
    data: Rotated
    noise: Tensor  # (batch, 1)


class Direct(NamedTuple):
    """White Gaussian noise, whose variance the linear step finds itself."""

    def observe(
        self, channel: Channel, params: Params, problem: Problem
    ) -> tuple[Observation, Params]:
        """The measurements, and the channel's parameters after any EM step."""
        return Observation(problem.y, problem.prepared.data, params["noise_var"]), params

    def tunes_noise(self, problem: Problem) -> bool:
        return "noise_var" in problem.em.channel

    def after(
        self, seen: Observation, message: Message, problem: Problem, damping: Tensor | None
    ) -> "Direct":
        return self

    def correction(
        self, channel: Channel, seen: Observation, params: Params, problem: Problem
    ) -> Tensor | float:
        """What turns the evidence of `seen` into that of y."""
        return 0.0


class Equivalent(NamedTuple):
    """Any channel, given the linear step's belief z ~ N(o, v)."""

    o: Tensor  # (batch, m)
    v: Tensor  # (batch, 1)

    def observe(
        self, channel: Channel, params: Params, problem: Problem
    ) -> tuple[Observation, Params]:
        found, o, v = problem.prepared.linear.spectrum, self.o, self.v
        params = params | channel.update(problem.y, o, v, params, problem.em.channel)
        q, u = channel(problem.y, o, v, params)
        u = positive_on_average(u, q, v, channel)
        learned = ((u * found.measured).sum(-1, keepdim=True) * v / found.measurements).clamp(
            1e-4, 1 - 1e-6
        )
        y = (o + q * (v / learned)) * found.measured
        return Observation(y, rotate(y, found), v * (1 - learned) / learned), params

    def tunes_noise(self, problem: Problem) -> bool:
        return False

    def after(
        self, seen: Observation, message: Message, problem: Problem, damping: Tensor | None
    ) -> "Equivalent":
        found = problem.prepared.linear.spectrum
        left = message.noise * message.whitened  # y less the estimate of z
        if found.basis is not None:
            left = seen.y + found.basis.rmatvec(left - seen.data.y)
        unfitted = (1 - message.fitted / found.measurements).clamp(min=1e-5)
        v = floored(message.noise * message.fitted / (found.measurements * unfitted))
        return Equivalent(
            blend(self.o, seen.y - left / unfitted, damping), blend(self.v, v, damping)
        )

    def correction(
        self, channel: Channel, seen: Observation, params: Params, problem: Problem
    ) -> Tensor | float:
        measured = problem.prepared.linear.spectrum.measured
        actual = channel.log_normaliser(problem.y, self.o, self.v, params)
        assumed = log_normal(seen.y - self.o, self.v + seen.noise)
        each = (
            actual - assumed * measured if not channel.additive else (actual - assumed) * measured
        )
        return each.sum(-1, keepdim=True)
