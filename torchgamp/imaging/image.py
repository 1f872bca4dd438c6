"""From an image and a mask to unit-variance channels, and back."""

from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from torchgamp._utils.grids import MAX_CHANNELS
from torchgamp._utils.numerics import floored
from torchgamp._utils.progress import Tick, progress_bar
from torchgamp._utils.random import normal_like
from torchgamp._utils.tensors import as_tensor, at_once, require_finite, working_dtype
from torchgamp.imaging.kriging import krige, power_law
from torchgamp.imaging.learned import fill_learned, learned_share
from torchgamp.imaging.scattered import fill_scattered, is_scattered
from torchgamp.operators import DCT
from torchgamp.parameters import Smooth

Method = Literal["dct", "denoiser", "best"]

_UNCERTAINTY_DRAWS = 24
_MOST_LEARNED = 2**21  # values, for which the denoiser takes about a minute on two cores


class Inpainted(NamedTuple):
    image: Tensor  # in the shape and scale of the input
    deviation: Tensor | None  # the expected error of each pixel, if asked for


def inpaint(
    image: Any,
    mask: Any,
    uncertainty: bool = False,
    progress: bool | float = False,
    prior: Method = "dct",
) -> Inpainted:
    """Estimate `image`, (height, width) or (height, width, channels), where `mask` is zero.

    Measured pixels are returned as they are, and the rest are never read. `prior` is "dct", which
    learns the variances of the DCT coefficients, the shipped "denoiser", or the "best" blend of
    the two. `progress` is as for `solve`.
    """
    if prior not in get_args(Method):
        raise ValueError(f"prior must be one of {get_args(Method)}, not {prior!r}")
    given = as_tensor(image, "image")
    pixels, measured = _checked(given, as_tensor(mask, "mask").to(given.device))
    dtype = working_dtype(given.dtype)
    pixels = torch.where(measured, pixels, 0).to(dtype)  # (channels, height, width)
    require_finite(pixels, "image, at the measured pixels,")

    # Colours are strongly correlated, so solve for their principal components.
    known = pixels[:, measured].double()
    mean = known.mean(1, keepdim=True)
    energies, axes = torch.linalg.eigh((known - mean) @ (known - mean).T / known.shape[1])
    mixing = axes * energies.clamp_min(0).sqrt()
    unmixing = torch.linalg.pinv(mixing, rtol=1e-6)
    y = ((unmixing @ (pixels.flatten(1) - mean)).view_as(pixels) * measured).float()

    components, power = _fill(y, measured, progress)
    if share := _learned_share(prior, y, measured):
        components = components.lerp(fill_learned(y, measured, progress), share)

    def coloured(components: Tensor) -> Tensor:
        return (mixing @ components.flatten(-2).double()).unflatten(-1, measured.shape)

    def shaped(channels: Tensor) -> Tensor:
        return channels.movedim(0, -1).reshape(given.shape).to(dtype)

    filled = coloured(components) + mean[..., None]
    restored = shaped(torch.where(measured, pixels, filled))
    if not uncertainty:
        return Inpainted(restored, None)
    with progress_bar("uncertainty", progress) as tick:
        errors = coloured(_simulated_errors(power, power_law(y, measured), measured, tick))
    return Inpainted(
        restored,
        shaped((errors.square().mean(0) * _roughness(filled, measured)).sqrt() * ~measured),
    )


def _checked(image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if image.ndim not in (2, 3) or image.is_complex() or not image.numel():
        raise ValueError(
            f"image has shape {tuple(image.shape)}, but must be real and (height, width) or "
            "(height, width, channels)"
        )
    if mask.ndim not in (2, 3) or mask.shape[:2] != image.shape[:2]:
        raise ValueError(
            f"mask has shape {tuple(mask.shape)}, but must match the image's height and width, "
            f"{tuple(image.shape[:2])}"
        )
    require_finite(mask, "mask")
    planes = torch.atleast_3d(mask != 0)
    # A mask saved as a picture may be coloured, and have an alpha plane that is opaque throughout.
    if planes.shape[-1] in (2, 4) and planes[..., -1].all():
        planes = planes[..., :-1]
    elif planes.shape[-1] in (2, 4):
        planes = planes[..., -1:] & (planes[..., :-1] | ~planes[..., :-1].any())
    if not planes.any():
        raise ValueError("mask is zero everywhere; it must be non-zero at the measured pixels")
    return torch.atleast_3d(image.to(working_dtype(image.dtype))).movedim(-1, 0), planes.any(-1)


def _fill(y: Tensor, measured: Tensor, progress: bool | float) -> tuple[Tensor, Tensor]:
    """The filled channels, and the variances of their DCT coefficients."""
    if is_scattered(measured):
        filled, power = fill_scattered(y, measured, progress)
        if (filled - y)[:, measured].square().mean() < 0.02:  # else VAMP has not settled
            return filled, power
    power = power_law(y, measured)
    with progress_bar("solve", progress) as tick:
        return krige(y, measured, power, tick), power


def _learned_share(prior: Method, y: Tensor, measured: Tensor) -> float:
    if prior != "best":
        return float(prior == "denoiser")
    # Single hidden pixels say nothing about holes, where the network has little to add.
    if (
        min(measured.shape) <= MAX_CHANNELS
        or y.numel() > _MOST_LEARNED
        or not is_scattered(measured)
    ):
        return 0.0
    return learned_share(y, measured, lambda y, shown: _fill(y, shown, False)[0])


def _roughness(image: Tensor, measured: Tensor) -> Tensor:
    """Local over average gradient energy, (channels, height, width): errors gather at edges."""
    energy = sum(image.diff(dim=d, prepend=image.narrow(d, 0, 1)).square() for d in (1, 2))
    flat = torch.as_tensor(energy).flatten(1)
    # The fill is smoother than the truth, so only measured pixels count, and holes get the average.
    mass = measured.flatten().to(flat).expand_as(flat)
    local = Smooth(2.5)(flat * mass, mass, tuple(measured.shape))
    return (local / floored(local.mean(-1, keepdim=True))).clamp_min(0).view_as(image)


def _simulated_errors(power: Tensor, assumed: Tensor, measured: Tensor, tick: Tick) -> Tensor:
    """What filling gets wrong on random images with the spectrum `power`, one for each draw."""
    noise = normal_like(
        power.expand(_UNCERTAINTY_DRAWS, -1, -1, -1), torch.Generator().manual_seed(0)
    )
    images = DCT(measured.shape).adjoint(power.sqrt() * noise)
    parts = images.split(max(1, at_once(2**19, power) // power.numel()))
    return torch.cat([krige(part * measured, measured, assumed, tick) - part for part in parts])
