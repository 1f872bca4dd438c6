"""Generalised Approximate Message Passing as differentiable PyTorch layers."""

from torchgamp import operators
from torchgamp.channels import AWGN, Channel
from torchgamp.layers import AMPLayer, GAMPLayer, VAMPLayer
from torchgamp.numerics import nmse_db
from torchgamp.parameters import EM, Learn
from torchgamp.priors import BernoulliGauss, Gaussian, Laplace, Prior, Slab, SpikeSlab
from torchgamp.result import ConvergenceWarning, Estimate, Result, Status
from torchgamp.solver import solve
