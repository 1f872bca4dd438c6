"""Figures that go straight to a file, with no window and no global state."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib.figure import Figure

from torchgamp._utils.files import atomic_path


@contextmanager
def figure(
    path: str | os.PathLike[str],
    rows: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (6.4, 4.2),
) -> Iterator[list[Any]]:
    """Yield a list of axes to draw on, then save them."""
    canvas = Figure(figsize=size, layout="constrained")
    yield list(canvas.subplots(rows, columns, squeeze=False).flat)
    with atomic_path(path) as scratch:
        canvas.savefig(scratch, dpi=110)
