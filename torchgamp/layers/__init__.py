"""The algorithms, each as one differentiable iteration."""

from torchgamp.layers.amp import AMPLayer
from torchgamp.layers.base import Layer, Variance
from torchgamp.layers.choice import LAYERS, make_layer
from torchgamp.layers.gamp import GAMPLayer
from torchgamp.layers.irls import IRLSLayer
from torchgamp.layers.pnp import PnPLayer
from torchgamp.layers.sbl import SBLLayer
from torchgamp.layers.state import Guess, Key, MSteps, Parameters, Problem, State
from torchgamp.layers.vamp import VAMPLayer

__all__ = [
    "LAYERS",
    "AMPLayer",
    "GAMPLayer",
    "Guess",
    "IRLSLayer",
    "Key",
    "Layer",
    "MSteps",
    "Parameters",
    "PnPLayer",
    "Problem",
    "SBLLayer",
    "State",
    "VAMPLayer",
    "Variance",
    "make_layer",
]
