"""Iteratively reweighted least squares, the algorithm for `ImagePrior`."""

from torchgamp.layers.irls.layer import IRLSLayer

__all__ = ["IRLSLayer"]
