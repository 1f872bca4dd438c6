"""Saving and loading networks. A file holds plain values and tensors, and never code."""

import inspect
import os
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchgamp import channels, operators, priors
from torchgamp._utils.files import atomic_path
from torchgamp._utils.tensors import Stored, real_part
from torchgamp.networks.encoder import PriorEncoder
from torchgamp.networks.unrolled import Unrolled
from torchgamp.operators.base import Adjoint, Composed
from torchgamp.parameters import EM, ByEM, Fixed, Groups, Learn, Learned, Shared, Smooth
from torchgamp.priors.unet import UNet

FORMAT = 1
LIGHTNING_KEY = "torchgamp"  # where a Lightning checkpoint holds the same record

Path = str | os.PathLike[str]

# The only things that a file can ask to have built.
_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Unrolled, PriorEncoder, EM, Learn, Smooth, Groups, Shared),
        *(priors.SpikeSlab, priors.Gaussian, priors.Laplace),
        *(priors.GaussianMixture, priors.NonNegative),
        *(priors.Calibrated, priors.Markov, priors.Joint, priors.Alphabet, channels.Magnitude),
        *(priors.Denoiser, UNet, priors.ImagePrior),
        *(operators.MRI, operators.Convolution, operators.Blocks),
        *(channels.AWGN, channels.Quantized, channels.Outliers, channels.Logistic),
        *(operators.Dense, operators.Sparse, operators.Mask, operators.Signs, operators.Subsample),
        *(operators.DCT, operators.Fourier, operators.Wavelet, Adjoint, Composed),
    )
}


def save(net: Unrolled, path: Path) -> None:
    """Write `net`, A included, to `path`. An existing file survives any failure."""
    if not isinstance(net, Unrolled):
        raise TypeError(f"net must be an Unrolled network, not {type(net).__name__}")
    with atomic_path(path) as scratch:
        torch.save(record(net), scratch)


def record(net: Unrolled) -> dict[str, Any]:
    """What `save` writes."""
    frozen = [name for name, value in net.named_parameters() if not value.requires_grad]
    return {
        "format": FORMAT,
        "spec": _describe(net),
        "state_dict": dict(net.state_dict()),
        "frozen": frozen,
    }


def load(path: Path, into: Unrolled | None = None) -> Unrolled:
    """The network in a file from `save` or from Lightning training, on the CPU.

    A network with parts of your own, such as a denoiser, cannot be rebuilt from a file.
    Build it as before and pass it as `into`.
    """
    with open(path, "rb") as file:
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # torch raises a different kind for each way to be wrong
            raise ValueError(
                f"{path} is truncated, or is not a file of plain tensors; "
                "use one that torchgamp.save or `torchgamp train` wrote"
            ) from error
    content = content.get(LIGHTNING_KEY, content) if isinstance(content, dict) else None
    if not isinstance(content, dict) or not {"format", "spec", "state_dict"} <= content.keys():
        raise ValueError(f"{path} holds no torchgamp network; write one with torchgamp.save")
    if content["format"] != FORMAT:
        raise ValueError(
            f"{path} has format {content['format']!r}, and this torchgamp reads format {FORMAT}; "
            "upgrade torchgamp to open a newer file"
        )
    try:
        net = _build(content["spec"]) if into is None else into
        # Assigning keeps the saved precision; a network of the caller's keeps its own.
        net.load_state_dict(content["state_dict"], assign=into is None)
        for name in content.get("frozen", []) if into is None else []:
            net.get_parameter(name).requires_grad_(False)
    except (AttributeError, KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"{path} is damaged, or does not fit the network: {cause}") from error
    return net


def _describe(value: Any) -> Any:
    """Nested {"kind", "arguments"} for the call that would build `value`."""
    if isinstance(value, Fixed):
        return _describe(value.value)
    if isinstance(value, Stored):
        stored = (
            value.data.detach()
            if value.is_complex > value.paired
            else real_part(value.data.detach())
        )
        data = {"pairs": stored} if value.paired else stored
        if not isinstance(value.data, nn.Parameter):
            return data
        kind, argument = ("Learn", "start") if value.paired else ("Parameter", "data")
        return {"kind": kind, "arguments": {argument: data}}
    if isinstance(value, np.generic):  # which a safe load would refuse
        return value.item()
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    arguments: dict[str, Any]
    if isinstance(value, ByEM):
        kind, arguments = "EM", {"start": value.start, "pool": value.pool}
    elif isinstance(value, Learned):
        # Only the shape matters: the state dict brings the values.
        start = torch.full_like(value() if value.layers is None else value()[0], 0.5).detach()
        kind, arguments = "Learn", {"start": start, "per_layer": value.per_layer}
    elif isinstance(value, nn.Module):
        cls = priors.SpikeSlab if type(value) is priors.BernoulliGauss else type(value)
        if _KINDS.get(cls.__name__) is not cls or getattr(value, "calls_user_code", False):
            return {"kind": "own", "name": cls.__name__}
        kind, arguments = cls.__name__, _arguments(value, cls)
    else:
        return value
    return {"kind": kind, "arguments": {name: _describe(v) for name, v in arguments.items()}}


def _arguments(module: Any, cls: type) -> dict[str, Any]:
    """Unless they say otherwise, classes keep each argument in an attribute of the same name."""
    if hasattr(module, "arguments"):
        return module.arguments()
    parameters = inspect.signature(cls).parameters.values()
    named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {name: getattr(module, name) for name in named}


def _build(spec: Any) -> Any:
    if isinstance(spec, list):
        return [_build(item) for item in spec]
    if not isinstance(spec, dict):
        return spec
    if "pairs" in spec:
        pairs: Tensor = spec["pairs"]
        return torch.view_as_complex(pairs)
    if spec["kind"] == "own":
        raise ValueError(
            f"this network has a {spec['name']}, whose code no file can hold; "
            "build the network as before and call load(path, into=net)"
        )
    kind = nn.Parameter if spec["kind"] == "Parameter" else _KINDS[spec["kind"]]
    arguments = {name: _build(value) for name, value in spec["arguments"].items()}
    if kind is operators.Wavelet:  # one that was saved without `ndim` had no channels
        arguments.setdefault("ndim", len(arguments["shape"]))
    return kind(**arguments)
