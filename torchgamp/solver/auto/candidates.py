"""What `algorithm="auto"` tries, in which order."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchgamp.layers import GAMPLayer, Layer, SBLLayer, VAMPLayer
from torchgamp.layers.sbl import HedgedSBLLayer
from torchgamp.operators.spectrum import can_decompose
from torchgamp.priors import Change
from torchgamp.solver.auto.checks import Doubts
from torchgamp.solver.auto.matrix import MatrixFacts

E=lambda k,d: float(os.environ.get(k,d))

class Candidate(NamedTuple):
    """One run. `signals` says which it takes, as (batch or 1,) booleans."""

    layer: type[Layer]
    damping: float
    signals: np.ndarray
    change: Change | None = None  # to the model; the run is skipped if the user has ruled it out
    centred: bool = False  # without a slab mean, unless the user gave one
    by_entry: bool = False  # with a variance for each entry


def candidates(A: MatrixFacts, doubts: Doubts, leave_to_sampler: bool) -> Iterator[Candidate]:
    """From the cheapest to the sturdiest. `doubts` follows the best result so far."""
    iid = A.looks_random & A.even_columns
    yield Candidate(GAMPLayer, 0.95, iid)
    if not leave_to_sampler:
        yield Candidate(GAMPLayer, 0.8, iid & doubts.failed)
    if A.operator.explicit and not can_decompose(A.operator):
        # This copes with uneven columns far more cheaply than conjugate gradients do.
        yield Candidate(GAMPLayer, 0.7, doubts.failed & A.nearly_random, by_entry=True)
    if doubts.failed.any():
        coherent = A.coherent
        yield Candidate(VAMPLayer, 0.8, doubts.failed & ~coherent)
        yield Candidate(VAMPLayer, 0.5, doubts.failed & coherent, centred=True)

    def varied(change: Change, signals: np.ndarray) -> Iterator[Candidate]:
        yield Candidate(GAMPLayer, 0.8, signals & iid, change)
        yield Candidate(VAMPLayer, 0.5, signals & ~iid, change)

    if leave_to_sampler:
        yield from varied("scales", doubts.misfit & ~(doubts.failed | doubts.ambiguous | doubts.poor))
        return
    yield Candidate(VAMPLayer, 0.3, doubts.failed, centred=True)
    yield from varied("capped", doubts.failed | doubts.poor)
    yield from varied("flat", doubts.failed | doubts.poor | doubts.misfit)
    yield from varied("rescaled", (doubts.failed | doubts.poor | doubts.misfit) & ~A.even_columns)
    yield from varied("scales", doubts.misfit.copy())
    yield Candidate(SBLLayer, 1, doubts.failed | (doubts.ambiguous & (doubts.poor | doubts.misfit)), centred=True)
    if not A.formable:
        yield Candidate(HedgedSBLLayer, 1, doubts.misfit & ~iid, "scales")
