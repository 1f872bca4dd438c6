"""Priors: what is known about x before it is measured."""

from torchgamp.priors.base import Posterior, Prior
from torchgamp.priors.denoiser import Denoiser
from torchgamp.priors.gaussian import Gaussian
from torchgamp.priors.laplace import Laplace
from torchgamp.priors.mixture import GaussianMixture
from torchgamp.priors.nonnegative import NonNegative
from torchgamp.priors.slab import Slab, SlabPosterior
from torchgamp.priors.spike_slab import BernoulliGauss, SpikeSlab

__all__ = [
    "BernoulliGauss",
    "Denoiser",
    "Gaussian",
    "GaussianMixture",
    "Laplace",
    "NonNegative",
    "Posterior",
    "Prior",
    "Slab",
    "SlabPosterior",
    "SpikeSlab",
]
