"""Support models: how the entries' being non-zero hangs together."""

from torch import Tensor

from torchgamp.parameters import MStep, Params, Part


class Support(Part):
    """Turns each entry's evidence into a probability."""

    def start(self, params: Params, like: Tensor) -> Params:
        """`params` plus start values for what is missing, in the dtype of `like`, (batch, 1)."""
        return params

    def forward(
        self, evidence: Tensor, log_odds: Tensor, params: Params, shape: tuple[int, ...]
    ) -> Tensor:
        """The probability that each entry is non-zero, (batch, n), where n flattens `shape`.

        `evidence` is the log of each entry's own Bayes factor for being non-zero, and `log_odds`
        (batch or 1, n or 1) is that of min(1, tau·weights).
        """
        raise NotImplementedError

    def update(self, support: Tensor, params: Params, em: MStep) -> Params:
        """One EM step: new values for the parameters that are in `em`."""
        return {}
