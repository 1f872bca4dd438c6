"""How a parameter is found: fixed, estimated by EM, or learned by backprop."""

import copy
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from torchgamp.numerics import floored, row_mean
from torchgamp.pooling import Pool
from torchgamp.tensors import Stored, as_tensor, can_inspect, require_finite

# Inside a layer, each value is (batch or 1, entries or 1).
Params = dict[str, Tensor]
Averager = Callable[[str, Tensor], Tensor]
PartT = TypeVar("PartT", bound="Part")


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


class Domain(enum.Enum):
    """The values that a parameter may take."""

    ANY = "finite"
    POSITIVE = "positive"
    NON_NEGATIVE = "zero or positive"
    PROBABILITY = "between 0 and 1"
    SHARE = "above 0 and at most 1"

    def checked(self, value: Any, name: str) -> Tensor:
        """`value` as a floating-point tensor, or an error that says what is allowed."""
        tensor = as_tensor(value, name)
        if not (tensor.is_floating_point() or tensor.is_complex()):
            tensor = tensor.double()
        require_finite(tensor, name)
        if self is Domain.ANY:
            return tensor
        if tensor.is_complex():
            raise ValueError(f"{name} must be {self.value}, but is complex; pass real values")
        if tensor.numel() and can_inspect(tensor):
            low, high = (bound.item() for bound in tensor.detach().aminmax())
            too_low = low <= 0 if self in (Domain.POSITIVE, Domain.SHARE) else low < 0
            if too_low or (self.is_bounded and high > 1):
                raise ValueError(
                    f"{name} must be {self.value}, but holds {low if too_low else high:g}; "
                    "rescale or clamp it"
                )
        return tensor

    @property
    def is_bounded(self) -> bool:
        return self in (Domain.PROBABILITY, Domain.SHARE)


@dataclass(frozen=True)
class Role:
    """What a parameter is, whichever way it is found."""

    name: str  # its key in `Params`
    domain: Domain
    power: int = 0  # it scales as the signal to this power: 1 for a mean, 2 for a variance
    of_measurements: bool = False  # its entries and units are those of y rather than x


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


class Estimated(Slot):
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
        if self.role.domain is Domain.ANY:
            return torch.view_as_complex(self.raw) if self.paired else self.raw
        value = self.raw.sigmoid() if self.role.domain.is_bounded else self.raw.exp()
        return torch.where(self.pinned < 0, value, self.pinned)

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
        return Estimated(role, value or EM())
    return Learned(role, value) if isinstance(value, Learn) else Fixed(role, value)


class Part(nn.Module):
    """A prior, slab, channel or layer: a module whose parameters are slots."""

    # Whether scaling the data and each slot by its `Role.power` just scales the answer.
    scalable = True

    def slots(self) -> Iterator[Slot]:
        """The slots of this part and of the parts inside it."""
        for child in self.children():
            if isinstance(child, Slot):
                yield child
            elif isinstance(child, Part):
                yield from child.slots()

    def with_depth(self: PartT, layers: int) -> PartT:
        """A copy whose per-layer parameters have `layers` values; all others stay shared."""
        twin = copy.copy(self)
        twin._modules = dict(self._modules)
        for name, child in self.named_children():
            if isinstance(child, Part):
                setattr(twin, name, child.with_depth(layers))
            elif isinstance(child, Learned) and child.per_layer:
                setattr(twin, name, child.stacked(layers))
        return twin


class Estimator:
    """Which parameters EM updates in a run (`name in em`), and how it pools their entries."""

    def __init__(
        self, pools: dict[str, Pool | None], shapes: dict[str, tuple[int, ...]] | None = None
    ) -> None:
        self.pools, self.shapes = pools, shapes or {}

    def __contains__(self, name: str) -> bool:
        return name in self.pools

    def is_pooled(self, name: str) -> bool:
        return self.pools.get(name) is not None

    def averager(self, mass: Tensor | None = None) -> Averager:
        """A function of (name, values) that averages over the entries sharing that estimate.

        Entries count as much as their `mass` (batch, entries). Values are (batch, entries or 1);
        the average is (batch, 1), or (batch, entries) with a pool.
        """
        total = 1 if mass is None else floored(mass.sum(-1, keepdim=True))

        def average(name: str, values: Tensor) -> Tensor:
            pool = self.pools[name]
            if pool is not None:
                weight = torch.ones_like(values.real) if mass is None else mass
                return pool(weight * values, weight, self.shapes[name])
            if mass is None:
                return row_mean(values)
            return (mass * values).sum(-1, keepdim=True) / total

        return average

    @property
    def couples_signals(self) -> bool:
        return any(pool is not None and pool.couples_signals for pool in self.pools.values())
