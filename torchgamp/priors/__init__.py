"""Priors: what is known about x before it is measured."""

from torchgamp.priors.alphabet import Alphabet
from torchgamp.priors.base import (
    Change,
    Components,
    Hints,
    Posterior,
    Prior,
    SparseMixture,
    Variant,
)
from torchgamp.priors.calibrated import Calibrated
from torchgamp.priors.denoiser import Denoiser
from torchgamp.priors.fitting import fit_prior
from torchgamp.priors.gaussian import Gaussian
from torchgamp.priors.image import ImagePrior
from torchgamp.priors.joint import Joint
from torchgamp.priors.laplace import Laplace
from torchgamp.priors.markov import Markov
from torchgamp.priors.mixture import GaussianMixture
from torchgamp.priors.nonnegative import NonNegative
from torchgamp.priors.slab import Slab, SlabPosterior
from torchgamp.priors.spike_slab import BernoulliGauss, SpikeSlab
from torchgamp.priors.support import SparsePosterior, Support, SupportPosterior

__all__ = [
    "Alphabet",
    "BernoulliGauss",
    "Calibrated",
    "Change",
    "Components",
    "Denoiser",
    "Gaussian",
    "GaussianMixture",
    "Hints",
    "ImagePrior",
    "Joint",
    "Laplace",
    "Markov",
    "NonNegative",
    "Posterior",
    "Prior",
    "Slab",
    "SlabPosterior",
    "SparseMixture",
    "SparsePosterior",
    "SpikeSlab",
    "Support",
    "SupportPosterior",
    "Variant",
    "fit_prior",
]
