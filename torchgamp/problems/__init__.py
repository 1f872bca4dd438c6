"""Seeded synthetic problems."""

from torchgamp.problems.communication import mimo, qam
from torchgamp.problems.signals import (
    Profile,
    Supports,
    Synthetic,
    add_noise,
    exactly_sparse_signal,
    generator_for,
    inclusion_probabilities,
    paper_weights,
    profile_weights,
    sparse_signals,
    support_oracle,
    synthetic,
)

__all__ = [
    "Profile",
    "Supports",
    "Synthetic",
    "add_noise",
    "exactly_sparse_signal",
    "generator_for",
    "inclusion_probabilities",
    "mimo",
    "paper_weights",
    "profile_weights",
    "qam",
    "sparse_signals",
    "support_oracle",
    "synthetic",
]
