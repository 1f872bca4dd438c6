"""MRI-style imaging: variable-density Fourier samples, and sparsity in wavelets."""

import torch
from scipy.sparse.linalg import LinearOperator
from skimage import data, transform
from spgl1 import spgl1

import torchgamp as tg
from torchgamp._utils.plotting import figure
from torchgamp.operators import Fourier, Subsample, Wavelet

torch.manual_seed(0)
shape = (256, 256)
image = torch.from_numpy(transform.resize(data.shepp_logan_phantom(), shape)).float()
frequency = torch.fft.fftfreq(256)
keep = torch.rand(shape) < (0.1 / torch.hypot(frequency[:, None], frequency)) ** 1.5
sampling, wavelet = Subsample(keep) @ Fourier(shape), Wavelet(shape, "db2", levels=4)
y = sampling(image) + 1e-3 * torch.randn(int(keep.sum()), dtype=torch.complex64)

# Each wavelet band gets its own share of non-zeros and its own variance.
A, by_band = sampling @ wavelet.H, tg.EM(pool=tg.Groups(wavelet.bands()))
prior = tg.BernoulliGauss(mean=0.0, var=by_band, weights=by_band)
# This sampling is far from random, so the iterates keep ringing after the image has settled.
result = tg.solve(y, A, prior, real=True, algorithm="vamp", damping=0.4, max_iter=120, tol=0)

real_form = A.stacked()  # √2·[Re, Im], which SPGL1 needs for a real x
for_scipy = LinearOperator(
    (real_form.m, real_form.n),
    lambda x: real_form.matvec(torch.as_tensor(x)).numpy(),
    lambda q: real_form.rmatvec(torch.as_tensor(q)).numpy(),
    dtype=float,
)
target = 2**0.5 * torch.cat([y.real, y.imag]).double().numpy()
l1 = spgl1(for_scipy, target, sigma=1e-3 * len(target) ** 0.5, iter_lim=300)[0]

panels = {
    "Zero filling": sampling.adjoint(y).real,
    "ℓ1 (SPGL1)": wavelet.adjoint(torch.as_tensor(l1).reshape(shape)),
    "torchgamp": wavelet.adjoint(result.x),
}
with figure("runs/mri.png", columns=4, size=(10, 2.8)) as (first, *axes):
    first.imshow(torch.fft.fftshift(keep), "gray")
    first.set(title=f"{keep.float().mean():.0%} of k-space", xticks=[], yticks=[])
    for axis, (name, pixels) in zip(axes, panels.items(), strict=True):
        title = f"{name}, {-10 * (pixels - image).square().mean().log10():.1f} dB"
        axis.imshow(pixels, "gray", vmin=0, vmax=0.6)
        axis.set(title=title, xticks=[], yticks=[])
        print(title)
print("Saved runs/mri.png")
