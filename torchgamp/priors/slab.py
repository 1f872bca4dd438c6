"""What the spike-and-slab prior needs from a slab."""

from typing import Any, NamedTuple

from torch import Tensor

from torchgamp.parameters import Estimator, Params, Part


class SlabPosterior(NamedTuple):
    """x given r = x + N(0, r_var) and that x is not zero. Tensors broadcast to (batch, n)."""

    evidence: Tensor  # log ∫ slab(x) N(r; x, r_var) dx − log N(r; 0, r_var)
    mean: Tensor
    var: Tensor
    statistics: Any = None  # whatever the slab's EM step wants to reuse


class Slab(Part):
    """The distribution of the non-zero entries."""

    supports_complex = True

    def start(self, params: Params, energy: Tensor) -> Params:
        """`params` plus start values for what is missing, given the mean |x|² of a non-zero."""
        return params

    def moments(self, params: Params, is_complex: bool) -> tuple[Tensor, Tensor]:
        """The slab's mean and variance."""
        raise NotImplementedError

    def forward(self, r: Tensor, r_var: Tensor, params: Params) -> SlabPosterior:
        raise NotImplementedError

    def update(
        self, posterior: SlabPosterior, support: Tensor, params: Params, em: Estimator
    ) -> Params:
        """One EM step, in which each entry counts as much as its `support` (batch, n)."""
        return {}
