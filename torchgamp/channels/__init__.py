"""Channels: how y arises from z = Ax."""

from torchgamp.channels.awgn import AWGN
from torchgamp.channels.base import Channel

__all__ = ["AWGN", "Channel"]
