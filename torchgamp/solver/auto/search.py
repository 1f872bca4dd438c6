"""Running the candidates: each takes the signals that earlier ones left in doubt."""

import numpy as np

from torchgamp.framing import Posed
from torchgamp.layers import Guess, Layer, State, VAMPLayer, Variance
from torchgamp.layers.symmetry import is_symmetric
from torchgamp.operators.spectrum import can_decompose
from torchgamp.solver.auto import corrections
from torchgamp.solver.auto.candidates import HEAVY, Candidate, best_blocks, candidates
from torchgamp.solver.auto.checks import Doubts, doubts_about, hides_an_entry, is_overfitted
from torchgamp.solver.auto.exact import enumerated
from torchgamp.solver.auto.listed import can_list, listed
from torchgamp.solver.auto.matrix import MatrixFacts
from torchgamp.solver.auto.models import Model
from torchgamp.solver.auto.ranking import Ranking
from torchgamp.solver.auto.refine import refine
from torchgamp.solver.auto.starts import UserStart, own_start, sbl_start
from torchgamp.solver.iterate import Limits, Observer, run
from torchgamp.solver.outcome import Outcome
from torchgamp.solver.result import Status

PATIENCE = 30  # iterations without progress, after which the next candidate is the better bet
FEW_ROWS = 40  # up to which the sampler finds x sooner than more candidates would
BINARY_SLACK = 4.0  # on tol, since single bits hide no sharp peak that a slow run could yet find


def search(
    layer: Layer,
    posed: Posed,
    guess: Guess | None,
    limits: Limits,
    observe: Observer,
    blocks: int | None,
) -> Outcome:
    """The result with the most evidence for each signal, refined where it cannot be trusted."""
    model = Model(layer.prior, layer.channel, posed.params, posed.problem)
    symmetric = is_symmetric(layer.channel, posed.problem, posed.params)
    model = model._replace(symmetric=symmetric is not None and bool(symmetric.any()))
    everyone = np.arange(len(posed.problem.y))
    if limits.tol and (exact := enumerated(model)) is not None:
        observe(everyone, exact.state)
        return exact
    tol = limits.tol * (BINARY_SLACK if model.channel.binary else 1)
    layer.blocks = blocks or best_blocks(model)
    found = Search(layer, model, guess, limits._replace(tol=tol), observe)
    ranking = found.try_candidates()
    few_rows, even = model.problem.operator.m <= FEW_ROWS, found.facts.even_columns
    overfitted = is_overfitted(ranking.best.state, model, few_rows, even)
    overfitted |= hides_an_entry(ranking.best.state, model)
    if limits.tol and not model.prior.discrete and (ranking.doubts.any() | overfitted).any():
        doubted = refine(model, found.facts, ranking, overfitted, found.try_by_entry)
        state = corrections.for_unrefined(ranking.best, found.facts, doubted, ranking.doubts)
        ranking.best = ranking.best._replace(state=state)
    if limits.tol and not even.all():
        state = corrections.for_short_columns(ranking.best.state, model, ~even)
        ranking.best = ranking.best._replace(state=state)
    if len(ranking.offers) > 1:  # the history ends with the result, wherever that came from
        observe(everyone, ranking.best.state)
    return ranking.best._replace(iterations=ranking.iterations)


