"""Progress bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENT = 2.0  # seconds after which a command shows its bar

Tick = Callable[[], object]


@contextmanager
def progress_bar(name: str, progress: bool | float) -> Iterator[Tick]:
    """Yield a function that counts one iteration. A number delays the bar by that many seconds."""
    if not progress:
        yield lambda: None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=name, unit=" iterations", delay=0 if progress is True else progress) as bar:
        yield bar.update
