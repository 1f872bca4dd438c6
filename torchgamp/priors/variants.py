"""Other readings of a spike-and-slab prior whose parameters were left to EM."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, row_mean
from torchgamp._utils.tensors import shallow_copy
from torchgamp.parameters import MStep, Params
from torchgamp.priors.base import Change, Hints, Variant
from torchgamp.priors.calibrated import Calibrated
from torchgamp.priors.mixture import GaussianMixture
from torchgamp.priors.slab import CENTRED
from torchgamp.priors.support import Independent, Support

MAGNITUDES_PER_ENTRY = 25  # about what a sparse x needs
_SCALES = 4


def spike_slab_variant(
    prior: Any, change: Change, params: Params, em: MStep, hints: Hints
) -> Variant | None:
    """`Prior.variant` for a `SpikeSlab`."""
    if prior.joint and change in ("scales", "compressible", "rescaled"):
        return None  # each entry already has a power of its own
    one, shapes = hints.r_var.new_ones(1, 1), prior.slab.shapes(params, em)
    weights = params.get("weights", one)
    reweights = weights.shape[-1] > 1 and "tau" in em and "weights" not in em
    free_density = em.is_free("tau") and "weights" not in em
    symmetric = set(CENTRED) <= set(shapes)
    if change == "calibrated" and reweights and type(prior.support) is Independent:
        hinted = MStep(em.pools | {"trust": None}, em.shapes)
        return Variant(_with_support(prior, Calibrated()), params, hinted)
    if change == "calibrated" and reweights:  # beside another support model, only zeros are kept
        return Variant(prior, params | {"weights": weights.sign()}, em)
    if change == "independent":
        names = [slot.role.name for slot in prior.support.slots()]
        return Variant(_with_support(prior, Independent()), params, em.without(*names))
    if change == "rescaled" and shapes:
        return Variant(prior, params, em)
    if change == "centred" and symmetric and shapes != CENTRED:
        means = {
            slot.role.name: 0 * one
            for slot in prior.slab.slots()
            if slot.role.name.startswith("mean")
        }
        return Variant(prior, params | means, em.without(*means))
    if change == "diffuse" and free_density:
        tau = 0.5 * min(hints.delta, 0.6) / row_mean(weights)
        return Variant(prior, params | {"tau": tau}, em.without("tau"))
    if change == "sparse" and "tau" not in params and free_density:
        tau = (hints.delta / MAGNITUDES_PER_ENTRY / row_mean(weights)).clamp_max(0.5)
        return Variant(prior, params | {"tau": tau}, em)
    if change == "sparse" and "tau" in params:
        return Variant(prior, params, em)
    largest = abs2(hints.r.detach()).amax(-1, keepdim=True)
    if change == "scales" and symmetric:
        return _with_scales(
            prior, params, em, 8 * hints.r_var.detach().amin(-1, keepdim=True), largest, 1
        )
    if change == "compressible" and symmetric and free_density:
        low = 0.03 * row_mean(hints.r_var.detach().log()).exp()
        return _with_scales(
            prior, params | {"tau": one}, em.without("tau"), low, 0.1 * largest, 0.2
        )
    return None


def _with_support(prior: Any, support: Support) -> Any:
    twin = shallow_copy(prior)
    twin.support = support
    return twin


def _with_scales(
    prior: Any, params: Params, em: MStep, low: Tensor, high: Tensor, decay: float
) -> Variant:
    """A centred mixture for the slab, whose variances start evenly in their logarithm. Each
    starts with `decay` times the share of the one before.
    """
    old, span = [slot.role.name for slot in prior.slab.slots()], (high / low).clamp_min(8)
    params = {name: value for name, value in params.items() if name not in old}
    em = em.without(*old)
    pools = dict(em.pools)
    for k in range(_SCALES):
        params[f"mean_{k}"], params[f"share_{k}"] = (
            torch.zeros_like(low),
            torch.full_like(low, decay**k),
        )
        params[f"var_{k}"] = low * span ** (k / (_SCALES - 1))
        pools |= {f"share_{k}": None, f"var_{k}": None}
    twin = shallow_copy(prior)
    twin.slab = GaussianMixture(_SCALES, mean=0.0)
    return Variant(twin, params, MStep(pools, em.shapes))
