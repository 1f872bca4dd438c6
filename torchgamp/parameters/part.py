"""The base class of priors, channels and layers."""

from collections.abc import Iterator
from typing import Any, Self

from torch import nn

from torchgamp._utils.tensors import shallow_copy
from torchgamp.parameters.slots import Learned, Slot


class Part(nn.Module):
    """A prior, slab, channel or layer: a module whose parameters are slots."""

    # Whether scaling the data and each slot by its `Role.power` just scales the answer.
    scalable = True
    calls_user_code = False

    # Attributes that stand in for `forward`. A subclass with a `forward` of its own gets the
    # general ones back, from the class that lists them.
    shortcuts: tuple[str, ...] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        general = next(base for base in cls.__mro__ if "shortcuts" in vars(base))
        for name in cls.shortcuts if "forward" in vars(cls) else ():
            if name not in vars(cls):
                setattr(cls, name, vars(general)[name])

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # nn.Module's own look-up of the parts would take a few percent of a small solve.
        if isinstance(value, Part) or isinstance(vars(self).get(name), Part):
            vars(self)[name] = value

    def slots(self) -> Iterator[Slot]:
        """The slots of this part and of the parts inside it."""
        for child in self.children():
            if isinstance(child, Slot):
                yield child
            elif isinstance(child, Part):
                yield from child.slots()

    def with_depth(self, layers: int) -> Self:
        """A copy whose per-layer parameters have `layers` values; all others stay shared."""
        twin = shallow_copy(self)
        for name, child in self.named_children():
            if isinstance(child, Part):
                setattr(twin, name, child.with_depth(layers))
            elif isinstance(child, Learned) and child.per_layer:
                setattr(twin, name, child.stacked(layers))
        return twin
