"""Networks of a fixed depth, and their files."""

from torchgamp.networks.checkpoint import load, save
from torchgamp.networks.encoder import PriorEncoder
from torchgamp.networks.unrolled import Unrolled

__all__ = ["PriorEncoder", "Unrolled", "load", "save"]
