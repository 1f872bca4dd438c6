"""Finding active columns that could stand in for each other."""

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, abs2_
from torchgamp._utils.tensors import at_once, indices, on_host
from torchgamp.layers import State

TWINS = 0.92  # a correlation that the 32 rows of a sketch do not show by chance
# Up to this many active entries, or pairs of one with a column, every such pair is compared.
FEW_ENTRIES, FEW_PAIRS = 16, 2**16
MANY_PAIRS = 2**24  # which take about 20 ms
_BLOCK = 1024  # columns that are compared with each other at once


def are_dependent(support: Tensor, A: Tensor) -> np.ndarray:
    """Whether an active column of A, (batch or 1, m, n), lies near the span of the others."""
    used, entries = (support > 0.5).to(torch.uint8).sort(descending=True, stable=True)
    m = A.shape[-2]
    count = min(max(1, int(used.sum(-1).max())), m + 1)
    used, entries, columns = used[:, :count], entries[:, :count], A.mT.expand(len(used), -1, -1)
    found = []
    size = max(1, at_once(_BLOCK**2, A) // (count * m))
    for rows in torch.arange(len(used), device=A.device).split(size):
        some = torch.nn.functional.normalize(columns[rows[:, None], entries[rows]], dim=-1)
        some = some * used[rows, :, None]
        factor, failed = torch.linalg.cholesky_ex(some @ some.mH + (1 - used[rows]).diag_embed())
        distance = abs2(factor.diagonal(dim1=-2, dim2=-1)).amin(-1)
        by_chance = 1 - used[rows].sum(-1) / m
        found.append((failed > 0) | (distance < (1 - TWINS**2) * by_chance))
    return torch.cat(found).numpy(force=True)


def has_twins(
    support: Tensor, count: np.ndarray, sketch: Tensor, self_reinforcing: bool = False
) -> np.ndarray:
    """Whether an active column is nearly equal to another one, (batch,), where `count` are active.

    A run may give one twin everything. Where few entries are active, that is a large error, and
    comparing them with every column is cheap. A `self_reinforcing` prior, which learns where
    entries are active, does so as a rule.
    """
    n, found = support.shape[1], np.zeros(len(support), dtype=bool)
    few = count < max(FEW_ENTRIES, (MANY_PAIRS if self_reinforcing else FEW_PAIRS) / n)
    if not few.all():
        found[twins(support, sketch)[0]] = True
    if not few.any():
        return found
    units = sketch * abs2(sketch).sum(-2, True).clamp_min(1e-24).rsqrt()  # `normalize` is slow here
    size = max(1, _BLOCK**2 // n)
    own = support if few.all() else support * torch.from_numpy(few).to(support)[:, None]
    for (signals, entries), columns in zip(_active_by_matrix(own, sketch), units, strict=True):
        for used in (entries[first : first + size] for first in range(0, len(entries), size)):
            overlaps = abs2_(columns.index_select(1, indices(used, units)).mH @ columns)
            copies = (overlaps > TWINS**2).sum(-1)
            if len(copied := used[on_host(copies) > 1]):
                found[signals] |= _are_active(own[signals], copied).any(-1)
    return found


def twins(support: Tensor, sketch: Tensor) -> np.ndarray:
    """Signal, entry and entry, (3, pairs), where both are active and have nearly equal columns.

    Message passing mostly splits an entry between twins.
    """
    found = [np.zeros((3, 0), dtype=int)]
    for (signals, used), rows in zip(_active_by_matrix(support, sketch), sketch, strict=True):
        first, second = used[_similar(rows.T.index_select(0, indices(used, rows)))]
        if len(first):
            own = support[signals]
            signal, pair = np.nonzero(_are_active(own, first) & _are_active(own, second))
            found.append(np.stack([signals.start + signal, first[pair], second[pair]]))
    return np.concatenate(found, 1)


def shared_between_twins(state: State, pairs: np.ndarray) -> State:
    """Admit that either of each of the `pairs` of `twins` may hold the whole value."""
    copies = np.ones(state.x.shape)
    np.add.at(copies, (np.tile(pairs[0], 2), pairs[1:].ravel()), 1)
    counts = torch.from_numpy(copies).to(state.x_var)
    x_var = state.x_var + (counts - 1) * abs2(state.x)
    return state._replace(x_var=x_var, support=state.support / counts)


def _active_by_matrix(support: Tensor, sketch: Tensor) -> list[tuple[slice, np.ndarray]]:
    """The signals that each matrix of `sketch` measured, and the entries active in any of them."""
    size = len(support) // len(sketch)
    largest = support.unflatten(0, (-1, size)).amax(1).numpy(force=True)
    return [
        (slice(i * size, (i + 1) * size), np.flatnonzero(row > 0.5))
        for i, row in enumerate(largest)
    ]


def _are_active(support: Tensor, entries: np.ndarray) -> np.ndarray:
    return support[:, indices(entries, support)].numpy(force=True) > 0.5


def _similar(columns: Tensor) -> np.ndarray:
    """The pairs (2, count) among `columns` (count, rows) that are nearly parallel.

    Sorting by one coordinate brings them close, so that many columns need few comparisons.
    """
    columns = columns / torch.linalg.vector_norm(columns, dim=1, keepdim=True).clamp_min(1e-30)
    order = np.arange(len(columns))
    if len(columns) > _BLOCK:
        order = on_host(columns[:, 0].abs()).argsort()
        columns = columns[indices(order, columns)]
    pairs = [np.zeros((2, 0), dtype=int)]
    for start in range(0, len(columns), _BLOCK):
        block = columns[start : start + _BLOCK + _BLOCK // 32]
        overlaps = abs2_(block[:_BLOCK] @ block.mH).fill_diagonal_(0)
        if overlaps.amax().item() > TWINS**2:
            pairs.append(start + (overlaps.triu() > TWINS**2).nonzero().numpy(force=True).T)
    return order[np.concatenate(pairs, 1)]
