"""The linear step: what y = Ax + N(0, noise) adds to a belief x ~ N(mean, var)."""

from torchgamp.layers.linear.base import Belief, LinearStep, Message, Rotated, rotate
from torchgamp.layers.linear.cholesky import Cholesky
from torchgamp.layers.linear.probing import Probing
from torchgamp.layers.linear.spectral import Krylov, Spectral, Tracked, uniform_step

__all__ = [
    "Belief",
    "Cholesky",
    "Krylov",
    "LinearStep",
    "Message",
    "Probing",
    "Rotated",
    "Spectral",
    "Tracked",
    "rotate",
    "uniform_step",
]
