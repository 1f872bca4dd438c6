"""Generalised Approximate Message Passing as differentiable PyTorch layers."""

from torchgamp import operators, problems
from torchgamp.channels import AWGN, Channel, Likelihood, Outliers, Quantized
from torchgamp.checkpoint import load, save
from torchgamp.encoder import PriorEncoder
from torchgamp.fitting import fit_prior
from torchgamp.inpainting import inpaint
from torchgamp.layers import AMPLayer, GAMPLayer, VAMPLayer
from torchgamp.numerics import nmse_db
from torchgamp.parameters import EM, Learn
from torchgamp.pooling import Groups, Shared, Smooth
from torchgamp.priors import (
    BernoulliGauss,
    Denoiser,
    Gaussian,
    GaussianMixture,
    Laplace,
    NonNegative,
    Prior,
    Slab,
    SpikeSlab,
)
from torchgamp.result import ConvergenceWarning, Estimate, Result, Status
from torchgamp.solver import solve
from torchgamp.unrolled import Unrolled

__all__ = [
    "AWGN",
    "EM",
    "AMPLayer",
    "BernoulliGauss",
    "Channel",
    "ConvergenceWarning",
    "Denoiser",
    "Estimate",
    "GAMPLayer",
    "Gaussian",
    "GaussianMixture",
    "Groups",
    "Laplace",
    "Learn",
    "Likelihood",
    "NonNegative",
    "Outliers",
    "Prior",
    "PriorEncoder",
    "Quantized",
    "Result",
    "Shared",
    "Slab",
    "Smooth",
    "SpikeSlab",
    "Status",
    "Unrolled",
    "VAMPLayer",
    "fit_prior",
    "inpaint",
    "load",
    "nmse_db",
    "operators",
    "problems",
    "save",
    "solve",
]
