"""Plug-and-play: a denoising network in the prior's place, for images."""

from torchgamp.layers.pnp.layer import PnPLayer, needs_admm

__all__ = ["PnPLayer", "needs_admm"]
