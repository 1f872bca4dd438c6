"""The LightningModule."""

from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2
from torchgamp._utils.random import drawn
from torchgamp.framing import Frame
from torchgamp.layers import State
from torchgamp.networks.checkpoint import LIGHTNING_KEY, record
from torchgamp.networks.unrolled import Unrolled
from torchgamp.operators import Dense, Subsample
from torchgamp.parameters import Learned
from torchgamp.problems import generator_for
from torchgamp.training.data import Batch
from torchgamp.training.denoising import denoising_loss, image_loss
from torchgamp.training.lightning import LightningModule
from torchgamp.training.muon import Muon

Loss = Literal["last", "all", "split"]

_HELD_OUT_ROWS = 0.06  # of A, in the splitting loss
_LEAST_ERROR = 1e-12  # keeps the logarithm finite on noiseless data
# Faster rates, or Adam, would undo what the shipped denoiser knows.
_DENOISER_LR, _MATRIX_LR = 5e-4, 8e-3


class UnrolledModule(LightningModule):
    """Trains `net` on batches {"y", "x"} or (y, x), with an optional "A" for each batch.

    Args:
        loss: the log of the error of the "last" layer, or its mean over "all" layers. "split"
            needs no x: it hides some measurements, and scores how well they are predicted.
        grow_every: start with one layer, and add one after this many steps.
        lr: Adam's rate for `Learn` parameters, which live on log and logit scales.
        network_lr: the rate for everything else: A, an encoder or a denoiser.
        half_life: the steps after which the rates have halved.
        optimizer: "muon" suits a denoiser. Its rates fall in a line to zero at the last step.
        matrix_lr: a rate of its own for A. Left out, this, `network_lr` and `optimizer` suit `net`.
    """

    def __init__(
        self,
        net: Unrolled,
        loss: Loss = "last",
        grow_every: int | None = None,
        lr: float = 0.05,
        network_lr: float | None = None,
        half_life: int = 200,
        optimizer: Literal["adam", "muon"] | None = None,
        matrix_lr: float | None = None,
    ) -> None:
        super().__init__()
        if loss not in ("last", "all", "split"):
            raise ValueError(f"loss must be 'last', 'all' or 'split', not {loss!r}")
        local = net.prior.local
        optimizer = optimizer or ("muon" if local else "adam")
        network_lr = (_DENOISER_LR if local else 2e-3) if network_lr is None else network_lr
        matrix_lr = _MATRIX_LR if local and matrix_lr is None else matrix_lr
        if optimizer not in ("adam", "muon"):
            raise ValueError(f"optimizer must be 'adam' or 'muon', not {optimizer!r}")
        if not any(value.requires_grad for value in net.parameters()):
            raise ValueError(
                "net has nothing to learn; give a parameter as Learn(start), or use "
                "Denoiser.pretrained(trainable=True)"
            )
        rates = {"lr": lr, "network_lr": network_lr, "matrix_lr": matrix_lr}
        for name, value in (rates | {"half_life": half_life, "grow_every": grow_every}).items():
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be positive, not {value}")
        self.net, self.loss, self.grow_every = net, loss, grow_every
        self.lr, self.network_lr, self.half_life = lr, network_lr, half_life
        self.optimizer, self.matrix_lr = optimizer, matrix_lr

    def forward(self, y: Tensor) -> Tensor:
        return self.net(y)

    def training_step(self, batch: Any) -> Tensor:
        depth = self.net.layers
        if self.grow_every is not None:
            depth = min(depth, 1 + self.global_step // self.grow_every)
        batch = _as_dict(batch)
        if self.loss == "split":
            loss = _decibels(_split_error(self.net, batch, depth, self.global_step)).mean()
        elif "x" not in batch:
            raise ValueError("the data has no true signals x; train with loss='split'")
        elif self.net.prior.local and "sigma" in batch:
            loss = denoising_loss(self.net.prior.get_submodule("module"), batch)
        elif self.net.prior.local and "noise" in batch:
            frame, states = _run(self.net, batch, self.loss == "all", depth)
            losses = [image_loss(*frame.outward(state)[:2], batch["x"]) for state in states]
            loss = torch.stack(losses).mean()
        else:
            loss = _decibels(_errors(self.net, batch, self.loss == "all", depth)).mean()
        self.log("loss_db", loss.detach(), prog_bar=True, batch_size=len(batch["y"]))
        return loss

    def validation_step(self, batch: Any) -> None:
        self._log_error("val", _as_dict(batch))

    def test_step(self, batch: Any) -> None:
        self._log_error("test", _as_dict(batch))

    def predict_step(self, batch: Any) -> Tensor:
        batch = _as_dict(batch)
        return self.net(batch["y"], batch.get("A"))

    def configure_optimizers(self) -> Any:
        slots = [module.raw for module in self.net.modules() if isinstance(module, Learned)]
        A = self.net.A
        matrix = [] if A is None or self.matrix_lr is None else list(A.parameters())
        others = [p for p in self.net.parameters() if all(p is not q for q in (*slots, *matrix))]
        rates = (slots, self.lr), (others, self.network_lr), (matrix, self.matrix_lr)
        groups = [{"params": params, "lr": rate} for params, rate in rates]
        kind = Muon if self.optimizer == "muon" else torch.optim.Adam
        optimizer = kind([group for group in groups if group["params"]])
        steps = self.trainer.estimated_stepping_batches if self.optimizer == "muon" else None
        # Adam's rate does not depend on the length of the run, so a run can be extended exactly.
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda step: 1 - step / steps if steps else max(0.01, 0.5 ** (step / self.half_life)),
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        # One signal that diverges gives a gradient large enough to derail Adam for good.
        if not torch.nn.utils.clip_grad_norm_(self.parameters(), 5.0).isfinite():
            optimizer.zero_grad()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[LIGHTNING_KEY] = record(self.net)

    def _log_error(self, stage: str, batch: Batch) -> None:
        if "x" in batch:
            name, error = "nmse_db", _errors(self.net, batch, False, None)
        else:
            name, error = "split_db", _split_error(self.net, batch, None, 0)
        options = {"prog_bar": True, "sync_dist": True, "batch_size": len(batch["y"])}
        self.log(f"{stage}_{name}", _decibels(error).mean(), **options)  # type: ignore[arg-type]


@torch.no_grad()
def evaluate(net: Unrolled, batches: Iterable[Any]) -> Tensor:
    """The NMSE in dB after each layer, (layers,), with errors and energies summed over `batches`.

    Without true signals, it is one value: the error on measurements hidden from the network.
    """
    device, errors, sizes = net.device, [], []
    for given in batches:
        batch = {key: value.to(device) for key, value in _as_dict(given).items()}
        known = "x" in batch
        every_layer = net.gradient != "implicit"
        errors.append(
            _errors(net, batch, every_layer, None) if known else _split_error(net, batch, None, 0)
        )
        sizes.append(abs2(batch["x" if known else "y"]).sum())
    weights = torch.stack(sizes)
    return _decibels((weights / weights.sum()).to(errors[0]) @ torch.stack(errors)).cpu()


def _as_dict(batch: Any) -> Batch:
    if isinstance(batch, dict):
        return batch
    return dict(zip(("y", "x", "A"), [batch] if isinstance(batch, Tensor) else batch, strict=False))


def _run(
    net: Unrolled, batch: Batch, every_layer: bool, depth: int | None
) -> tuple[Frame, list[State]]:
    return net.run(measurements(net, batch), batch.get("A"), every_layer=every_layer, depth=depth)


def measurements(net: Unrolled, batch: Batch) -> Tensor:
    """y, taken again by the network's own A if that is learned and the batch has its "noise"."""
    if "noise" not in batch or "A" in batch or net.A is None or not list(net.A.parameters()):
        return batch["y"]
    z = net.A(batch["x"])
    return z + batch["noise"] * torch.linalg.vector_norm(z)


def _errors(net: Unrolled, batch: Batch, every_layer: bool, depth: int | None) -> Tensor:
    """The batch's NMSE after the last layer or each, (1 or layers,)."""
    frame, states = _run(net, batch, every_layer, depth)
    return torch.stack([_relative(frame.signal(state.x), batch["x"]) for state in states])


def _split_error(net: Unrolled, batch: Batch, depth: int | None, seed: int) -> Tensor:
    """The NMSE on some measurements, of an estimate made from the others, (1,)."""
    A = Dense(batch["A"]) if "A" in batch else net.A
    if A is None or net.encoder is not None or not net.channel.additive:
        raise ValueError("loss='split' needs A, a channel with additive noise and no encoder")
    y = batch["y"].flatten(1)
    order = drawn(torch.randperm, A.m, generator=generator_for(seed)).to(y.device)
    hidden, shown = order.tensor_split([max(1, round(_HELD_OUT_ROWS * A.m))])
    part = A.to_matrix(y)[..., shown, :] if A.dense else Subsample(shown, A.out_shape) @ A
    frame, states = net.run(y[:, shown], part, depth=depth)
    predicted = A.matvec(frame.signal(states[-1].x).flatten(1))
    return _relative(predicted[:, hidden], y[:, hidden])[None]


def _relative(estimate: Tensor, truth: Tensor) -> Tensor:
    if estimate.shape != truth.shape:
        raise ValueError(
            f"x has shape {tuple(truth.shape)}, but the network returns {tuple(estimate.shape)}; "
            "reshape the signals in the data"
        )
    energy = abs2(truth).sum()
    return abs2(estimate - truth).sum() / torch.where(energy > 0, energy, 1)


def _decibels(error: Tensor) -> Tensor:
    return 10 * torch.log10(error + _LEAST_ERROR)
