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


def candidates(A: MatrixFacts, doubts: Doubts, coarse: bool, few_rows: bool) -> Iterator[Candidate]:
    """From the cheapest to the sturdiest. `doubts` follows the best result so far.

    `coarse` measurements hold a few bits each. With `few_rows`, the sampler takes over early.
    """
    iid = A.looks_random & A.even_columns

    def varied(change: Change, signals: np.ndarray, centred: bool = False) -> Iterator[Candidate]:
        yield Candidate(GAMPLayer, 0.8, signals & iid, change, centred)
        yield Candidate(VAMPLayer, 0.5, signals & ~iid & vamp_suits, change, centred)

    yield Candidate(GAMPLayer, 0.95, iid)
    if not few_rows:
        yield Candidate(GAMPLayer, 0.8, iid & doubts.failed)
    if A.operator.explicit and not can_decompose(A.operator):
        # This copes with uneven columns far more cheaply than conjugate gradients do.
        yield Candidate(GAMPLayer, 0.7, doubts.failed & A.nearly_random, by_entry=True)
    vamp_suits = np.ones(1, dtype=bool)
    if doubts.failed.any():
        # On a coherent A, VAMP's answer is only a start for the refinement, which needs the matrix.
        vamp_suits, cautious = ~A.coherent | A.formable, A.coherent | coarse
        yield Candidate(VAMPLayer, 0.8, doubts.failed & ~cautious)
        yield Candidate(VAMPLayer, 0.5, doubts.failed & cautious & vamp_suits, centred=True)
    if few_rows:
        yield from varied("scales", doubts.misfit & ~(doubts.failed | doubts.ambiguous | doubts.poor))
        return
    if coarse:
        yield from varied("diffuse", doubts.failed | doubts.poor, centred=True)
    yield Candidate(VAMPLayer, 0.3, doubts.failed & vamp_suits, centred=True)
    yield from varied("capped", doubts.failed | doubts.poor)
    yield from varied("flat", doubts.failed | doubts.poor | doubts.misfit)
    yield from varied("rescaled", ~A.even_columns & vamp_suits)
    yield from varied("scales", doubts.misfit.copy())
    yield Candidate(SBLLayer, 1, doubts.failed | (doubts.ambiguous & (doubts.crowded | (not A.formable))), centred=True)
    if not A.formable:
        yield Candidate(HedgedSBLLayer, 1, doubts.misfit & ~iid, "compressible")
