"""Between the user's shapes and units and the flat, unit-sized tensors that layers see."""

from torchgamp.framing.frame import Estimate, Frame
from torchgamp.framing.pose import Posed, named_slots, pose

__all__ = ["Estimate", "Frame", "Posed", "named_slots", "pose"]
