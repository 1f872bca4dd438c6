"""What layers read and write."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from torchgamp.operators import Operator
from torchgamp.operators.cache import Cache
from torchgamp.parameters import MStep, Params

Key = tuple[str, str]  # a field of `Parameters`, and a name in it


class Parameters(NamedTuple):
    """The values of each part's parameters."""

    prior: Params
    channel: Params
    layer: Params

    def updated(
        self,
        prior: Params | None = None,
        channel: Params | None = None,
        layer: Params | None = None,
    ) -> "Parameters":
        return Parameters(
            self.prior | prior if prior else self.prior,
            self.channel | channel if channel else self.channel,
            self.layer | layer if layer else self.layer,
        )

    def items(self) -> Iterator[tuple[Key, Tensor]]:
        for part, values in zip(self._fields, self, strict=True):
            for name, value in values.items():
                yield (part, name), value

    @staticmethod
    def of(values: Mapping[Key, Tensor]) -> "Parameters":
        parts = ("prior", "channel", "layer")
        return Parameters(*[{k[1]: v for k, v in values.items() if k[0] == p} for p in parts])


class MSteps(NamedTuple):
    """What EM updates in each part."""

    prior: MStep
    channel: MStep

    def updates(self, key: Key) -> bool:
        return key[1] in getattr(self, key[0], ())

    def is_pooled(self) -> bool:
        return bool(self.prior.shapes or self.channel.shapes)

    def couples_signals(self) -> bool:
        return self.prior.couples_signals or self.channel.couples_signals


class Problem(NamedTuple):
    """What stays the same in every iteration. Tensors lead with the batch, or 1 if shared."""

    y: Tensor  # (batch, ..., m) as encoded by the channel
    operator: Operator
    squared_norm: Tensor  # (·, 1) ‖A‖²_F
    energy: Tensor  # (batch, 1) the mean |z|² that y suggests
    signal_energy: Tensor  # (batch, 1) the mean |x|² that y suggests
    shape: tuple[int, ...]  # of one signal; layers see it flattened to n
    em: MSteps
    cache: Cache  # for decompositions of A
    prepared: Any = None  # whatever `Layer.prepare` works out for its own use

    def measurements(self) -> Tensor | int:
        """How many rows of A are not known to be empty, as (batch or 1, 1) or a number."""
        measured = self.operator.measured(self.energy)
        return self.operator.m if measured is None else measured.sum(-1, keepdim=True)

    def across_vectors(self, values: Tensor) -> Tensor:
        """(batch, n), with each entry's value replaced by its mean over the signal's vectors."""
        vectors = self.operator.vectors
        if vectors == 1:
            return values
        return values.unflatten(-1, (vectors, -1)).mean(1).repeat(1, vectors)


class State(NamedTuple):
    """What one iteration hands to the next. Tensors are (batch, n) unless noted."""

    x: Tensor
    x_var: Tensor
    support: Tensor
    r: Tensor  # what the prior denoised, x + N(0, r_var)
    r_var: Tensor  # (batch, 1 or n)
    params: Parameters
    memory: Any = None  # the algorithm's own messages: tensors in tuples or dicts
    probabilities: Tensor | None = None  # (batch, n, points); a driver adds them to its last state


class Guess(NamedTuple):
    """A warm start."""

    x: Tensor  # (batch, n)
    x_var: Tensor  # (batch, 1 or n)
    params: Parameters  # start values for EM
    usable: Tensor  # (batch, 1) booleans; the other signals start cold

    def or_else(self, other: "Guess") -> "Guess":
        """With `other` for the signals that this one would leave cold."""
        x, x_var = self.x.where(self.usable, other.x), self.x_var.where(self.usable, other.x_var)
        return Guess(x, x_var, self.params, self.usable | other.usable)
