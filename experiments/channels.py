"""Quantised measurements and outliers, against the best that could be done."""

import torch
from jsonargparse import auto_cli

import torchgamp as tg
from experiments.hard_cases import Case
from experiments.report import header, row
from torchgamp.analysis import state_evolution
from torchgamp.problems import support_oracle, synthetic


def main(seed: int = 1000) -> None:
    header("Problem", "torchgamp", "Compared with", "")
    y, A, x, _ = synthetic(1000, torch.full((500,), 0.1), 40, seed=seed)
    step = y.std()
    thresholds = step * torch.tensor([-1.0, 0.0, 1.0])
    bins = torch.bucketize(y, thresholds)
    ours, naive = (
        tg.solve(bins, A, channel=tg.Quantized(thresholds)),
        tg.solve(step * (bins - 1.5), A),
    )
    row(
        "Two bits",
        tg.nmse_db(ours.x, x).median().item(),
        tg.nmse_db(naive.x, x).median().item(),
        "as AWGN",
    )

    y, A, x, _ = synthetic(4000, torch.full((2000,), 0.1), 40, torch.inf, seed)
    found = tg.solve(y > 0, A, channel=tg.Quantized([0.0])).x
    error = tg.nmse_db(*[torch.nn.functional.normalize(signal) for signal in (found, x)])
    predicted = state_evolution(tg.BernoulliGauss(0.1, 0.0, 1.0), tg.Quantized([0.0], 0.0), 2.0)
    row("One bit, direction", error.median().item(), predicted[-1].item(), "state evolution")

    errors = []
    for index in range(seed, seed + 40):
        dirty, clean = (Case(outliers=rate).draw(index) for rate in (0.05, 0))
        kept = dirty.y == clean.y
        oracle = support_oracle(clean.y[kept], clean.A[kept], clean.x, clean.noise_var)
        found = tg.solve(dirty.y, dirty.A, channel=tg.Outliers()).x
        errors.append(tg.nmse_db(torch.stack([found, oracle]), clean.x))
    row("5% outliers", *torch.stack(errors).median(0).values.tolist(), "oracle, told the outliers")


if __name__ == "__main__":
    auto_cli(main)
