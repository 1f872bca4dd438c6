"""Plug-and-play: a denoising network in the prior's place, for images."""

from torchgamp.layers.pnp.layer import PnPLayer, denoises_images, needs_admm

__all__ = ["PnPLayer", "denoises_images", "needs_admm"]
