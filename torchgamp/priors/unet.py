"""The denoising network: a small U-Net that sees an image in units of its noise."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pad, pixel_shuffle, pixel_unshuffle, silu

WIDTHS = (32, 64, 96)  # at a half, a quarter and an eighth of the resolution
# Deviations by which a pixel can move. With a bound, r and the estimate cannot drift apart.
LARGEST_STEP = 8.0
MOST_VARIANCE = 2.0  # over that of the noise, which the given level may understate


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(silu(self.first(x))).add_(x)


class UNet(nn.Module):
    """From grey images r (batch, 1, H, W) and the deviation of their noise to the posterior mean
    and variance. Scaling or shifting r does the same to the mean.
    """

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(4, WIDTHS[0], 3, padding=1)
        self.encoder = nn.ModuleList(map(Residual, WIDTHS))
        self.decoder = nn.ModuleList(map(Residual, WIDTHS[:-1]))
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, 2) for a, b in pairwise(WIDTHS))
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in pairwise(WIDTHS))
        self.tail = nn.Conv2d(WIDTHS[0], 5, 3, padding=1)  # four pixels, and their variance
        nn.init.zeros_(self.tail.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, r: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
        """`sigma` is (batch, 1, 1, 1), or a smooth map like r."""
        (height, width), stride = r.shape[-2:], 2 ** len(WIDTHS)
        coarse = avg_pool2d(pad(r, (0, -width % 16, 0, -height % 16), "replicate"), 16)
        level = interpolate(coarse, scale_factor=16, mode="bilinear")[..., :height, :width]
        scaled = pad((r - level) / sigma, (0, -width % stride, 0, -height % stride), "replicate")
        features = self._features(pixel_unshuffle(scaled, 2).to(self.head.weight.dtype)).to(r.dtype)
        step = pixel_shuffle((features[:, :4] / LARGEST_STEP).tanh(), 2)[..., :height, :width]
        share = interpolate(features[:, 4:].sigmoid(), scale_factor=2)[..., :height, :width]
        return torch.addcmul(r, step, -LARGEST_STEP * sigma), share * (MOST_VARIANCE * sigma**2)

    def _features(self, x: Tensor) -> Tensor:
        x, skipped = self.head(x.contiguous(memory_format=torch.channels_last)), []
        for block, down in zip(self.encoder, self.down, strict=False):
            skipped.append(block(x))
            x = down(skipped[-1])
        x = self.encoder[-1](x)
        for block, up, skip in reversed(list(zip(self.decoder, self.up, skipped, strict=True))):
            x = block(up(x).add_(skip))
        return self.tail(x)
