"""Building the network from plain values, as a YAML file gives them."""

from dataclasses import dataclass
from typing import Any, Literal

import torch

from torchgamp.channels import AWGN
from torchgamp.layers import Variance
from torchgamp.networks.checkpoint import load
from torchgamp.networks.encoder import PriorEncoder
from torchgamp.networks.unrolled import Gradient, Unrolled
from torchgamp.operators import Blocks, Operator, as_operator
from torchgamp.parameters import EM, Learn
from torchgamp.priors import Alphabet, BernoulliGauss, Denoiser, Prior
from torchgamp.priors.unet import UNet
from torchgamp.training.module import UnrolledModule


@dataclass
class Learnable:
    """A parameter that is learned, starting from `learn`."""

    learn: float
    per_layer: bool = False
    per_entry: bool = False


Setting = float | Literal["em"] | Learnable
Correction = float | Learnable | None


class ConfiguredModule(UnrolledModule):
    """An unrolled network: Bernoulli-Gauss, a detector for a constellation, or a denoiser.

    Args:
        A: taken from the data.
        points: likewise.
        algorithm: the kind of layer.
        layers: the depth.
        tau: a number, "em", or {learn: START, per_layer: BOOL, per_entry: BOOL}.
        weights: likewise.
        mean: likewise.
        var: likewise.
        noise_var: likewise.
        damping: a number, or {learn: ...}.
        step: likewise.
        inflation: likewise.
        blocks: of rows, after each of which GAMP denoises.
        variance: one variance for all entries, or one for each.
        gradient: how the gradient is found.
        encoder: the width of a network that predicts weights and variances for each signal.
        denoiser: for images, in the prior's place: "pretrained", "new", or a network's file.
            `torchgamp train` gives `ImageData` the first by default.
        learn_matrix: learn the matrix that measures the blocks of an image.
        training: the options of `UnrolledModule`.
    """

    def __init__(
        self,
        A: Any,
        algorithm: Literal["auto", "gamp", "vamp", "sbl", "amp", "pnp"] = "auto",
        layers: int = 10,
        tau: Setting = "em",
        weights: Setting = 1.0,
        mean: Setting = 0.0,
        var: Setting = "em",
        noise_var: Setting = "em",
        damping: Correction = None,
        step: Correction = None,
        inflation: Correction = None,
        variance: Variance = "uniform",
        gradient: Gradient = "backprop",
        encoder: int | None = None,
        points: Any = None,
        blocks: int = 1,
        denoiser: str | None = None,
        learn_matrix: bool = False,
        **training: Any,
    ) -> None:
        operator = None if A is None else as_operator(A)
        in_shape, out_shape = (
            ((), ()) if operator is None else (operator.in_shape, operator.out_shape)
        )

        def given(setting: Any, shape: tuple[int, ...] = in_shape) -> Any:
            if not isinstance(setting, Learnable):
                return EM() if setting == "em" else setting
            start = torch.full(shape if setting.per_entry else (), float(setting.learn))
            return Learn(start, setting.per_layer)

        sparse = given(tau), given(mean), given(var), None if weights == 1 else given(weights)
        prior: Prior = BernoulliGauss(*sparse) if points is None else Alphabet(points)
        if denoiser is not None:
            prior = _denoiser(denoiser)
        net = Unrolled(
            _with_learned_matrix(operator) if learn_matrix else A,
            prior,
            AWGN(given(noise_var, out_shape)),
            layers,
            algorithm,
            variance=variance,
            damping=given(damping),
            step=given(step),
            inflation=given(inflation),
            blocks=blocks,
            gradient=gradient,
            encoder=None if encoder is None else PriorEncoder(A, encoder),
        )
        super().__init__(net, **training)


def _denoiser(name: str) -> Prior:
    if name == "new":
        return Denoiser(UNet())
    prior = Denoiser.pretrained() if name == "pretrained" else load(name).prior
    if not prior.local:
        raise ValueError(f"denoiser {name} holds no denoiser; use 'pretrained' or 'new'")
    return prior.requires_grad_()


def _with_learned_matrix(A: Operator | None) -> Blocks:
    if not isinstance(A, Blocks):
        raise ValueError("learn_matrix needs ImageData with the operator 'blocks'; leave it out")
    return Blocks(Learn(A.each.matrix().detach().clone()), A.shape)
