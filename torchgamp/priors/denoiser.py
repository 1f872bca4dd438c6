"""A neural denoiser in the prior's place."""

import inspect
from collections.abc import Callable
from importlib import resources
from typing import Any, Self

import torch
from torch import Tensor

from torchgamp._utils.grids import Grid, local_mean, pixel_axes
from torchgamp._utils.numerics import abs2, floored, white_probes
from torchgamp._utils.tensors import match_precision, working_dtype
from torchgamp.parameters import Params
from torchgamp.priors.base import Posterior, Prior
from torchgamp.priors.unet import UNet


class Denoiser(Prior):
    """Calls `module(r)`, or `module(r, sigma)` if it has a second required argument.

    r is (batch, *signal shape), and the noise's standard deviation sigma is (batch, 1, ..., 1).
    The posterior variance comes from the module's divergence, found by one finite difference,
    which also works where autograd is off. The shipped network predicts it instead.
    """

    def __init__(self, module: Callable[..., Any]) -> None:
        super().__init__()
        if not callable(module):
            raise TypeError(f"module must be an nn.Module or a function, not {module!r}")
        self.module = module
        self.local = self.scalable = isinstance(module, UNet)
        self.calls_user_code = not self.local
        arguments = inspect.signature(getattr(module, "forward", module)).parameters.values()
        self.takes_sigma = (
            sum(a.default is a.empty and a.kind <= a.POSITIONAL_OR_KEYWORD for a in arguments) > 1
        )

    @classmethod
    def pretrained(cls, trainable: bool = False) -> Self:
        """The shipped network, for grey, colour and complex images of any size and range."""
        with torch.random.fork_rng(()), torch.device("cpu"), torch.inference_mode(False):
            network = UNet()
            with resources.files(__package__).joinpath("unet.pt").open("rb") as file:
                network.load_state_dict(torch.load(file, "cpu", weights_only=True))
        return cls(network.requires_grad_(trainable))

    def check(self, shape: tuple[int, ...]) -> None:
        if self.local:
            require_images(shape)

    def moments(self, params: Params, energy: Tensor, is_complex: bool) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(energy), energy

    def forward(
        self, r: Tensor, r_var: Tensor, params: Params, shape: tuple[int, ...] | None = None
    ) -> Posterior:
        shape = shape or r.shape[1:]
        if self.local:
            grid = Grid(shape)
            noise = grid.planes(r_var.expand(r.shape), mix=False).mean(1, keepdim=True)
            mean, var = self.of_planes(grid.planes(r), local_mean(noise))
            mean, var = grid.flat(mean), grid.flat(var.mean(1, True).expand_as(var), mix=False)
        else:
            mean, var = self._with_divergence(r, r_var, shape)
        return Posterior(mean, var, torch.ones_like(var))

    def of_planes(self, r: Tensor, r_var: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance by a `local` network, for planes (batch, channels, H, W)."""
        r_var = floored(r_var).expand(r.shape)
        if r.is_complex():
            # Without the smooth part of the phase, the real part holds nearly all of the image.
            smooth = torch.complex(local_mean(r.real), local_mean(r.imag))
            smooth = smooth + 1e-3 * r_var.sqrt()  # which settles the phase where there is nothing
            phase = smooth * floored(abs2(smooth)).rsqrt()
            parts = torch.view_as_real(r * phase.conj()).movedim(-1, 0).flatten(0, 1)
            mean, var = self.of_planes(parts, torch.cat([r_var, r_var]) / 2)
            return torch.complex(*mean.chunk(2)) * phase, torch.add(*var.chunk(2))
        each = r.flatten(0, 1)[:, None], r_var.sqrt().flatten(0, 1)[:, None]
        network: Any = self.module
        if network.head.weight.device != r.device:  # like any prior, it goes where the data are
            moved = {name: value.to(r.device) for name, value in network.named_parameters()}
            mean, var = torch.func.functional_call(network, moved, each)
        else:
            mean, var = network(*each)
        return mean.reshape(r.shape), var.reshape(r.shape)

    def _with_divergence(
        self, r: Tensor, r_var: Tensor, shape: tuple[int, ...]
    ) -> tuple[Tensor, Tensor]:
        # `median` raises in CUDA's deterministic mode.
        sigma = r_var.sort().values[:, (r_var.shape[-1] - 1) // 2, None].sqrt().expand(len(r), 1)
        probe = white_probes(1, r.shape[-1], r)
        # Small beside the noise, yet large beside rounding.
        nudge = 0.05 * sigma + 30 * torch.finfo(r.dtype).eps * r.abs().mean(-1, keepdim=True)
        both = self.estimate(torch.cat([r, r + nudge * probe]), sigma.repeat(2, 1), shape)
        mean, nudged = both.chunk(2)
        slope = ((nudged - mean) * probe.conj()).real.mean(-1, keepdim=True) / nudge
        return mean, (slope.clamp_min(1e-4) * r_var).expand(r.shape).contiguous()

    def estimate(self, r: Tensor, sigma: Tensor, shape: tuple[int, ...]) -> Tensor:
        """One call of a module of the user's, for r (batch, n) and sigma (batch, 1)."""
        weights = next(self.parameters(), r)
        precision = weights.dtype if weights.dtype in (torch.float32, torch.float64) else r.dtype
        shaped = r.unflatten(-1, shape).to(
            working_dtype(precision, torch.complex64 if r.is_complex() else None)
        )
        extra = (
            [match_precision(sigma, shaped).reshape(-1, *[1] * len(shape))]
            if self.takes_sigma
            else []
        )
        try:
            denoised = self.module(shaped, *extra)
        except (RuntimeError, ValueError) as error:
            error.add_note(
                f"Denoiser gave module a batch of shape {tuple(shaped.shape)} in {shaped.dtype}. "
                "If it needs channels, give A the shape (C, H, W); if real values, pass real=True."
            )
            raise
        if denoised.shape != shaped.shape:
            raise ValueError(
                f"module turned {tuple(shaped.shape)} into {tuple(denoised.shape)}; "
                "a denoiser must keep the shape"
            )
        return denoised.flatten(1).to(r.dtype)


def require_images(shape: tuple[int, ...]) -> None:
    if len(pixel_axes(shape)) != 2:
        raise ValueError(
            f"A takes signals of shape {shape}, but this denoiser needs images; for a matrix use "
            "operators.Blocks(matrix, (H, W)), and for other shapes ImagePrior()"
        )
