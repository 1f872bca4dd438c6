"""Forward-backward messages of two-state chains, in log n steps."""

import torch
from torch import Tensor


def chain_messages(links: Tensor) -> tuple[Tensor, Tensor]:
    """What arrives at each link from before and from after it, each (2, n, ...) and summing to 1.

    `links[a, b, j]` (2, 2, n, ...) weighs a step from state a to state b. Neighbours are merged
    into a chain of half the length, whose messages then give those in between.
    """
    n = links.shape[2]
    if n == 1:
        ends = torch.full_like(links[0], 0.5)
        return ends, ends
    if n % 2:  # a link that favours nothing ends a chain
        links = torch.cat([links, torch.ones_like(links[:, :, :1])], 2)
    first, second = links.unflatten(2, (-1, 2)).unbind(3)
    merged = (first[:, :, None] * second).sum(1)
    before, after = chain_messages(merged / merged.sum((0, 1)))
    onward, back = (before[:, None] * first).sum(0), (second * after).sum(1)
    pairs = (before, onward / onward.sum(0)), (back / back.sum(0), after)
    before, after = (torch.stack(pair, 2).flatten(1, 2)[:, :n] for pair in pairs)
    return before, after
