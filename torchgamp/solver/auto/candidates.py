"""What `algorithm="auto"` tries, in which order."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from torchgamp.layers import GAMPLayer, Layer, SBLLayer, VAMPLayer
from torchgamp.layers.evidence import PARAMETER_COST
from torchgamp.layers.pnp import PnPLayer, denoises_images
from torchgamp.layers.sbl import HedgedSBLLayer
from torchgamp.operators.spectrum import can_decompose, can_factorise
from torchgamp.priors import Change
from torchgamp.solver.auto.checks import LUCK
from torchgamp.solver.auto.listed import MAX_ENTRIES, can_list
from torchgamp.solver.auto.matrix import MatrixFacts
from torchgamp.solver.auto.models import Model
from torchgamp.solver.auto.ranking import Ranking

MANY_ACTIVE = 32  # from which the sampler is slow, and the neighbours of one support come first
DENSE = 0.25  # a share of active entries to which EM drifts where y says little
# Up to which a tall A is decomposed, so that what no x can explain of y shows the noise.
FEW_COLUMNS = 64
# Nats by which a few entries must beat many. EM's one support stands for many that y allows.
DIFFUSE_SLACK = 5.0
# Inflations that carry some runs through the bottleneck near a phase transition. Their
# variances are too small, so only a breakthrough counts.
BOLD = (0.9, 0.78)
BOLD_PATIENCE = 3  # times the usual, since the error stands still in the bottleneck
WARY = 1.7  # an inflation that keeps a run from settling on wrong points early
COSTLY_ROWS = 256  # from which a factorisation in each iteration is worth trying to avoid
RESTARTS = 8  # of each kind; later ones seldom find what these have missed
# Dampings. Even a random A rings without any, and each retry buys stability with iterations.
LIGHT, MODERATE, HEAVY = 0.95, 0.8, 0.5
# A pass over so many entries of A, or over so many rows for a batch, costs one call of a denoiser.
ENTRIES_PER_CALL, ROWS_PER_CALL = 2**21, 256


class Candidate(NamedTuple):
    """One run. `signals` says which it takes, as (batch or 1,) booleans."""

    layer: type[Layer]
    damping: float
    signals: np.ndarray
    change: Change | None = None  # to the model; the run is skipped if the user has ruled it out
    centred: bool = False  # without a slab mean, unless the user gave one
    by_entry: bool = False  # with a variance for each entry
    inflation: float = 1.0
    residual_damping: float = 1.0  # which costs less than damping x too
    restart: int = 0  # which of several starts, where y hides the sign of x
    after_sbl: bool = False  # from the variances that SBL finds, which cannot blow up
    loose: bool = False  # with the noise left to EM, since a small one holds a wrong start in place
    patience: float = 1.0  # times the usual
    slack: float = 0.0  # nats that are added to its evidence


def candidates(
    A: MatrixFacts, ranking: Ranking, model: Model, few_rows: bool
) -> Iterator[Candidate]:
    """From the cheapest to the sturdiest, each for the signals that `ranking` then doubts.

    With `few_rows`, the sampler takes over early.
    """
    if model.symmetric:
        return _for_magnitudes(A, ranking)
    if model.prior.discrete:
        return _for_points(A, ranking, model)
    if model.prior.joint and can_factorise(model.problem.operator):
        return _for_vectors(A, ranking)
    if denoises_images(model.prior, model.channel, model.problem):
        return _for_images(A, ranking)
    return _for_sparse(A, ranking, model, few_rows)


def best_blocks(model: Model) -> int:
    """GAMP's passes fall as 1 + 1/blocks, and each block costs a call of the denoiser.

    The batch has no say, so that each signal gets the result that it would get alone.
    """
    operator, plain = model.problem.operator, model.prior.separable and model.channel.gaussian
    if not (plain and operator.dense and model.problem.y.is_cpu):
        return 1
    calls = min(operator.m * operator.n / ENTRIES_PER_CALL, operator.m / ROWS_PER_CALL)
    return max(1, round(calls**0.5))


def _for_magnitudes(A: MatrixFacts, ranking: Ranking) -> Iterator[Candidate]:
    """Each start may lead somewhere else. One column suits a sparse x, and a spectrum any other."""
    doubts, iid = ranking.doubts, A.looks_random & A.even_columns

    def unsolved() -> np.ndarray:
        return doubts.failed | doubts.poor

    for restart in range(RESTARTS):
        changes: tuple[Change | None, ...] = (None, "sparse")
        for change in changes[:: 1 if A.operator.m > A.operator.n else -1]:
            options: dict[str, Any] = {"centred": True, "restart": restart, "loose": restart > 0}
            yield Candidate(GAMPLayer, MODERATE, unsolved() & iid, change, **options)
            uneven = unsolved() & ~iid & A.operator.explicit  # rows, which VAMP takes for equal
            yield Candidate(GAMPLayer, MODERATE, uneven, change, by_entry=True, **options)
            yield Candidate(VAMPLayer, MODERATE, unsolved() & ~iid, change, **options)


def _for_points(A: MatrixFacts, ranking: Ranking, model: Model) -> Iterator[Candidate]:
    doubts, operator = ranking.doubts, model.problem.operator
    if operator.n > MAX_ENTRIES:
        yield Candidate(GAMPLayer, MODERATE, A.looks_random & A.even_columns)
        yield Candidate(VAMPLayer, MODERATE, doubts.failed.copy())
    # With m < n, some vector fits any y to within some noise, so a short list proves little.
    slack = 2 * PARAMETER_COST * (can_list(model) and operator.m < operator.n)
    exact, unsure = can_factorise(operator), doubts.failed | doubts.ambiguous
    yield Candidate(
        VAMPLayer,
        MODERATE,
        unsure & (exact | doubts.failed),
        by_entry=exact,
        inflation=WARY,
        slack=slack,
    )


def _for_vectors(A: MatrixFacts, ranking: Ranking) -> Iterator[Candidate]:
    """They share one factorisation, so being exact about similar columns is affordable."""
    doubts = ranking.doubts
    if A.operator.m >= COSTLY_ROWS:
        iid = A.looks_random & A.even_columns & ~A.has_empty_columns
        yield Candidate(GAMPLayer, MODERATE, iid, centred=True)
    exact = Candidate(VAMPLayer, HEAVY, doubts.any(), centred=True, by_entry=True)
    yield exact
    # With few vectors on a fine grid it can blow up, or give up and find nothing.
    yield exact._replace(signals=doubts.failed | (ranking.active() == 0), after_sbl=True)
    yield exact._replace(signals=doubts.failed | (ranking.active() == 0), inflation=WARY)


def _for_images(A: MatrixFacts, ranking: Ranking) -> Iterator[Candidate]:
    """A denoiser has no true evidence, so a later run simply replaces one that failed."""
    failed = ranking.doubts.failed
    yield Candidate(GAMPLayer, 1, A.looks_random & A.even_columns, residual_damping=LIGHT)
    yield Candidate(VAMPLayer, MODERATE, failed.copy(), slack=np.inf)
    yield Candidate(PnPLayer, 1, failed.copy(), slack=np.inf)


def _for_sparse(
    A: MatrixFacts, ranking: Ranking, model: Model, few_rows: bool
) -> Iterator[Candidate]:
    doubts, active, binary = ranking.doubts, ranking.active, model.channel.binary
    iid = A.looks_random & A.even_columns & ~A.has_empty_columns
    if A.operator.n < min(A.operator.m, FEW_COLUMNS):
        iid = np.zeros_like(iid)
    yield Candidate(GAMPLayer, 1, iid, residual_damping=LIGHT)
    yield Candidate(GAMPLayer, MODERATE, iid & doubts.failed & (not few_rows))
    if A.operator.explicit and not can_decompose(A.operator):
        # This copes with uneven columns far more cheaply than conjugate gradients do.
        yield Candidate(GAMPLayer, MODERATE, doubts.failed & A.nearly_random, by_entry=True)

    use_vamp = np.ones(1, dtype=bool)
    # On few rows GAMP may settle for a poor fit, and VAMP costs far less than the sampler.
    stuck = doubts.failed | doubts.poor & iid & few_rows
    if stuck.any():
        # On a coherent A, VAMP's answer is only a start for the refinement, which needs the matrix.
        use_vamp, cautious = ~A.coherent | A.formable, A.coherent | binary
        yield Candidate(VAMPLayer, MODERATE, stuck & ~cautious)
        yield Candidate(VAMPLayer, HEAVY, doubts.failed & cautious & use_vamp, centred=True)

    def varied(change: Change, signals: np.ndarray, centred: bool = False) -> Iterator[Candidate]:
        yield Candidate(GAMPLayer, MODERATE, signals & iid, change, centred)
        yield Candidate(VAMPLayer, HEAVY, signals & ~iid & use_vamp, change, centred)

    unsure = doubts.failed | doubts.poor | doubts.misfit | doubts.crowded
    yield from varied("calibrated", unsure & (not few_rows))
    yield from varied("scales", doubts.misfit & ~doubts.failed)
    # With conjugate gradients, a second opinion costs ten times what the first run did.
    yield from varied("rescaled", ~A.even_columns & (doubts.any() | can_decompose(A.operator)))
    if few_rows:
        return
    diffuse = doubts.poor & (binary | (active() > DENSE * A.operator.n))
    for candidate in varied("diffuse", diffuse, centred=True):
        yield candidate._replace(slack=DIFFUSE_SLACK)
    change: Change | None = "calibrated" if model.prior.separable else None
    for inflation in BOLD:
        stuck = doubts.crowded & ~doubts.ambiguous & can_decompose(A.operator)
        options: dict[str, Any] = {
            "inflation": inflation,
            "patience": BOLD_PATIENCE,
            "slack": -LUCK,
        }
        yield Candidate(VAMPLayer, MODERATE, stuck & model.prior.entrywise, change, **options)

    unrefinable = (doubts.poor | doubts.misfit) & (active() >= MANY_ACTIVE) | (not A.formable)
    yield Candidate(
        SBLLayer, 1, doubts.failed & ~iid | doubts.ambiguous & unrefinable, centred=True
    )
    yield Candidate(HedgedSBLLayer, 1, doubts.misfit & ~iid & (not A.formable), "compressible")
