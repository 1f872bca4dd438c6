"""Pictures of what training achieved."""

import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import nmse_db
from torchgamp._utils.plotting import figure
from torchgamp.networks.unrolled import Unrolled
from torchgamp.training.data import Batch
from torchgamp.training.module import measurements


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


@torch.no_grad()
def plot_examples(net: Unrolled, batches: Iterable[Batch], path: str | os.PathLike[str]) -> None:
    """Save the first image of each of four batches, its reconstruction and the error."""
    with figure(path, 3, 4, (9, 7)) as axes:
        for column, given in enumerate(itertools.islice(batches, 4)):
            batch = {key: value.to(net.device) for key, value in given.items()}
            x, found = batch["x"][0].cpu(), net(measurements(net, batch), batch.get("A"))[0].cpu()
            panels = {
                "true": x,
                f"{nmse_db(found, x, 2):.1f} dB": found,
                "error × 4": 4 * (found - x),
            }
            for axis, (title, image) in zip(axes[column::4], panels.items(), strict=True):
                axis.imshow(image.abs(), "gray", vmin=0, vmax=float(x.abs().max()))
                axis.set(xticks=[], yticks=[], title=title)
