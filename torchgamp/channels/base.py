"""What a layer needs from a channel."""

import torch
from torch import Tensor

from torchgamp.numerics import mean_abs2
from torchgamp.parameters import Estimator, Params, Part


class Channel(Part):
    """The distribution of y given z = Ax, separable over measurements."""

    supports_complex = True
    additive = True  # y is z plus noise, so it shows the size of z and can be compared with it

    def encode(self, y: Tensor) -> Tensor:
        """Check y (batch, m) and return the form that the other methods take, (batch, m) or
        (batch, k, m). Unless the channel is real and not `scalable`, it must be in the units of z.
        """
        return y

    def energy(self, y: Tensor) -> Tensor:
        """The mean |z|² that y suggests, (batch, 1)."""
        return mean_abs2(y)

    def start(self, params: Params, energy: Tensor) -> Params:
        """`params` plus start values for what is missing."""
        return params

    def forward(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> tuple[Tensor, Tensor]:
        """The paper's q = (E[z] − o)/v and u = (1 − Var[z]/v)/v, given y and z ~ N(o, v).

        o and q are (batch, m); v and u are (batch, 1 or m).
        """
        raise NotImplementedError

    def update(self, y: Tensor, o: Tensor, v: Tensor, params: Params, em: Estimator) -> Params:
        """One EM step: new values for the parameters that are in `em`."""
        return {}

    def simulate(self, z: Tensor, params: Params, generator: torch.Generator) -> Tensor:
        """Draw y given z, on the CPU. Only state evolution needs it, and not for AWGN."""
        raise NotImplementedError(
            f"{type(self).__name__} cannot draw measurements; give it a `simulate` method"
        )
