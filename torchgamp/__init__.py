"""Generalised Approximate Message Passing as differentiable PyTorch layers."""

from torchgamp import operators, problems
from torchgamp._utils.numerics import nmse_db
from torchgamp.channels import AWGN, Channel, Likelihood, Logistic, Magnitude, Outliers, Quantized
from torchgamp.framing import Estimate
from torchgamp.imaging import inpaint
from torchgamp.layers import AMPLayer, GAMPLayer, IRLSLayer, Layer, PnPLayer, SBLLayer, VAMPLayer
from torchgamp.networks import PriorEncoder, Unrolled, load, save
from torchgamp.parameters import EM, Groups, Learn, Shared, Smooth
from torchgamp.priors import (
    Alphabet,
    BernoulliGauss,
    Calibrated,
    Denoiser,
    Gaussian,
    GaussianMixture,
    ImagePrior,
    Joint,
    Laplace,
    Markov,
    NonNegative,
    Prior,
    Slab,
    SpikeSlab,
    Support,
    fit_prior,
)
from torchgamp.solver import ConvergenceWarning, Result, Status, solve

__all__ = [
    "AWGN",
    "EM",
    "AMPLayer",
    "Alphabet",
    "BernoulliGauss",
    "Calibrated",
    "Channel",
    "ConvergenceWarning",
    "Denoiser",
    "Estimate",
    "GAMPLayer",
    "Gaussian",
    "GaussianMixture",
    "Groups",
    "IRLSLayer",
    "ImagePrior",
    "Joint",
    "Laplace",
    "Layer",
    "Learn",
    "Likelihood",
    "Logistic",
    "Magnitude",
    "Markov",
    "NonNegative",
    "Outliers",
    "PnPLayer",
    "Prior",
    "PriorEncoder",
    "Quantized",
    "Result",
    "SBLLayer",
    "Shared",
    "Slab",
    "Smooth",
    "SpikeSlab",
    "Status",
    "Support",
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
