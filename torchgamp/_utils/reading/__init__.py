"""Reading the files that people keep arrays and images in."""

from torchgamp._utils.reading.arrays import Arrays, describe, located, pick, read_arrays
from torchgamp._utils.reading.images import read_images, read_masks

__all__ = ["Arrays", "describe", "located", "pick", "read_arrays", "read_images", "read_masks"]
