"""Support models: how the entries' being non-zero hangs together."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored
from torchgamp.parameters import MStep, Params, Part
from torchgamp.priors.slab import Slab, SlabPosterior

Shape = tuple[int, ...]

# Log-odds whose probability rounds to 1. Far beyond them `exp` underflows, at twice the cost.
_CERTAIN = 40.0


class SupportPosterior(NamedTuple):
    probability: Tensor  # (batch, n) of being non-zero
    statistics: Any = None  # whatever the support's `update` and `log_ratio` want to reuse


class SparsePosterior(NamedTuple):
    """What a spike-and-slab prior has found, which its EM step and its evidence reuse."""

    slab: SlabPosterior
    support: SupportPosterior
    activity: Tensor  # (batch or 1, n or 1) each entry's probability before any measurement


class Support(Part):
    """Turns each entry's evidence into a probability."""

    independent = False  # no entry's probability depends on another's evidence
    joint = False  # the last batch dimension holds vectors that form one signal

    def check(self, shape: Shape) -> None:
        """Raise if this model does not suit signals of `shape`."""

    def start(self, params: Params, like: Tensor) -> Params:
        """`params` plus start values for what is missing, in the dtype of `like`, (batch, 1)."""
        return params

    def activity(self, params: Params) -> Tensor:
        """Each entry's probability before any measurement, (batch or 1, n or 1)."""
        return (params["tau"] * params["weights"]).clamp_max_(1)

    def slab_posterior(
        self, slab: Slab, r: Tensor, r_var: Tensor, params: Params, shape: Shape
    ) -> SlabPosterior:
        """x given r and that it is not zero."""
        return slab.forward(r, r_var, params)

    def forward(
        self, evidence: Tensor, log_odds: Tensor, params: Params, shape: Shape
    ) -> Tensor | SupportPosterior:
        """The probability that each entry is non-zero, (batch, n), where n flattens `shape`.

        `evidence` is the log of each entry's own Bayes factor for being non-zero, and `log_odds`
        (batch or 1, n or 1) is that of its `activity`.
        """
        raise NotImplementedError

    def update_slab(self, slab: Slab, found: SparsePosterior, params: Params, em: MStep) -> Params:
        """One EM step for the slab's parameters."""
        return slab.update(found.slab, found.support.probability, params, em)

    def update(self, found: SparsePosterior, params: Params, em: MStep) -> Params:
        """One EM step: new values for the parameters that are in `em`."""
        return {}

    def log_ratio(self, found: SparsePosterior) -> Tensor:
        """Terms (batch, n) that sum to the log of the mean Bayes factor over all supports.

        The default is exact for independent entries.
        """
        return log_mean_factor(found.activity, found.slab.evidence)


class Independent(Support):
    """The paper's model, in which each entry has only its own evidence."""

    independent = True

    def forward(self, evidence: Tensor, log_odds: Tensor, params: Params, shape: Shape) -> Tensor:
        return (evidence + log_odds).clamp_max_(_CERTAIN).sigmoid_()


def log_mean_factor(p: Tensor, evidence: Tensor) -> Tensor:
    """log(1 − p + p·exp(evidence))."""
    return torch.logaddexp((1 - p).log(), evidence + floored(p).log())
