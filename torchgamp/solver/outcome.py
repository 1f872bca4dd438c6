"""What a run found, for a batch whose signals may come from different runs."""

from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.tensors import indices, leaves, map_tensors, select_signals
from torchgamp.layers import State
from torchgamp.solver.result import Status

T = TypeVar("T")


class Outcome(NamedTuple):
    """Arrays are (batch,)."""

    state: State  # without the algorithm's memory
    log_evidence: Tensor  # (batch, 1)
    status: np.ndarray
    iterations: np.ndarray
    algorithm: np.ndarray

    @classmethod
    def converged(cls, state: State, log_evidence: Tensor, iterations: Any, algorithm: Any) -> Self:
        """The last two may be one value for all signals."""
        batch = len(log_evidence)
        status, names = (
            np.full(batch, Status.CONVERGED.value),
            np.full(batch, algorithm, dtype=object),
        )
        return cls(state, log_evidence, status, np.full(batch, iterations), names)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """The signals of `parts`, one after the other."""
        sizes = [len(part.status) for part in parts]
        positions = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        tensors = gathered([(rows, part[:2]) for rows, part in zip(positions, parts, strict=True)])
        return cls(*tensors, *map(np.concatenate, zip(*[part[2:] for part in parts], strict=True)))

    def select(self, chosen: np.ndarray) -> Self:
        """The signals that the booleans `chosen` mark."""
        return type(self)(*chosen_rows(self[:2], chosen), *[array[chosen] for array in self[2:]])

    def first_repeated(self, batch: int) -> Self:
        """A stand-in for `batch` signals."""
        rows = np.zeros(batch, dtype=np.int64)
        tensors = select_signals(self[:2], indices(rows, self.log_evidence))
        return type(self)(*tensors, *[array[rows] for array in self[2:]])

    def overwritten(self, positions: np.ndarray, new: Self) -> Self:
        """With the signals at `positions` taken from `new`."""
        if len(positions) == len(self.status):
            return new
        arrays = [array.copy() for array in self[2:]]
        for array, values in zip(arrays, new[2:], strict=True):
            array[positions] = values
        tensors = gathered([(np.arange(len(self.status)), self[:2]), (positions, new[:2])])
        return type(self)(*tensors, *arrays)


class BestStates:
    """Each signal's best state in a run. Masks have one entry for each running signal.

    Copying every improvement would cost as much as the iteration, so the best state is left in
    `checked`, marked `unsaved`, and copied only if the next one is worse.
    """

    def __init__(self, start: State) -> None:
        self.batch = len(start.x)
        self.checked, self.unsaved = start, np.ones(self.batch, dtype=bool)
        self.saved: list[tuple[np.ndarray, State]] = []

    def update(
        self, running: np.ndarray, state: State, better: np.ndarray, done: np.ndarray
    ) -> None:
        """Take in the `state` of the signals at the positions `running`."""
        self._save(running, self.checked, self.unsaved & ~better)
        self._save(running, state, better & done)
        self.checked, self.unsaved = state, better & ~done

    def drop(self, done: np.ndarray, rest: State) -> None:
        self.checked, self.unsaved = rest, self.unsaved[~done]

    def gathered(self) -> State:
        return gathered(self.saved)

    def _save(self, running: np.ndarray, state: State, chosen: np.ndarray) -> None:
        if not chosen.any():
            return
        self.saved.append((running[chosen], chosen_rows(state, chosen)))
        if sum(len(rows) for rows, _ in self.saved) > 3 * self.batch:
            rows = np.unique(np.concatenate([rows for rows, _ in self.saved]))
            pieces = [(rows.searchsorted(own), piece) for own, piece in self.saved]
            self.saved = [(rows, gathered(pieces))]


def chosen_rows(tree: T, chosen: np.ndarray) -> T:
    """The signals of `tree` that the booleans `chosen` mark."""
    if tree is None or chosen.all():
        return tree
    return select_signals(tree, indices(np.flatnonzero(chosen), leaves(tree)[0]))


def gathered(pieces: list[tuple[np.ndarray, T]]) -> T:
    """One tree from several, each with the positions of its signals. Later ones overwrite."""
    positions = np.concatenate([rows for rows, _ in pieces])
    if len(pieces[-1][0]) > positions.max():
        return pieces[-1][1]
    order = np.zeros(positions.max() + 1, dtype=np.int64)
    np.maximum.at(order, positions, np.arange(len(positions)))
    in_order = (np.diff(positions) == 1).all()
    picks = None if in_order else indices(order, leaves(pieces[0][1])[0])

    def join(*parts: Tensor) -> Tensor:
        if all(part is parts[0] for part in parts) and len(parts[0]) == 1:  # shared by all
            return parts[0]
        shape = [max(sizes) for sizes in zip(*[part.shape[1:] for part in parts], strict=True)]
        each = [
            part.expand(len(rows), *shape) for (rows, _), part in zip(pieces, parts, strict=True)
        ]
        return torch.cat(each) if picks is None else torch.cat(each).index_select(0, picks)

    return map_tensors(join, *[tree for _, tree in pieces])
