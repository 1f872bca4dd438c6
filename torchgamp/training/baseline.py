"""The linear estimator, which a trained network should beat."""

import torch

from torchgamp._utils.numerics import nmse_db
from torchgamp.networks.encoder import linear_estimate
from torchgamp.training.data import TRAIN, SeededData


def linear_nmse_db(data: SeededData) -> float:
    """The test NMSE of linear MMSE, with each entry's variance taken from training batches."""
    batches = [data.draw(data.generator(TRAIN, 0, i)) for i in range(50)]
    x, y = (torch.cat([batch[key] for batch in batches]) for key in "xy")
    A = data.A.to(x)
    var, noise_var = x.square().mean(0), (y - x @ A.T).square().mean() + 1e-9 * y.square().mean()
    x, y = (torch.cat([batch[key] for batch in data.test_dataloader()]) for key in "xy")
    return nmse_db(linear_estimate(y, A, var, noise_var), x, ndim=2).item()
