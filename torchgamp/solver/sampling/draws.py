"""Random numbers and arrays that belong to chains."""

import copy
from typing import Self

import numpy as np
from scipy import special

CHAINS = 8  # for each signal; neighbours in every array


class Draws:
    """Every signal gets the same numbers, so its result does not depend on the batch."""

    def __init__(self, signals: int) -> None:
        self.signals, self.generator = signals, np.random.default_rng(0)

    def uniform(self, *shape: int) -> np.ndarray:
        """(chains, *shape)."""
        values = self.generator.random((CHAINS, *shape))
        return values if self.signals == 1 else np.concatenate([values] * self.signals)

    def for_slots(self, slots: int) -> np.ndarray:
        """Uniform (chains, slots, 3), whose first slots do not depend on how many follow."""
        values = self.generator.spawn(1)[0].random((slots, CHAINS, 3)).swapaxes(0, 1)
        return np.concatenate([values] * self.signals)

    def gamma(self, shape: np.ndarray) -> np.ndarray:
        """By inversion, which uses one number whatever the `shape` (chains, ...)."""
        return np.maximum(special.gammaincinv(shape, self.uniform(*shape.shape[1:])), 1e-100)


def choose(log_weights: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An index along the last axis in proportion to the weights, and the log of their sum."""
    top = log_weights.max(-1, keepdims=True)
    sums = np.exp((log_weights - top).astype(np.float32)).cumsum(-1, dtype=np.float64)
    total = sums[..., -1]
    return (sums < (uniform * total)[..., None]).sum(-1), top[..., 0] + np.log(total)


def log_sum(log_weights: np.ndarray) -> np.ndarray:
    """The log of the sum of the weights along the last axis."""
    top = log_weights.max(-1, keepdims=True)
    return top[..., 0] + np.log(np.exp((log_weights - top).astype(np.float32)).sum(-1))


class PerChain:
    """An object whose arrays all lead with the chain."""

    def take(self, chains: np.ndarray) -> Self:
        """A copy that holds only `chains`, which may repeat."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(twin, name, value[chains])
            elif isinstance(value, PerChain):
                setattr(twin, name, value.take(chains))
        return twin
