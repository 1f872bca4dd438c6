"""How a parameter is found: fixed, estimated by EM, or learned by backprop."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from torchgamp._utils.tensors import Stored, real_part
from torchgamp.parameters.pooling import Pool
from torchgamp.parameters.roles import Domain, Role


@dataclass(frozen=True, eq=False)
class EM:
    """Estimate by expectation-maximisation, for each signal.

    `start` defaults to a value taken from the data. `pool` gives a per-entry estimate.
    """

    start: Any = None
    pool: Pool | None = None


@dataclass(frozen=True, eq=False)
class Learn:
    """Learn by backprop from `start`, a number or a per-entry tensor."""

    start: Any
    per_layer: bool = False


class Slot(nn.Module):
    """A parameter of a part. Calling it gives its value, or None if the data must supply one."""

    def __init__(self, role: Role) -> None:
        super().__init__()
        self.role = role


class Fixed(Slot):
    """A given value, which passes on gradients if it has them."""

    def __init__(self, role: Role, value: Any) -> None:
        super().__init__(role)
        tensor = role.domain.checked(value, role.name)
        # A copy, or `load_state_dict` would write into the caller's tensor.
        self.value = Stored(tensor if tensor.requires_grad else tensor.clone())

    def forward(self) -> Tensor:
        return self.value()


class ByEM(Slot):
    """A value that EM updates in the state."""

    def __init__(self, role: Role, em: EM) -> None:
        super().__init__(role)
        if not (em.pool is None or isinstance(em.pool, Pool)):
            raise TypeError(f"pool of {role.name} must be Smooth(), Groups(labels) or Shared()")
        self.start = None if em.start is None else Fixed(role, em.start)
        self.pool = em.pool

    def forward(self) -> Tensor | None:
        return None if self.start is None else self.start()


class Learned(Slot):
    """An unconstrained `nn.Parameter`, mapped into the parameter's domain."""

    pinned: Tensor

    def __init__(self, role: Role, learn: Learn) -> None:
        super().__init__(role)
        if isinstance(learn.start, nn.Parameter):
            raise ValueError(
                f"Learn for {role.name} would copy the nn.Parameter that it was given; pass the "
                "parameter without Learn to keep it tied, or detach it to learn a copy"
            )
        start = role.domain.checked(learn.start, role.name).detach()
        self.per_layer, self.paired = learn.per_layer, start.is_complex()
        self.placed = False  # whether a network has given it a device and a precision
        self.layers: int | None = None  # set once `raw` has a leading dimension of layers
        if role.domain is Domain.ANY:
            raw = torch.view_as_real(start.resolve_conj()) if self.paired else start
        else:
            # No finite raw value maps to an edge of the domain, so exact edges are kept apart.
            free = (start > 0) & (start < 1) if role.domain.is_bounded else start > 0
            if not free.any():
                raise ValueError(
                    f"Learn for {role.name} starts on the edge of its range, where values stay "
                    "pinned; start inside the range, or pass the value without Learn"
                )
            self.register_buffer("pinned", torch.where(free, -1, start))
            inside = torch.where(free, start, 0.5)
            raw = inside.logit() if role.domain.is_bounded else inside.log()
        self.raw = nn.Parameter(raw.clone())

    def forward(self) -> Tensor:
        raw = real_part(self.raw)
        if self.role.domain is Domain.ANY:
            return torch.view_as_complex(raw) if self.paired else raw
        value, pinned = (
            raw.sigmoid() if self.role.domain.is_bounded else raw.exp(),
            real_part(self.pinned),
        )
        return torch.where(pinned < 0, value, pinned)

    def stacked(self, layers: int) -> "Learned":
        """An independent copy with one value for each of `layers` layers."""
        if self.layers not in (None, layers):
            raise ValueError(
                f"{self.role.name} holds values for {self.layers} layers, but layers={layers}; "
                "use the same depth, or a new Learn"
            )
        twin = copy.deepcopy(self)
        if self.layers is None:
            twin.raw = nn.Parameter(self.raw.detach().expand(layers, *self.raw.shape).clone())
            twin.layers = layers
        return twin


def slot(role: Role, value: Any) -> Slot:
    """The slot that a user's argument asks for. None means EM."""
    if value is None or isinstance(value, EM):
        return ByEM(role, value or EM())
    return Learned(role, value) if isinstance(value, Learn) else Fixed(role, value)
