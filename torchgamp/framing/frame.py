"""Converting values between the user's shapes and units and those of a layer."""

import math
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from torchgamp.parameters import Params, Role
from torchgamp.result import Estimate
from torchgamp.tensors import match_precision

# What to make of a shape that fits both one value for each signal and one for each entry.
Reading = Literal["signal", "entry", "refuse"]


@dataclass(frozen=True)
class Frame:
    """The shapes of one call, and the powers of two by which x and y were divided.

    Layers square and multiply variances, so data far from 1 would overflow float32.
    """

    batch: tuple[int, ...]
    in_shape: tuple[int, ...]
    out_shape: tuple[int, ...]
    x_unit: Tensor  # (batch or 1, 1)
    y_unit: Tensor
    is_complex: bool
    stacked: bool  # whether complex measurements became two real ones each
    roles: dict[str, Role]

    def inward(self, role: Role, value: Tensor, reading: Reading) -> Tensor:
        """A parameter as (batch or 1, entries or 1), in the layer's units."""
        if value.is_complex() and not self.is_complex:
            raise ValueError(f"{role.name} is complex, but x is real; pass a real {role.name}")
        if value.device != self.x_unit.device and value.device.type != "cpu":
            raise ValueError(
                f"{role.name} is on {value.device} but y is on {self.x_unit.device}; "
                "move them to one device with .to(device)"
            )
        flat = match_precision(self._flattened(role, value, reading), self.x_unit)
        if self.stacked and role.of_measurements and flat.shape[-1] > 1:
            flat = flat.repeat(1, 2)
        for _ in range(role.power):  # one factor at a time: the square of a unit may overflow
            flat = flat / self._unit(role)
        return flat

    def outward(self, estimate: Estimate) -> Estimate:
        """An estimate in the user's shapes and units. Leading dimensions are kept."""
        x_var = estimate.x_var * self.x_unit * self.x_unit
        return Estimate(
            self.signal(estimate.x),
            self._unflattened(x_var, self.in_shape),
            self._unflattened(estimate.support, self.in_shape),
            self._params(estimate.params),
        )

    def signal(self, x: Tensor) -> Tensor:
        """(..., batch, n) in the layer's units to (..., *batch, *in_shape) in the user's."""
        return self._unflattened(x * self.x_unit, self.in_shape)

    def _params(self, params: Params) -> Params:
        outside = {}
        for name, value in params.items():
            role = self.roles[name]
            for _ in range(role.power):
                value = value * self._unit(role)
            shape = self.out_shape if role.of_measurements else self.in_shape
            if value.shape[-1] == 1 and name != "weights":
                shape = ()
            elif self.stacked and role.of_measurements:
                value = value.unflatten(-1, (2, -1)).mean(-2)
            value = value.expand(*value.shape[:-2], math.prod(self.batch), math.prod(shape))
            outside[name] = self._unflattened(value, shape)
        return outside

    def _unit(self, role: Role) -> Tensor:
        return self.y_unit if role.of_measurements else self.x_unit

    def _unflattened(self, value: Tensor, shape: tuple[int, ...]) -> Tensor:
        return value.reshape((*value.shape[:-2], *self.batch, *shape))

    def _flattened(self, role: Role, value: Tensor, reading: Reading) -> Tensor:
        if value.numel() == 1:
            return value.reshape(1, 1)
        entries = self.out_shape if role.of_measurements else self.in_shape
        given, ndim = tuple(value.shape), len(entries)
        per_entry = _broadcasts(given, (*self.batch, *entries))
        if given == self.batch and (reading == "signal" or not per_entry):
            return value.reshape(-1, 1)
        if given == self.batch and reading == "refuse":
            raise ValueError(
                f"{role.name} has shape {given}, which could mean one value for each signal or "
                f"for each entry; pass {role.name}[..., None] or {role.name}[None]"
            )
        if not per_entry:
            raise ValueError(
                f"{role.name} has shape {given}, but must be one number, one for each entry "
                f"{entries}, one for each signal {self.batch}, or both {(*self.batch, *entries)}"
            )
        tail = entries if math.prod(given[-ndim:]) > 1 else (1,) * ndim
        head = self.batch if math.prod(given[:-ndim]) != 1 else (1,) * len(given[:-ndim])
        return value.expand(*head, *tail).reshape(math.prod(head), math.prod(tail))


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)
