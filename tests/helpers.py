from pathlib import Path

import pywt.data
import torch

import torchgamp as tg
from torchgamp._utils.tensors import match_precision
from torchgamp.problems import support_oracle, synthetic

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"


def problem(batch=4, m=100, n=200, density=0.1, snr_db=40.0, seed=0, dtype=torch.float32):
    return synthetic(m, torch.full((n,), density), batch, snr_db, seed, dtype)


def gap_to_oracle(estimate, p):
    """The median dB by which a batch of estimates is worse than the support oracle."""
    oracle = [
        support_oracle(y, p.A, x, var) for y, x, var in zip(p.y, p.x, p.noise_var, strict=True)
    ]
    return tg.nmse_db(estimate, p.x).median() - tg.nmse_db(torch.stack(oracle), p.x).median()


def values(part, dtype=torch.float64):
    """The fixed parameters of a prior or channel, in the form that a layer passes them."""
    like = torch.ones((), dtype=dtype)
    return {s.role.name: match_precision(s(), like).reshape(1, -1) for s in part.slots()}


def picture(seed=0, height=66, width=66):
    """Part of a photograph that took no part in training."""
    whole = torch.from_numpy(pywt.data.ascent() / 255).float().view(256, 2, 256, 2).mean((1, 3))
    return whole[35 * seed :, 30 * seed :][:height, :width].contiguous()
