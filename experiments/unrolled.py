"""Train every config with its own command, and show the baselines beside them."""

import re
import subprocess
import sys
import time
from pathlib import Path

import torch
from jsonargparse import auto_cli

import torchgamp as tg
from experiments.optional import import_deepinv
from experiments.report import header, row
from torchgamp.training import SyntheticData, UnrolledModule, evaluate

CONFIGS = sorted(
    path for path in Path("configs").glob("*.yaml") if path.stem.startswith(("mimo", "st"))
)


def configs(seed: int = 3, only: str = "") -> None:
    """Train each config whose name contains `only`, on the data of `seed`."""
    header("Config", "Untrained", "Trained", "Linear", "Correlation", "Seconds")
    for config in (path for path in CONFIGS if only in path.stem):
        command = [
            sys.executable,
            "-m",
            "torchgamp",
            "train",
            f"--config={config}",
            f"--data.seed={seed}",
        ]
        start = time.perf_counter()
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        patterns = (
            r"(\S+) dB untrained",
            r"(\S+) dB trained",
            r"variances: (\S+)",
            r"profile: (\S+)",
        )
        found = ["".join(re.findall(pattern, printed)).replace("-", "−") for pattern in patterns]
        row(config.stem, *found, round(time.perf_counter() - start))


def against_deepinv(seed: int = 3, seconds: float = 180) -> None:
    """deepinv's unfolded proximal gradient on the structured benchmark, and ours in a tenth."""
    from pytorch_lightning import Trainer

    deepinv, data = import_deepinv(), SyntheticData(density=0.25, profile="paper", seed=seed)
    physics = deepinv.physics.LinearPhysics(lambda x: x @ data.A.T, lambda y: y @ data.A)
    # A threshold for each entry and layer, so that it too can learn the structure.
    settings = {"stepsize": [0.2] * 10, "lambda": [torch.full((1, 500), 0.3) for _ in range(10)]}
    theirs = deepinv.unfolded.unfolded_builder(
        "PGD",
        params_algo=settings,
        trainable_params=list(settings),
        data_fidelity=deepinv.optim.L2(),
        prior=deepinv.optim.L1Prior(),
        max_iter=10,
    )
    theirs.has_cost = theirs.fixed_point.iterator.has_cost = False  # it takes scalar weights only
    optimizer, start = torch.optim.Adam(theirs.parameters(), 3e-3), time.perf_counter()
    batches = data.train_dataloader()
    while time.perf_counter() - start < seconds:
        for batch in batches:
            optimizer.zero_grad()
            tg.nmse_db(theirs(batch["y"], physics), batch["x"], 2).backward()
            optimizer.step()
    x, y = (torch.cat([batch[key] for batch in data.test_dataloader()]) for key in "xy")
    print(f"deepinv after {seconds:.0f} s: {tg.nmse_db(theirs(y, physics), x, 2):.1f} dB")

    prior = tg.BernoulliGauss(1.0, 0.0, tg.Learn(1.0), tg.Learn(torch.full((500,), 0.25)))
    net = tg.Unrolled(data.A, prior, tg.AWGN(tg.Learn(1e-3)), 10, "vamp")
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    Trainer(max_time={"seconds": seconds / 10}, max_epochs=-1, **quiet).fit(
        UnrolledModule(net), data
    )
    print(
        f"torchgamp after {seconds / 10:.0f} s: {evaluate(net, data.test_dataloader())[-1]:.1f} dB"
    )


if __name__ == "__main__":
    auto_cli([configs, against_deepinv])
