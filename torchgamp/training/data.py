"""Data modules. A batch is a dict with "y" and, when the truth is known, "x"."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Generator, Tensor
from torch.utils.data import Dataset

from torchgamp import problems
from torchgamp._utils.limits import MOST_ENTRIES, require_at_most
from torchgamp._utils.random import drawn
from torchgamp._utils.reading import located, pick, read_arrays
from torchgamp._utils.tensors import as_tensor, require_finite, working_dtype
from torchgamp.matrices import family
from torchgamp.operators import Operator, as_operator
from torchgamp.training.lightning import LightningDataModule

Batch = dict[str, Any]  # tensors; "A" may be an operator
MATRIX, TRAIN, VALIDATION, TEST = range(4)
_MOST_SIGNALS = 10**7
_ARGUMENTS = {"x": "signals", "y": "measurements"}


class Stream:
    """Fresh batches in every epoch, drawn from the optimiser's `step`, so a run resumes exactly."""

    def __init__(
        self, draw: Callable[[int, int], Batch], step: Callable[[], int], length: int
    ) -> None:
        """`draw` takes the step, and how many batches have been drawn at that step."""
        self.draw, self.step, self.length = draw, step, length
        self.latest, self.drawn = -1, 0

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        for _ in range(self.length):
            step = self.step()
            self.latest, self.drawn = step, self.drawn + 1 if step == self.latest else 0
            yield self.draw(step, self.drawn)

    # There is nothing to save, but Lightning resumes in mid-epoch only loaders that have these.

    def state_dict(self) -> dict[str, int]:
        return {}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.latest = -1


class SeededData(LightningDataModule):
    """Batches that depend only on the seed, the split, the process and their position."""

    A: Any
    probabilities: Tensor | None = None  # of each entry being non-zero, where that is known
    points: Tensor | None = None  # the constellation, if x has one

    def __init__(self, batch_size: int, batches: int, snr_db: float, seed: int) -> None:
        super().__init__()
        for name, value in {"batch_size": batch_size, "batches": batches}.items():
            if value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}")
        require_at_most(batch_size, _MOST_SIGNALS, "batch_size")
        self.batch_size, self.batches, self.snr_db, self.seed = batch_size, batches, snr_db, seed

    def draw(self, generator: Generator) -> Batch:
        """One training batch."""
        raise NotImplementedError

    def held_out(self, split: int) -> list[Batch]:
        """The batches of the validation or the test split."""
        raise NotImplementedError

    def train_dataloader(self) -> Stream:
        rank = 0 if self.trainer is None else self.trainer.global_rank
        return Stream(
            lambda step, drawn: self.draw(self.generator(TRAIN, rank, step + 1, drawn)),
            lambda: 0 if self.trainer is None else self.trainer.global_step,
            self.batches,
        )

    def predict_dataloader(self) -> Any:
        return self.test_dataloader()

    def val_dataloader(self) -> Any:
        return torch.utils.data.DataLoader(self.held_out(VALIDATION), batch_size=None)  # type: ignore[arg-type]

    def test_dataloader(self) -> Any:
        return torch.utils.data.DataLoader(self.held_out(TEST), batch_size=None)  # type: ignore[arg-type]

    def generator(self, *keys: int) -> Generator:
        return problems.generator_for(self.seed, *keys)

    def random_matrix(self, name: str, m: int, n: int) -> Tensor:
        if min(m, n) < 1:
            raise ValueError(f"m and n must be at least 1, not {m} and {n}")
        require_at_most(m * n, MOST_ENTRIES, "m·n")
        require_at_most(self.batch_size * max(m, n), MOST_ENTRIES, "batch_size·n")
        return family(name)(m, n, self.generator(MATRIX))

    def measured(self, x: Tensor, generator: Generator) -> Batch:
        """x (batch, *shape) with its measurements. The noise level is the batch's average."""
        return measured_by(as_operator(self.A), x, self.snr_db, generator)[0]


def measured_by(
    operator: Operator, x: Tensor, snr_db: float, generator: Generator
) -> tuple[Batch, Tensor]:
    """The batch, and Ax."""
    # A network may share the operator, and have moved it.
    x = x if (anchor := operator.anchor()) is None else x.to(anchor.device)
    z = operator(x)
    return {"y": problems.add_noise(z.flatten(), snr_db, generator)[0].view_as(z), "x": x}, z


