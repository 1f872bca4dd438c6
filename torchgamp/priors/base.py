"""What a layer needs from a prior."""

from typing import Any, NamedTuple

from torch import Tensor

from torchgamp.parameters import Estimator, Params, Part


class Posterior(NamedTuple):
    """x given r = x + N(0, r_var). Tensors are (batch, n)."""

    mean: Tensor
    var: Tensor
    support: Tensor
    statistics: Any = None  # whatever the prior's EM step wants to reuse


class Prior(Part):
    """A distribution of x. Complex r means a complex x with circular noise."""

    supports_complex = True

    def start(self, params: Params, energy: Tensor, density: float) -> Params:
        """`params` plus start values for what is missing.

        `energy` (batch, 1) is the mean |x|² that y suggests, and `density` a share of
        non-zeros that could be recovered.
        """
        return params

    def moments(self, params: Params, energy: Tensor, is_complex: bool) -> tuple[Tensor, Tensor]:
        """The mean and variance of x before any measurement."""
        raise NotImplementedError

    def forward(
        self, r: Tensor, r_var: Tensor, params: Params, shape: tuple[int, ...] | None = None
    ) -> Posterior:
        """Denoise r (batch, n), where n flattens `shape`. `r_var` is (batch, 1 or n)."""
        raise NotImplementedError

    def update(self, posterior: Posterior, params: Params, em: Estimator) -> Params:
        """One EM step: new values for the parameters that are in `em`."""
        return {}
