"""Setting up one call: the problem, its frame and the parameters' start values."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from torchgamp._utils.numerics import floored
from torchgamp._utils.tensors import can_inspect, require_finite
from torchgamp.framing.frame import Frame, Reading
from torchgamp.framing.layout import laid_out
from torchgamp.framing.units import choose_units, divided
from torchgamp.layers import Key, Layer, MSteps, Parameters, Problem
from torchgamp.operators import Operator, as_operator
from torchgamp.operators.cache import Cache
from torchgamp.parameters import ByEM, Learned, MStep, Slot


class Posed(NamedTuple):
    problem: Problem
    frame: Frame
    params: Parameters  # those that do not come from the data
    schedule: dict[Key, list[Tensor]]  # the values of per-layer parameters


def pose(
    layer: Layer, y: Any, A: Any, real: bool = False, fixed: Mapping[str, Any] | None = None
) -> Posed:
    """Check the input, and put it in the form that `layer.prepare` and `layer.start` take.

    `fixed` overrides parameters for this call.
    """
    y, operator, layout = laid_out(layer, y, as_operator(A, y), real)
    like = y.real.new_ones(1, 1)
    layer.prior.check(layout.in_shape)

    names, slots = named_slots(layer)
    unknown = [name for name in fixed or {} if name not in names]
    if unknown:
        raise ValueError(f"params has the key {unknown[0]!r}; use one of {sorted(names)}")
    overrides = {names[name]: value for name, value in (fixed or {}).items()}
    estimated = {key: slot for key, slot in slots.items() if key not in overrides}
    shapes = layout.in_shape, layout.measured_shape
    em = MSteps(*[_m_step(part, estimated, shapes, like) for part in ("prior", "channel")])
    squared_norm = _squared_norm(operator, like)
    units = choose_units(layer, y, squared_norm / operator.m, em.couples_signals())
    if units.A is not None:
        operator, squared_norm = operator.scaled(1 / units.A), squared_norm / units.A / units.A
    y = divided(y, units.y)

    roles = {key: slot.role for key, slot in slots.items()}
    frame = Frame(*layout, units.x, units.y, y.is_complex(), roles, names)
    energy = floored(layer.channel.energy(y))
    signal_energy = energy * operator.m / squared_norm
    problem = Problem(
        y, operator, squared_norm, energy, signal_energy, layout.in_shape, em, Cache(A)
    )
    return Posed(problem, frame, *_given(slots, frame, overrides))


def named_slots(layer: Layer) -> tuple[dict[str, Key], dict[Key, Slot]]:
    """The user's name for each parameter, and its slot. A name that an earlier part has taken
    is led by its own part's, as in "channel.var".
    """
    names: dict[str, Key] = {}
    slots: dict[Key, Slot] = {}
    for key, slot in layer.keyed_slots():
        if key in slots:
            raise ValueError(f"the {key[0]} has two parameters named {key[1]!r}; rename one")
        names[".".join(key) if key[1] in names else key[1]], slots[key] = key, slot
    return names, slots


def _m_step(
    part: str, slots: dict[Key, Slot], shapes_of_x_and_y: tuple[tuple[int, ...], ...], like: Tensor
) -> MStep:
    pools, shapes = {}, {}
    for (of, name), slot in slots.items():
        if of == part and isinstance(slot, ByEM):
            pools[name] = slot.pool
            if slot.pool is not None:
                shapes[name] = shapes_of_x_and_y[slot.role.of_measurements]
                slot.pool.check(shapes[name])
                if any(buffer.device != like.device for buffer in slot.pool.buffers()):
                    pools[name] = copy.deepcopy(slot.pool).to(like.device)
    return MStep(pools, shapes)


def _squared_norm(operator: Operator, like: Tensor) -> Tensor:
    squared_norm = operator.squared_norm(like)
    if can_inspect(squared_norm) and not bool(
        ((squared_norm > 0) & (squared_norm < math.inf)).all()
    ):
        for tensor in (*operator.parameters(), *operator.buffers()):
            require_finite(tensor, "A")
        raise ValueError(
            f"A has a squared norm of {squared_norm.min().item():g} in {like.dtype}; it must not "
            "be all zeros, and entries beyond 1e±17 need float64"
        )
    return squared_norm


def _given(
    slots: dict[Key, Slot], frame: Frame, overrides: Mapping[Key, Any]
) -> tuple[Parameters, dict[Key, list[Tensor]]]:
    """The values that do not come from the data, and the schedule of per-layer ones."""
    values, schedule = {}, {}
    for key, slot in slots.items():
        role, learned = slot.role, isinstance(slot, Learned) and key not in overrides
        reading: Reading = "entry" if learned or role.per_entry else "unknown"
        value = role.domain.checked(overrides[key], role.name) if key in overrides else slot()
        if learned and slot.layers is not None:
            schedule[key] = [frame.inward(role, each, reading) for each in value]
            value = value[-1]
        if value is not None:
            values[key] = frame.inward(role, value, reading)
    return Parameters.of(values), schedule