class SyntheticData(SeededData):
    """Bernoulli-Gauss signals, measured by one random matrix.

    Args:
        m: measurements.
        n: entries of a signal.
        density: the mean share of non-zero entries.
        profile: how their probability varies along the signal.
        matrix: a family from `torchgamp.matrices`.
        snr_db: signal-to-noise ratio; infinity for no noise.
        batch_size: signals in a batch.
        batches: batches in an epoch.
        seed: fixes the matrix and every signal.
    """

    def __init__(
        self,
        m: int = 250,
        n: int = 500,
        density: float = 0.1,
        profile: problems.Profile = "flat",
        matrix: str = "gaussian",
        snr_db: float = 40.0,
        batch_size: int = 128,
        batches: int = 100,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, batches, snr_db, seed)
        if not 0 < density <= 1:
            raise ValueError(f"density must be above 0 and at most 1, not {density}")
        self.A = self.random_matrix(matrix, m, n)
        weights = problems.profile_weights(profile, n)
        self.probabilities = problems.inclusion_probabilities(weights, density, "bernoulli")

    def draw(self, generator: Generator, count: int | None = None) -> Batch:
        assert self.probabilities is not None
        count = count or self.batch_size
        x = problems.sparse_signals(self.probabilities, count, generator, self.A.dtype)
        return self.measured(x, generator)

    def held_out(self, split: int) -> list[Batch]:
        return [self.draw(self.generator(split, i), 256) for i in range(8 if split == TEST else 2)]


class SignalData(SeededData):
    """Your own signals, or only your own measurements.

    Args:
        signals: x as (count, *shape): a tensor, an array, a Dataset, "FILE" or "FILE:NAME".
        measurements: y in the same forms. Left out, y is simulated at `snr_db`.
        A: a matrix, an operator or "FILE:NAME". Left out, a Gaussian one with `m` rows.
        m: see A.
        snr_db: signal-to-noise ratio of simulated measurements.
        held_out: the share of the rows, taken from the end, for validation and test.
        batch_size: signals in a batch.
        batches: batches in an epoch.
        seed: fixes the batches and the noise.
    """

    def __init__(
        self,
        signals: Any = None,
        measurements: Any = None,
        A: Any = None,
        m: int | None = None,
        snr_db: float = 40.0,
        held_out: float = 0.2,
        batch_size: int = 128,
        batches: int = 100,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, batches, snr_db, seed)
        given = {"x": _opened(signals, "signals"), "y": _opened(measurements, "measurements")}
        self.sources = {key: source for key, source in given.items() if source is not None}
        for key, source in self.sources.items():
            if isinstance(source, Tensor):
                require_finite(source, _ARGUMENTS[key])
        counts = {len(source) for source in self.sources.values()}
        if len(counts) != 1:
            raise ValueError("give signals, measurements, or the same number of both")
        count = counts.pop()
        self.training_rows = count - math.ceil(held_out * count)
        if not 0 < self.training_rows <= count - 2:
            raise ValueError(
                f"held_out={held_out} of {count} rows must leave one row each for training, "
                "validation and test; change it, or give more signals"
            )
        self.spare_rows = torch.arange(self.training_rows, count)
        if A is not None:
            self.A = _opened(A, "A") if isinstance(A, str | Path) else A
        elif m is not None and measurements is None:
            self.A = self.random_matrix(
                "gaussian", m, _rows(given["x"], self.spare_rows[:1]).numel()
            )
        else:
            raise ValueError("A is needed; with signals alone, m for a random matrix also does")

    def draw(self, generator: Generator) -> Batch:
        rows = drawn(torch.randint, self.training_rows, (self.batch_size,), generator=generator)
        return self._batch(rows, generator)

    def held_out(self, split: int) -> list[Batch]:
        rows = self.spare_rows.tensor_split(2)[split - VALIDATION].split(self.batch_size)
        return [self._batch(part, self.generator(split, i)) for i, part in enumerate(rows)]

    def _batch(self, rows: Tensor, generator: Generator) -> Batch:
        batch = {key: _rows(source, rows) for key, source in self.sources.items()}
        for key, values in batch.items():  # a Dataset's rows are read only now
            require_finite(values, _ARGUMENTS[key])
        if "x" in batch:
            shape, x = as_operator(self.A).in_shape, batch["x"]
            if x[0].numel() != math.prod(shape):
                raise ValueError(
                    f"signals have shape {tuple(x.shape[1:])} each, but A takes {shape}; "
                    "put one signal in each row"
                )
            batch["x"] = x.reshape(-1, *shape)
        return batch if "y" in batch else self.measured(batch["x"], generator)


def _opened(source: Any, name: str) -> Any:
    if source is None or isinstance(source, Dataset):
        return source
    if not isinstance(source, str | Path):
        return as_tensor(source, name)
    path, key = located(source)
    values = pick(read_arrays(path), key, name)
    return as_operator(values) if name == "A" and values.is_sparse else values.to_dense()


def _rows(source: Any, rows: Tensor) -> Tensor:
    if isinstance(source, Tensor):
        values = source[rows.to(source.device)]
    else:  # of a Dataset's (signal, label, ...) items, only the signal is wanted
        items = [source[row] for row in rows.tolist()]
        values = torch.stack([torch.as_tensor(i[0] if isinstance(i, tuple) else i) for i in items])
    return values.to(working_dtype(values.dtype))
