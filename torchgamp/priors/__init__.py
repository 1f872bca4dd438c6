"""Priors: what is known about x before it is measured."""

from torchgamp.priors.base import (
    Change,
    Components,
    Hints,
    Posterior,
    Prior,
    SparseMixture,
    Variant,
)
from torchgamp.priors.denoiser import Denoiser
from torchgamp.priors.fitting import fit_prior
from torchgamp.priors.gaussian import Gaussian
from torchgamp.priors.laplace import Laplace
from torchgamp.priors.mixture import GaussianMixture
from torchgamp.priors.nonnegative import NonNegative
from torchgamp.priors.slab import Slab, SlabPosterior
from torchgamp.priors.spike_slab import BernoulliGauss, SpikeSlab, activity
from torchgamp.priors.support import Support

__all__ = [
    "BernoulliGauss",
    "Change",
    "Components",
    "Denoiser",
    "Gaussian",
    "GaussianMixture",
    "Hints",
    "Laplace",
    "NonNegative",
    "Posterior",
    "Prior",
    "Slab",
    "SlabPosterior",
    "SparseMixture",
    "SpikeSlab",
    "Support",
    "Variant",
    "activity",
    "fit_prior",
]
