"""`torchgamp train`."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import torch
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from torchgamp import Unrolled, load, save
from torchgamp.training import evaluate, learned_probabilities, plot_layers, plot_weights
from torchgamp.training.baseline import linear_nmse_db
from torchgamp.training.configured import ConfiguredModule
from torchgamp.training.data import Batch, SeededData
from torchgamp.training.plots import plot_examples


class _Parser(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--ckpt_path", type=str | None, help="a checkpoint to resume from")
        parser.link_arguments("data.A", "model.A", apply_on="instantiate")
        parser.link_arguments("data.points", "model.points", apply_on="instantiate")

    def before_instantiate_classes(self) -> None:
        """Pictures get a denoiser, and a matrix that is learned starts from them."""
        model, data = self.config.model, self.config.data.get("init_args", {})
        if "images" in data:
            model.denoiser = model.denoiser or "pretrained"
            data.matrix = data.matrix or ("principal" if model.learn_matrix else "gaussian")


def main(argv: list[str]) -> None:
    """Train, then report on held-out data, and save the network beside Lightning's logs."""
    # Lightning's advice on loaders does not apply to batches that are made in place.
    for advice in (
        ".*many workers.*",
        ".*args parameter is intended.*",
        ".*tensorboardX.*",
        ".*LeafSpec.*",
    ):
        warnings.filterwarnings("ignore", advice)
    cli = _Parser(
        ConfiguredModule,
        SeededData,
        subclass_mode_data=True,
        args=argv,
        run=False,
        seed_everything_default=0,
        auto_configure_optimizers=False,
        parser_kwargs={"prog": "torchgamp train", "exit_on_error": False},
        trainer_defaults={
            # Lightning would also pick Apple's MPS, which lacks float64 and decompositions.
            "accelerator": "cuda" if torch.cuda.is_available() else "cpu",
            "max_epochs": 6,
            "default_root_dir": "runs",
            "enable_model_summary": False,
            "log_every_n_steps": 10,
            "num_sanity_val_steps": 0,
        },
    )
    net, data, trainer = cli.model.net, cli.datamodule, cli.trainer
    _check_resumable(cli.config.ckpt_path)
    untrained = evaluate(net, data.test_dataloader())
    trainer.fit(cli.model, datamodule=data, ckpt_path=cli.config.ckpt_path, weights_only=True)
    folder = Path(trainer.log_dir or trainer.default_root_dir)  # all processes must ask for it
    if trainer.is_global_zero:
        _report(net, data, untrained, folder)


def _check_resumable(path: str | None) -> None:
    if path is None or not Path(path).is_file():  # Lightning has names of its own, such as "last"
        return
    load(path)  # which says so if it is damaged
    if "optimizer_states" not in torch.load(path, "cpu", weights_only=True):
        raise ValueError(
            f"--ckpt_path {path} holds a finished network, without the optimiser's state; to "
            "resume, give a .ckpt file from that run's checkpoints folder"
        )


def _report(net: Unrolled, data: SeededData, untrained: torch.Tensor, folder: Path) -> None:
    save(net, folder / "net.pt")
    batches = data.test_dataloader()
    trained, first = evaluate(net, batches), next(iter(batches))
    kind = "NMSE" if "x" in first else "error on hidden measurements"
    print(f"Held-out {kind}: {untrained[-1]:.2f} dB untrained, {trained[-1]:.2f} dB trained")
    if "x" in first and isinstance(data.A, torch.Tensor) and not data.A.is_complex():
        print(f"Linear estimator with the training set's variances: {linear_nmse_db(data):.2f} dB")
    plot_layers({"untrained": untrained, "trained": trained}, folder / "layers.png")
    if net.prior.local:
        plot_examples(net, batches, folder / "examples.png")
        print(f"Saved net.pt, layers.png and examples.png in {folder}")
        return
    if data.points is not None:
        print(f"Symbol errors: {_symbol_errors(net, data.points, batches):.3%}")
        print(f"Saved net.pt and layers.png in {folder}")
        return
    learned, truth = learned_probabilities(net, first["y"]), data.probabilities
    plot_weights(learned, folder / "weights.png", truth)
    if truth is not None and min(truth.std(), learned.std()) > 1e-4:
        correlation = torch.corrcoef(torch.stack([learned, truth.to(learned)]))[0, 1]
        print(f"Correlation of the learned tau·w with the true profile: {correlation:.3f}")
    print(f"Saved net.pt, layers.png and weights.png in {folder}")


@torch.no_grad()
def _symbol_errors(net: Unrolled, points: torch.Tensor, batches: Iterable[Batch]) -> float:
    wrong = []
    for batch in batches:
        chances = net.probabilities(batch["y"].to(net.device), batch["A"].to(net.device))
        wrong.append(points[chances.argmax(-1).to(points.device)] != batch["x"])
    return torch.cat(wrong).float().mean().item()
