"""Pictures of what training achieved."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.plotting import figure
from torchgamp.networks.unrolled import Unrolled


def plot_layers(curves: Mapping[str, Tensor], path: str | os.PathLike[str]) -> None:
    """Save the NMSE by layer; each curve is what `evaluate` returns."""
    with figure(path) as (axes,):
        for label, nmse in curves.items():
            axes.plot(range(1, len(nmse) + 1), nmse, "o-", label=label)
        axes.set(xlabel="layer", ylabel="NMSE (dB)")
        axes.legend()


def learned_probabilities(net: Unrolled, y: Tensor) -> Tensor:
    """min(1, τ·w) in the last layer, flattened and averaged over the batch y."""
    with torch.no_grad():
        _, (state,) = net.run(y.to(net.device))
    prior: Any = net.prior
    return prior.support.activity(state.params.prior).expand_as(state.x_var).mean(0).cpu()


def plot_weights(
    learned: Tensor, path: str | os.PathLike[str], truth: Tensor | None = None
) -> None:
    """Save the `learned_probabilities`, beside the true ones if they are known."""
    with figure(path) as (axes,):
        axes.plot(learned, ".", markersize=3, label="learned")
        if truth is not None:
            axes.plot(truth, label="true")
        axes.set(xlabel="entry", ylabel="probability of being non-zero", ylim=(-0.02, 1.02))
        axes.legend()
