"""A neural denoiser in the prior's place."""

import inspect
from collections.abc import Callable

import torch
from torch import Tensor

from torchgamp._utils.numerics import white_probes
from torchgamp.parameters import Params
from torchgamp.priors.base import Posterior, Prior


class Denoiser(Prior):
    """Calls `module(r)`, or `module(r, sigma)` if it has a second required argument.

    r is (batch, *signal shape), and the noise's standard deviation sigma is (batch, 1, ..., 1).
    The posterior variance comes from the module's divergence, found by one finite difference,
    which also works where autograd is off.
    """

    scalable, calls_user_code = False, True

    def __init__(self, module: Callable[..., Tensor]) -> None:
        super().__init__()
        if not callable(module):
            raise TypeError(f"module must be an nn.Module or a function, not {module!r}")
        self.module = module
        arguments = inspect.signature(getattr(module, "forward", module)).parameters.values()
        self.takes_sigma = (
            sum(a.default is a.empty and a.kind <= a.POSITIONAL_OR_KEYWORD for a in arguments) > 1
        )

    def moments(self, params: Params, energy: Tensor, is_complex: bool) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(energy), energy

    def forward(
        self, r: Tensor, r_var: Tensor, params: Params, shape: tuple[int, ...] | None = None
    ) -> Posterior:
        shape = shape or r.shape[1:]
        # `median` raises in CUDA's deterministic mode.
        sigma = r_var.sort().values[:, (r_var.shape[-1] - 1) // 2, None].sqrt().expand(len(r), 1)
        probe = white_probes(1, r.shape[-1], r)
        # Small beside the noise, yet large beside rounding.
        nudge = 0.05 * sigma + 30 * torch.finfo(r.dtype).eps * r.abs().mean(-1, keepdim=True)
        both = torch.cat([r, r + nudge * probe]).unflatten(-1, shape)
        extra = [sigma.repeat(2, 1).reshape(-1, *[1] * len(shape))] if self.takes_sigma else []
        denoised = self.module(both, *extra)
        if denoised.shape != both.shape:
            raise ValueError(
                f"module turned {tuple(both.shape)} into {tuple(denoised.shape)}; "
                "a denoiser must keep the shape"
            )
        mean, nudged = denoised.flatten(1).to(r.dtype).chunk(2)
        slope = ((nudged - mean) * probe.conj()).real.mean(-1, keepdim=True) / nudge
        var = (slope.clamp_min(1e-4) * r_var).expand(r.shape).contiguous()
        return Posterior(mean, var, torch.ones_like(var))
