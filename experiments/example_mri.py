"""MRI with eight coils from an eighth of k-space, with no option set."""

import numpy as np
import torch

import torchgamp as tg
from experiments import image_problems as problems
from torchgamp._utils.plotting import figure
from torchgamp.problems.imaging import variable_density

rng, size = np.random.default_rng(0), 256
image = problems.resized(problems.bundled("shepp_logan_phantom"), size)
image = image * problems.smooth_phase(size, rng)
mask = variable_density((size, size), 8, 2, rng)
A = tg.operators.MRI(mask, problems.coil_maps(8, size))
y = problems.measure(A, image, 0.01, rng)

result = tg.solve(y, A, tg.ImagePrior())

zero_filled = A.adjoint(y)
panels = {
    "12% of k-space": (mask, 1),
    f"Zero filling, {tg.nmse_db(zero_filled, image, 2):.1f} dB": (zero_filled, 0.6),
    f"torchgamp, {tg.nmse_db(result.x, image, 2):.1f} dB": (result.x, 0.6),
    "Error ×30": (result.x - image, 0.02),
    f"Expected, {result.expected_nmse_db:.1f} dB": (result.x_var.sqrt(), 0.02),
}
with figure("runs/mri.png", columns=5, size=(11, 2.5)) as axes:
    for axis, (title, (pixels, white)) in zip(axes, panels.items(), strict=True):
        axis.imshow(torch.abs(1.0 * pixels), "gray", vmin=0, vmax=white)
        axis.set(title=title, xticks=[], yticks=[])
print(*list(panels)[1:], "Saved runs/mri.png", sep="\n")
