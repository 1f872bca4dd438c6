"""The algorithms, each as one differentiable iteration."""

from torchgamp.layers.amp import AMPLayer
from torchgamp.layers.base import Guess, Layer, Problem, State, Variance
from torchgamp.layers.gamp import GAMPLayer
from torchgamp.layers.vamp import VAMPLayer

LAYERS: dict[str, type[Layer]] = {kind.name: kind for kind in (GAMPLayer, VAMPLayer, AMPLayer)}

__all__ = [
    "LAYERS",
    "AMPLayer",
    "GAMPLayer",
    "Guess",
    "Layer",
    "Problem",
    "State",
    "VAMPLayer",
    "Variance",
]
