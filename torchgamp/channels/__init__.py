"""Channels: how y arises from z = Ax."""

from torchgamp.channels.awgn import AWGN
from torchgamp.channels.base import Channel
from torchgamp.channels.likelihood import Likelihood
from torchgamp.channels.logistic import Logistic
from torchgamp.channels.magnitude import Magnitude
from torchgamp.channels.outliers import Outliers
from torchgamp.channels.quantized import Quantized

__all__ = ["AWGN", "Channel", "Likelihood", "Logistic", "Magnitude", "Outliers", "Quantized"]
