"""What a layer needs from a prior."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, halves, mean_abs2, row_mean
from torchgamp.parameters import MStep, Params, Part

Change = Literal[
    "centred",  # the slab has no mean
    "scales",  # the slab has several scales
    "compressible",  # the same, and no entry is exactly zero
    "diffuse",  # the non-zeros are half as many as the measurements: too many to find
    "sparse",  # EM starts from the few non-zeros that magnitudes can show
    "independent",  # no support model ties the entries
    "calibrated",  # the weights are only a hint
    "rescaled",  # none, provided that the slab does not depend on each entry's unit
]


class Hints(NamedTuple):
    """From which a variant of a prior takes its start values."""

    r: Tensor  # of an earlier run
    r_var: Tensor
    delta: float  # m/n


class Posterior(NamedTuple):
    """x given r = x + N(0, r_var). Tensors are (batch, n)."""

    mean: Tensor
    var: Tensor
    support: Tensor
    statistics: Any = None  # whatever the prior's EM step wants to reuse


class Components(NamedTuple):
    """A mixture of Gaussians. Tensors are (components, batch or 1, n or 1)."""

    share: Tensor
    mean: Tensor
    var: Tensor


class SparseMixture(NamedTuple):
    """A prior as independent zeros and Gaussians, the form in which supports can be sampled."""

    activity: Tensor  # (batch or 1, n or 1) the probability of being non-zero
    components: Components
    free_density: bool  # whether the activity is known only up to a factor
    # If the slab's scale is unknown: the means, over its root mean square, that it may have.
    shapes: tuple[float, ...]


class Prior(Part):
    """A distribution of x. Complex r means a complex x with circular noise."""

    supports_complex = True
    entrywise = False  # `forward` gives each entry its own variance, rather than an average
    separable = False  # entries are also independent, given the parameters
    joint = False  # the last batch dimension of y holds vectors that form one signal
    is_real = is_complex = False  # x is so, whatever y and A are
    discrete = False  # each entry is one of a few points, which have `probabilities`
    reweighted = False  # it has no denoiser, but is `linearised` near each estimate
    local = False  # it denoises images, takes a map of the noise and gives one of its error
    non_negative = False
    has_mixture = False  # `as_mixture` works; it leaves out any ties between entries
    shortcuts = ("has_mixture", "log_ratio", "variant")

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise if this prior does not suit signals of `shape`."""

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

    def update(self, posterior: Posterior, params: Params, em: MStep) -> Params:
        """One EM step: new values for the parameters that are in `em`."""
        return {}

    def log_ratio(self, posterior: Posterior, r: Tensor, r_var: Tensor, params: Params) -> Tensor:
        """The log-normaliser over that of x = 0, given the `posterior` of this r, (batch, n):
        log ∫ prior(x) N(r; x, r_var) dx − log N(r; 0, r_var), entry by entry.

        The default takes the denoiser to keep some Gaussian coefficients of r and drop the rest.
        """
        kept = floored(row_mean(posterior.var / r_var))
        divergence = kept * (1 + torch.log1p(mean_abs2(posterior.mean) / (kept * row_mean(r_var))))
        return halves(r) * ((abs2(r) - abs2(r - posterior.mean)) / r_var - divergence)

    def as_points(self, params: Params) -> tuple[Tensor, Tensor]:
        """A `discrete` prior's points and their log-probabilities, each (batch or 1, count)."""
        raise NotImplementedError

    def probabilities(self, r: Tensor, r_var: Tensor, params: Params) -> Tensor:
        """Of each point of a `discrete` prior, (batch, n, points)."""
        raise ValueError(f"{type(self).__name__} has no points; probabilities need an Alphabet")

    def log_occam(self, posterior: Posterior, params: Params, em: MStep) -> Tensor | float:
        """What the evidence loses, beyond the usual, because EM has fitted the parameters."""
        return 0.0

    def misplaces(self, support: Tensor, params: Params, em: MStep) -> Tensor | None:
        """Whether the `support` found speaks against the hints given, (batch,), if any were."""
        return None

    def as_mixture(self, params: Params, em: MStep, is_complex: bool) -> SparseMixture:
        """This prior in the form that `auto` refines."""
        raise NotImplementedError

    def variant(self, change: Change, params: Params, em: MStep, hints: Hints) -> "Variant | None":
        """Another reading of what the user left open, or None if `change` does not apply.

        `params` holds the values that the user gave.
        """
        return None


class Variant(NamedTuple):
    """A prior, with the values that it is given and those that EM finds."""

    prior: Prior
    params: Params
    em: MStep
