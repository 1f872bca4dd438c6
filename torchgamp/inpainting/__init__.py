"""Filling in the missing pixels of an image."""

from torchgamp.inpainting.image import Inpainted, inpaint

__all__ = ["Inpainted", "inpaint"]
