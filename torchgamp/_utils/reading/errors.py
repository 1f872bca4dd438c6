"""What to say about a file that cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a library raises into one error that names `path` and keeps the cause."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist, or is no file; check the path")
    try:
        yield
    except MemoryError as error:
        raise MemoryError(f"{path} does not fit in memory: {error}") from error
    except Exception as error:  # each library has its own ways to reject a file
        raise ValueError(f"{path} cannot be read as {kind}: {error}") from error
