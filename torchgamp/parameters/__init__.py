"""Parameters: what they are, and whether they are fixed, estimated by EM or learned."""

from torchgamp.parameters.estimation import MStep
from torchgamp.parameters.part import Part
from torchgamp.parameters.pooling import Groups, Pool, Shared, Smooth
from torchgamp.parameters.roles import Domain, Params, Role
from torchgamp.parameters.slots import EM, ByEM, Fixed, Learn, Learned, Slot, slot

__all__ = [
    "EM",
    "ByEM",
    "Domain",
    "Fixed",
    "Groups",
    "Learn",
    "Learned",
    "MStep",
    "Params",
    "Part",
    "Pool",
    "Role",
    "Shared",
    "Slot",
    "Smooth",
    "slot",
]
