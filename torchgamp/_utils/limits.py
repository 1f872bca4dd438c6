"""Refusing sizes that can only be slips of the hand, before they take all memory or time."""

MOST_ENTRIES = 2**32  # of one array: 16 GB in single precision


def require_at_most(size: float, most: int, what: str) -> None:
    """Raise if `size`, which the arguments in `what` set, is above `most`."""
    if size > most:
        raise ValueError(f"{what} is {size:,.0f}, but the limit is {most:,}; ask for less")
