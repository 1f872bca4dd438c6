"""Filling in the missing pixels of an image."""

from torchgamp.imaging.image import Inpainted, inpaint

__all__ = ["Inpainted", "inpaint"]
