"""Training unrolled networks with Lightning. Importing this package loads Lightning."""

from torchgamp.training.data import SignalData, SyntheticData
from torchgamp.training.images import ImageData
from torchgamp.training.module import UnrolledModule, evaluate
from torchgamp.training.patches import ImagePatches
from torchgamp.training.plots import learned_probabilities, plot_layers, plot_weights
from torchgamp.training.symbols import SymbolData

__all__ = [
    "ImageData",
    "ImagePatches",
    "SignalData",
    "SymbolData",
    "SyntheticData",
    "UnrolledModule",
    "evaluate",
    "learned_probabilities",
    "plot_layers",
    "plot_weights",
]
