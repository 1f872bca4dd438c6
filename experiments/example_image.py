"""Restore a photograph from a quarter of its pixels."""

import numpy as np
from skimage import data

import torchgamp as tg
from torchgamp._utils.plotting import figure

image = data.camera()[::2, ::2] / 255
mask = np.random.default_rng(0).random(image.shape) < 0.25
restored, deviation = tg.inpaint(image * mask, mask, uncertainty=True)

psnr = -10 * np.log10(np.mean((restored.numpy() - image) ** 2))
panels = {"Original": image, "Measured": image * mask, f"Restored, {psnr:.1f} dB": restored}
with figure("runs/image.png", columns=4, size=(10, 2.8)) as axes:
    for axis, (title, pixels) in zip(
        axes, (panels | {"Uncertainty": deviation}).items(), strict=True
    ):
        axis.imshow(pixels, "gray", vmin=0, vmax=1 if title in panels else None)
        axis.set(title=title, xticks=[], yticks=[])
print(f"PSNR {psnr:.1f} dB; saved runs/image.png")
