"""Converting values between the user's shapes and units and those of a layer."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.tensors import can_inspect, match_precision
from torchgamp.layers import Key, Parameters, State
from torchgamp.parameters import Role

# What a shape means if it fits both one value for each signal and one for each entry.
Reading = Literal["signal", "entry", "unknown"]


class Estimate(NamedTuple):
    """The posterior mean, variance and probability of being non-zero, with the parameters."""

    x: Tensor
    x_var: Tensor
    support: Tensor
    params: dict[str, Tensor]


@dataclass(frozen=True)
class Frame:
    """The shapes of one call, and the powers of two by which x and y were divided.

    Layers square and multiply variances, so data far from 1 would overflow float32.
    """

    batch: tuple[int, ...]
    in_shape: tuple[int, ...]
    out_shape: tuple[int, ...]
    stacked: bool  # these five are a `Layout`
    vectors: int
    x_unit: Tensor  # (batch or 1, 1)
    y_unit: Tensor
    is_complex: bool
    roles: dict[Key, Role]
    names: dict[str, Key]  # by which the user knows the parameters

    def inward(self, role: Role, value: Tensor, reading: Reading) -> Tensor:
        """A parameter as `Params` holds it, in the layer's units."""
        if value.is_complex() and not self.is_complex:
            raise ValueError(f"{role.name} is complex, but x is real; pass a real {role.name}")
        if value.device != self.x_unit.device and value.device.type != "cpu":
            raise ValueError(
                f"{role.name} is on {value.device} but y is on {self.x_unit.device}; "
                "move them to one device with .to(device)"
            )
        flat = (
            self._flattened(role, value, reading) if role.shape is None else self._own(role, value)
        )
        flat = match_precision(flat, self.x_unit)
        if self.stacked and role.of_measurements and role.shape is None and flat.shape[-1] > 1:
            flat = flat.unflatten(-1, (self.vectors, -1)).repeat(1, 1, 2).flatten(1)
        for _ in range(role.power):  # one factor at a time: the square of a unit may overflow
            flat = flat / self._unit(role)
        return flat

    def outward(self, state: State) -> Estimate:
        """The posterior of `state` in the user's shapes and units."""
        return Estimate(
            self.signal(state.x),
            self._unflattened(state.x_var * self.x_unit * self.x_unit, self.in_shape),
            self._unflattened(state.support, self.in_shape),
            self._params(state.params),
        )

    def outward_each(self, states: list[State]) -> Estimate:
        """The same for several states, along a new first dimension."""
        each = [self.outward(state) for state in states]
        params = {name: _stacked([e.params[name] for e in each]) for name in each[0].params}
        x, x_var, support = map(torch.stack, list(zip(*each, strict=True))[:3])
        return Estimate(x, x_var, support, params)

    def signal(self, x: Tensor) -> Tensor:
        """(batch, n) in the layer's units to (*batch, *in_shape) in the user's."""
        return self._unflattened(x * self.x_unit, self.in_shape)

    def by_point(self, values: Tensor) -> Tensor:
        """(batch, n, points) to (*batch, *in_shape, points)."""
        return self._unflattened(values, (*self.in_shape, values.shape[-1]))

    def log_density(self, value: Tensor, rows: Tensor | int) -> Tensor:
        """A log-density (batch, 1) of `rows` measurements, in the user's shape and units."""
        unit = self.y_unit / math.sqrt(2) if self.stacked else self.y_unit
        return self._unflattened(value - (1 + self.is_complex) * rows * unit.log(), ())

    def _params(self, params: Parameters) -> dict[str, Tensor]:
        outside, values = {}, dict(params.items())
        for name, key in self.names.items():
            role, value = self.roles[key], values[key]
            for _ in range(role.power):
                value = value * self._unit(role)
            shape = self.out_shape if role.of_measurements else self.in_shape
            if role.shape is not None:
                shape, value = role.shape, value.reshape(len(value), math.prod(role.shape))
            elif value.shape[-1] == 1 and not role.per_entry:
                shape = ()
            elif self.stacked and role.of_measurements:
                value = value.unflatten(-1, (self.vectors, 2, -1)).mean(-2).flatten(1)
            value = value.expand(math.prod(self.batch), math.prod(shape))
            outside[name] = self._unflattened(value, shape)
        return outside

    def _unit(self, role: Role) -> Tensor:
        unit = self.y_unit if role.of_measurements else self.x_unit
        return unit if role.shape is None else unit.reshape(-1, *[1] * len(role.shape))

    def _unflattened(self, value: Tensor, shape: tuple[int, ...]) -> Tensor:
        return value.reshape((*self.batch, *shape))

    def _own(self, role: Role, value: Tensor) -> Tensor:
        shape = role.shape or ()
        if tuple(value.shape) not in (shape, (*self.batch, *shape)):
            raise ValueError(
                f"{role.name} has shape {tuple(value.shape)}, but must be {shape}, or "
                f"{(*self.batch, *shape)} to give each signal its own"
            )
        return value.reshape(-1, *shape)

    def _flattened(self, role: Role, value: Tensor, reading: Reading) -> Tensor:
        if value.numel() == 1:
            return value.reshape(1, 1)
        entries = self.out_shape if role.of_measurements else self.in_shape
        while value.ndim > len(self.batch) + len(entries) and len(value) == 1:
            value = value[0]
        given, ndim = tuple(value.shape), len(entries)
        per_entry = _broadcasts(given, (*self.batch, *entries))
        if given == self.batch and (reading == "signal" or not per_entry):
            return value.reshape(-1, 1)
        if given == self.batch and reading == "unknown" and self._readings_differ(value, entries):
            raise ValueError(
                f"{role.name} has shape {given}, which could mean one value for each signal or "
                f"for each entry; pass {role.name}[..., {', '.join(['None'] * ndim)}] for each "
                f"signal, or {role.name}[None] for each entry"
            )
        if not per_entry:
            raise ValueError(
                f"{role.name} has shape {given}, but must be one number, one for each entry "
                f"{entries}, one for each signal {self.batch}, or both {(*self.batch, *entries)}"
            )
        tail = entries if math.prod(given[-ndim:]) > 1 else (1,) * ndim
        head = self.batch if math.prod(given[:-ndim]) != 1 else (1,) * len(given[:-ndim])
        return value.expand(*head, *tail).reshape(math.prod(head), math.prod(tail))

    def _readings_differ(self, value: Tensor, entries: tuple[int, ...]) -> bool:
        if value.requires_grad or not can_inspect(value):
            return True
        return bool((value != value.reshape(*self.batch, *[1] * len(entries))).any())


def _stacked(values: list[Tensor]) -> Tensor:
    """A parameter may be one number for each signal in one run and per entry in another."""
    ndim = max(value.ndim for value in values)
    return torch.stack(
        torch.broadcast_tensors(*[v[(..., *[None] * (ndim - v.ndim))] for v in values])
    )


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)
