"""From the argument `algorithm` to a layer."""

from typing import Any

from torchgamp.layers.amp import AMPLayer
from torchgamp.layers.base import Layer
from torchgamp.layers.gamp import GAMPLayer
from torchgamp.layers.irls import IRLSLayer
from torchgamp.layers.pnp import PnPLayer
from torchgamp.layers.sbl import SBLLayer
from torchgamp.layers.vamp import VAMPLayer

LAYERS: dict[str, type[Layer]] = {
    kind.name: kind for kind in (GAMPLayer, VAMPLayer, SBLLayer, AMPLayer, IRLSLayer, PnPLayer)
}


def make_layer(algorithm: str | Layer, blocks: int | None = None, **options: Any) -> Layer:
    """The layer called `algorithm`, built with `options`, or the user's own layer as it is.

    "auto" is the first layer to try for the prior.
    """
    prior, gaussian = options.get("prior"), getattr(options.get("channel"), "gaussian", True)
    if algorithm in ("auto", "vamp") and getattr(prior, "local", False) and gaussian:
        algorithm = "pnp"  # which is VAMP with local variances, wherever that is stable
    if algorithm == "auto":
        algorithm = "irls" if getattr(prior, "reweighted", False) else "gamp"
    options |= {} if blocks is None else {"blocks": blocks}
    if isinstance(algorithm, Layer):
        for name, value in options.items():
            if value is not None and not (name == "variance" and value == "uniform"):
                raise ValueError(
                    f"algorithm is a layer, which has its own {name}; give {name} to the layer"
                )
        return algorithm
    if not isinstance(algorithm, str) or algorithm not in LAYERS:
        raise ValueError(
            f"algorithm must be one of {list(LAYERS)}, 'auto' or an instance of Layer; "
            f"got {algorithm!r}"
        )
    if algorithm != "gamp" and options.pop("blocks", 1) != 1:
        raise ValueError(f"algorithm={algorithm!r} has no blocks; leave them out, or use 'gamp'")
    return LAYERS[algorithm](**options)
