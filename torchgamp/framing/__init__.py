"""Between the user's shapes and units and the flat, unit-sized tensors that layers see."""

from torchgamp.framing.frame import Frame
from torchgamp.framing.pose import Posed, pose

__all__ = ["Frame", "Posed", "pose"]