class Search:
    """`layer` is the first candidate's, with the options that the user gave."""

    def __init__(
        self, layer: Layer, model: Model, guess: Guess | None, limits: Limits, observe: Observer
    ) -> None:
        self.layer, self.model, self.start = layer, model, UserStart(guess)
        self.limits, self.observe = limits, observe
        self.facts, self.ranking = MatrixFacts(model.problem), Ranking(len(model.problem.y))

    def try_candidates(self) -> Ranking:
        A, model, ranking, checked = self.facts, self.model, self.ranking, self.limits.tol > 0
        few_rows = checked and model.refinable and A.formable and A.operator.m <= FEW_ROWS
        coupled = np.full(ranking.batch, model.problem.em.couples_signals())
        if checked and can_list(model):
            outcome, ranking.doubts.failed[:] = listed(model)
            ranking.offer(np.ones_like(coupled), outcome)
            self.observe(np.arange(ranking.batch), outcome.state)
        for candidate in candidates(A, ranking, model, few_rows):
            if candidate.signals.any():
                self._try(candidate, candidate.signals | coupled)
                if not ranking.doubts.any().any() and (not checked or A.even_columns.all()):
                    break
        return ranking

    def try_by_entry(self, chosen: np.ndarray) -> np.ndarray:
        """VAMP that is exact about similar columns, if A can be factorised. Says where it won."""
        before = self.ranking.scores.copy()
        if can_decompose(self.facts.operator):
            self._try(Candidate(VAMPLayer, HEAVY, chosen, by_entry=True), chosen)
        return self.ranking.scores > before

    def _try(self, candidate: Candidate, chosen: np.ndarray) -> None:
        given, ranking, change = self.model.select(chosen), self.ranking, candidate.change
        best = None if change is None else ranking.state(chosen)
        model = given if change is None else given.varied(change, best)
        if model is None:
            return
        if candidate.centred:
            model = model.varied("centred", None) or model
        model = model.with_free_noise() if candidate.loose else model
        new = self._run(candidate, model, chosen, best)
        doubts = self._doubts(candidate, new, model, chosen)
        new = new._replace(state=given.reported(new.state, model))
        better = ranking.offer(chosen, new, candidate.slack)

        positions = np.flatnonzero(chosen)
        if change == "scales":  # where it ran well and lost, one scale is enough
            ranking.doubts.misfit[positions[~(better | doubts.failed | doubts.misfit)]] = False
        for kept, values in zip(ranking.doubts, doubts, strict=True):
            kept[positions[better]] = values[better]

    def _run(
        self, candidate: Candidate, model: Model, chosen: np.ndarray, best: State | None
    ) -> Outcome:
        layer, params, positions = self.layer, model.params, np.flatnonzero(chosen)
        variance: Variance = "entry" if candidate.by_entry else "uniform"
        if (
            candidate.by_entry
            or layer.name != candidate.layer.name
            or layer.prior is not model.prior
        ):
            layer = candidate.layer(model.prior, model.channel, variance=variance)
        for name in ("damping", "residual_damping", "inflation"):
            if (value := getattr(candidate, name)) != 1 and name not in params.layer:
                params = params.updated(layer={name: model.problem.energy.new_full((1, 1), value)})

        problem = layer.prepare(model.problem)
        guess = own_start(candidate, layer, problem, params, best)
        limits = self.limits._replace(patience=PATIENCE * candidate.patience)
        if candidate.after_sbl:
            guess = sbl_start(model, limits)
        if candidate.change in (None, "sparse") and (given := self.start.take(layer.name, chosen)):
            guess = given if guess is None else given.or_else(guess)

        def observe(running: np.ndarray, state: State) -> None:
            if candidate.change is None:  # a variant's parameters may be other ones
                self.observe(positions[running], state)

        new = run(layer, problem, params, guess, limits, observe)
        if candidate.inflation != 1:
            new = new._replace(state=corrections.for_inflation(new.state, layer, model))
        return new._replace(state=corrections.for_fitted_mean(new.state, model))

    def _doubts(
        self, candidate: Candidate, new: Outcome, model: Model, chosen: np.ndarray
    ) -> Doubts:
        # A fixed number of iterations was asked for, or the layer has no messages to check.
        if not self.limits.tol or candidate.layer.descent:
            return Doubts.none(len(new.status))._replace(failed=new.status == Status.DIVERGED)
        doubts = doubts_about(new, model, self.facts, chosen)
        if candidate.change == "diffuse" and model.channel.binary:
            # Single bits hide no sharp peak that a refinement could find.
            final = doubts.poor & (new.status == Status.CONVERGED)
            return Doubts(*[doubt & ~final for doubt in doubts])
        return doubts
