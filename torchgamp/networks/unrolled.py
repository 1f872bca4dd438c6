"""A fixed number of iterations as a network."""

import itertools
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any, Literal

import torch
import torch.utils.checkpoint
from torch import Tensor, nn

from torchgamp._utils.limits import require_at_most
from torchgamp._utils.precision import without_autocast
from torchgamp._utils.tensors import as_tensor, real_dtype
from torchgamp.channels import Channel
from torchgamp.framing import Estimate, Frame, named_slots, pose
from torchgamp.layers import LAYERS, Layer, Parameters, State, Variance, make_layer
from torchgamp.networks.implicit import fixed_point
from torchgamp.operators import Operator
from torchgamp.operators.convert import owned
from torchgamp.parameters import Learned
from torchgamp.priors import Prior

Gradient = Literal["backprop", "checkpoint", "implicit"]

_MOST_LAYERS = 100_000


class Unrolled(nn.Module):
    """`layers` iterations of the layer that `solve` runs, mapping y (..., m) to x (..., n).

    Args:
        A: a matrix or operator, `Learn(matrix)` to learn it, or None to pass it in each call.
        algorithm: "gamp", "vamp", "sbl", "amp", "irls" or a `Layer`. "auto" is "irls" for an
            `ImagePrior`, and otherwise "gamp".
        damping, step, inflation: corrections of the layer; each may be `Learn`.
        blocks: of rows, after each of which a GAMP layer denoises.
        gradient: "checkpoint" recomputes each layer in the backward pass. "implicit" takes the
            gradient of the fixed point, so `layers` must be enough to reach it.
        encoder: a module from y to a dict of parameters, as `params` takes them.
    """

    A: Operator | None
    layer: Layer
    layers: int
    real: bool
    gradient: Gradient
    encoder: nn.Module | None

    def __init__(
        self,
        A: Any,
        prior: Prior | None = None,
        channel: Channel | None = None,
        layers: int = 10,
        algorithm: str | Layer = "auto",
        *,
        variance: Variance = "uniform",
        damping: Any = None,
        step: Any = None,
        inflation: Any = None,
        blocks: int | None = None,
        real: bool = False,
        gradient: Gradient = "backprop",
        encoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(layers, Integral) or layers < 1:
            raise ValueError(f"layers must be a whole number from 1 up, not {layers!r}")
        require_at_most(layers, _MOST_LAYERS, "layers")
        if gradient not in ("backprop", "checkpoint", "implicit"):
            raise ValueError(
                f"gradient must be 'backprop', 'checkpoint' or 'implicit', not {gradient!r}"
            )
        self.layers, self.real, self.gradient = layers, real, gradient
        self.encoder = encoder
        self.A = None if A is None else owned(A)
        self.layer = make_layer(
            algorithm,
            blocks,
            prior=prior,
            channel=channel,
            variance=variance,
            damping=damping,
            step=step,
            inflation=inflation,
        ).with_depth(layers)
        anchor = None if self.A is None else self.A.anchor()
        for slot in self._learned_slots():
            if slot.per_layer and gradient == "implicit":
                raise ValueError(
                    f"{slot.role.name} is per_layer, but gradient='implicit' needs one layer "
                    "repeated; tie it, or use gradient='checkpoint'"
                )
            if not slot.placed and anchor is None:
                slot.to(torch.get_default_dtype())
            elif not slot.placed and anchor is not None:
                slot.to(anchor.device, real_dtype(anchor.dtype))
            slot.placed = True

    @property
    def prior(self) -> Prior:
        """The prior with its learned values, ready for `solve`."""
        return self.layer.prior

    @property
    def channel(self) -> Channel:
        """The channel with its learned values, ready for `solve`."""
        return self.layer.channel

    @property
    def device(self) -> torch.device:
        """Where the network's tensors are."""
        return next(itertools.chain(self.parameters(), self.buffers()), torch.zeros(())).device

    def learned(self) -> dict[str, Tensor]:
        """The value of each `Learn` parameter; per-layer ones lead with the layer."""
        names, slots = named_slots(self.layer)
        learned = {
            name: slots[key] for name, key in names.items() if isinstance(slots[key], Learned)
        }
        return {name: slot().detach().clone() for name, slot in learned.items()}

    def forward(self, y: Any, A: Any = None, params: Mapping[str, Any] | None = None) -> Tensor:
        """The last layer's estimate. `A` and `params` replace the network's own for this call."""
        frame, states = self.run(y, A, params)
        return frame.signal(states[-1].x)

    def posterior(
        self,
        y: Any,
        A: Any = None,
        params: Mapping[str, Any] | None = None,
        every_layer: bool = False,
    ) -> Estimate:
        """The whole posterior; with `every_layer`, each field leads with the layer."""
        frame, states = self.run(y, A, params, every_layer)
        return frame.outward_each(states) if every_layer else frame.outward(states[-1])

    def probabilities(
        self, y: Any, A: Any = None, params: Mapping[str, Any] | None = None
    ) -> Tensor:
        """Of each point of an `Alphabet` after the last layer, (..., n, points)."""
        frame, (last,) = self.run(y, A, params)
        return frame.by_point(self.prior.probabilities(last.r, last.r_var, last.params.prior))

    def run(
        self,
        y: Any,
        A: Any = None,
        params: Mapping[str, Any] | None = None,
        every_layer: bool = False,
        depth: int | None = None,
    ) -> tuple[Frame, list[State]]:
        """The raw state after the first `depth` layers, or after each, and its frame."""
        A = self.A if A is None else A
        if A is None:
            raise ValueError("this network was built without A; call it as net(y, A=...)")
        if every_layer and self.gradient == "implicit":
            raise ValueError("gradient='implicit' has only a last layer; use 'checkpoint'")
        y, depth = as_tensor(y, "y"), depth or self.layers
        if self.encoder is not None:
            params = {**self.encoder(y), **(params or {})}
        with without_autocast(y):
            problem, frame, given, schedule = pose(self.layer, y, A, self.real, params)
            problem = self.layer.prepare(problem)
            by_layer = [
                Parameters.of({key: values[t] for key, values in schedule.items()})
                for t in range(depth)
            ]
            state = self.layer.start(problem, given.updated(*by_layer[0]))
            if not problem.y.numel():  # FFT libraries refuse an empty batch
                return frame, [state] * (depth if every_layer else 1)
            if self.gradient == "implicit":
                return frame, [fixed_point(self.layer, state, problem, depth)]
            states: list[State] = []
            for own in by_layer:
                state = state._replace(params=state.params.updated(*own))
                if self.gradient == "checkpoint" and torch.is_grad_enabled():
                    state = torch.utils.checkpoint.checkpoint(
                        self.layer, state, problem, use_reentrant=False
                    )
                else:
                    state = self.layer(state, problem)
                states = [*states, state] if every_layer else [state]
            return frame, states

    def arguments(self) -> dict[str, Any]:
        """What rebuilds this network."""
        own = {name: getattr(self, name) for name in ("A", "layers", "real", "gradient", "encoder")}
        if LAYERS.get(self.layer.name) is not type(self.layer):
            return own | {"algorithm": self.layer}
        names = ("prior", "channel", "variance", "damping", "step", "inflation")
        own |= {"blocks": self.layer.blocks} if self.layer.blocks > 1 else {}
        return own | {"algorithm": self.layer.name} | {n: getattr(self.layer, n) for n in names}

    def _learned_slots(self) -> Iterator[Learned]:
        return (slot for slot in self.layer.slots() if isinstance(slot, Learned))
