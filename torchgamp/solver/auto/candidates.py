"""What `algorithm="auto"` tries, in which order."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchgamp.layers import GAMPLayer, Layer, SBLLayer, VAMPLayer
from torchgamp.layers.sbl import HedgedSBLLayer
from torchgamp.operators.spectrum import can_decompose
from torchgamp.priors import Change
from torchgamp.solver.auto.matrix import MatrixFacts
from torchgamp.solver.auto.ranking import Ranking

MANY_ACTIVE = 32  # from which the sampler is slow, and the neighbours of one support come first
DENSE = 0.25  # a share of active entries to which EM drifts where y says little
# Up to which a tall A is decomposed, so that what no x can explain of y shows the noise.
FEW_COLUMNS = 64
# Dampings. Even a random A rings without any, and each retry buys stability with iterations.
LIGHT, MODERATE, HEAVY = 0.95, 0.8, 0.5


class Candidate(NamedTuple):
    """One run. `signals` says which it takes, as (batch or 1,) booleans."""

    layer: type[Layer]
    damping: float
    signals: np.ndarray
    change: Change | None = None  # to the model; the run is skipped if the user has ruled it out
    centred: bool = False  # without a slab mean, unless the user gave one
    by_entry: bool = False  # with a variance for each entry


def candidates(
    A: MatrixFacts, ranking: Ranking, binary: bool, few_rows: bool
) -> Iterator[Candidate]:
    """From the cheapest to the sturdiest, each for the signals that `ranking` then doubts.

    `binary` measurements hold one bit each. With `few_rows`, the sampler takes over early.
    """
    doubts, active = ranking.doubts, ranking.active
    iid = A.looks_random & A.even_columns & ~A.has_empty_columns
    if A.operator.n < min(A.operator.m, FEW_COLUMNS):
        iid = np.zeros_like(iid)
    yield Candidate(GAMPLayer, LIGHT, iid)
    yield Candidate(GAMPLayer, MODERATE, iid & doubts.failed & (not few_rows))
    if A.operator.explicit and not can_decompose(A.operator):
        # This copes with uneven columns far more cheaply than conjugate gradients do.
        yield Candidate(GAMPLayer, MODERATE, doubts.failed & A.nearly_random, by_entry=True)

    use_vamp = np.ones(1, dtype=bool)
    if doubts.failed.any():
        # On a coherent A, VAMP's answer is only a start for the refinement, which needs the matrix.
        use_vamp, cautious = ~A.coherent | A.formable, A.coherent | binary
        yield Candidate(VAMPLayer, MODERATE, doubts.failed & ~cautious)
        yield Candidate(VAMPLayer, HEAVY, doubts.failed & cautious & use_vamp, centred=True)

    def varied(change: Change, signals: np.ndarray, centred: bool = False) -> Iterator[Candidate]:
        yield Candidate(GAMPLayer, MODERATE, signals & iid, change, centred)
        yield Candidate(VAMPLayer, HEAVY, signals & ~iid & use_vamp, change, centred)

    yield from varied("scales", doubts.misfit & ~doubts.failed)
    # With conjugate gradients, a second opinion costs ten times what the first run did.
    yield from varied("rescaled", ~A.even_columns & (doubts.any() | can_decompose(A.operator)))
    if few_rows:
        return
    yield from varied(
        "diffuse", doubts.poor & (binary | (active() > DENSE * A.operator.n)), centred=True
    )
    yield from varied("capped", doubts.failed | doubts.poor)
    yield from varied("flat", doubts.failed | doubts.poor | doubts.misfit)

    unrefinable = (doubts.poor | doubts.misfit) & (active() >= MANY_ACTIVE) | (not A.formable)
    yield Candidate(
        SBLLayer, 1, doubts.failed & ~iid | doubts.ambiguous & unrefinable, centred=True
    )
    yield Candidate(HedgedSBLLayer, 1, doubts.misfit & ~iid & (not A.formable), "compressible")
