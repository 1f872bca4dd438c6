"""Generalised Approximate Message Passing as differentiable PyTorch layers."""

from torchgamp import operators, problems
from torchgamp._utils.numerics import nmse_db
from torchgamp.channels import AWGN, Channel, Likelihood, Logistic, Outliers, Quantized
from torchgamp.framing import Estimate
from torchgamp.imaging import inpaint
from torchgamp.layers import AMPLayer, GAMPLayer, Layer, SBLLayer, VAMPLayer
from torchgamp.networks import PriorEncoder, Unrolled, load, save
from torchgamp.parameters import EM, Groups, Learn, Shared, Smooth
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
    Support,
    fit_prior,
)
from torchgamp.solver import ConvergenceWarning, Result, Status, solve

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
    "Layer",
    "Learn",
    "Likelihood",
    "Logistic",
    "NonNegative",
    "Outliers",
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
