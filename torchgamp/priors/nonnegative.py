"""The non-negative slab."""

import math
from typing import Any

from torch import Tensor

from torchgamp._utils.numerics import floored, positive_normal
from torchgamp.parameters import Domain, MStep, Params, Role, slot
from torchgamp.priors.slab import OFF_CENTRE, Slab, SlabPosterior


class NonNegative(Slab):
    """The half-normal distribution: |N(0, var)|."""

    supports_complex, non_negative = False, True

    def __init__(self, var: Any = None) -> None:
        super().__init__()
        self.var = slot(Role("var", Domain.POSITIVE, power=2), var)

    def start(self, params: Params, energy: Tensor) -> Params:
        return {"var": energy} | params

    def moments(self, params: Params, is_complex: bool) -> tuple[Tensor, Tensor]:
        return (2 / math.pi * params["var"]).sqrt(), (1 - 2 / math.pi) * params["var"]

    def forward(self, r: Tensor, r_var: Tensor, params: Params) -> SlabPosterior:
        var = params["var"].double()
        kept = r_var / (r_var + var)
        deviation = (var * kept).sqrt()
        log_mass, mean, spread = positive_normal(r * (deviation / r_var))
        moments = log_mass + 0.5 * (4 * kept).log(), mean * deviation, spread * (var * kept)
        return SlabPosterior(*[moment.to(r.dtype) for moment in moments])

    def update(
        self, posterior: SlabPosterior, support: Tensor, params: Params, em: MStep
    ) -> Params:
        if "var" not in em:
            return {}
        return {"var": floored(em.averager(support)("var", posterior.mean**2 + posterior.var))}

    def shapes(self, params: Params, em: MStep) -> tuple[float, ...]:
        return tuple(shape for shape in OFF_CENTRE if shape > 0 and em.is_free("var"))
