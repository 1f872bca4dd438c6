"""What a parameter is, whichever way it is found."""

import enum
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from torchgamp._utils.tensors import as_tensor, can_inspect, require_finite

# A part's own values, by name. Each is (batch or 1, entries or 1), or (batch or 1, *role.shape).
Params = dict[str, Tensor]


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
                    f"{name} must be {self.value}, but holds {low if too_low else high:.8g}; "
                    "rescale or clamp it"
                )
        return tensor

    @property
    def is_bounded(self) -> bool:
        return self in (Domain.PROBABILITY, Domain.SHARE)


@dataclass(frozen=True)
class Role:
    """A parameter's name, range, units and shape."""

    name: str  # its key in its part's `Params`
    domain: Domain
    power: int = 0  # it scales as the signal to this power: 1 for a mean, 2 for a variance
    of_measurements: bool = False  # its entries and units are those of y rather than x
    shape: tuple[int, ...] | None = None  # of its own, as a transition matrix has
    per_entry: bool = False  # one value for a whole signal would have no use
