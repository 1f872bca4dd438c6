"""Running the candidates: each takes the signals that earlier ones left in doubt."""

import numpy as np
import torch

from torchgamp._utils.tensors import on_host
from torchgamp.framing import Posed
from torchgamp.layers import Guess, Layer, Parameters, State, Variance
from torchgamp.solver.auto import corrections
from torchgamp.solver.auto.candidates import MANY_ACTIVE, Candidate, candidates
from torchgamp.solver.auto.checks import Doubts, could_be_luck, doubts_about
from torchgamp.solver.auto.matrix import MatrixFacts
from torchgamp.solver.auto.models import Model
from torchgamp.solver.auto.refinement import can_sample, enumerated, polished, sampled
from torchgamp.solver.iterate import Limits, Observer, run
from torchgamp.solver.outcome import Outcome, chosen_rows
from torchgamp.solver.result import Status

PATIENCE = 30  # iterations without progress, after which the next candidate is the better bet
FEW_ROWS = 40  # up to which the sampler finds x sooner than more candidates would
MANY_ROWS = 100  # from which a poor fit on a random A is taken to be all that y holds
# Nats by which a few entries must beat many. EM's one support stands for many that y allows.
DIFFUSE_SLACK = 5.0
# Nats by which the sampler's evidence may fall short, plus one for each entry: it is a lower
# bound, and pays for a wider prior.
SAMPLER_SLACK = 20.0


def search(
    layer: Layer, posed: Posed, guess: Guess | None, limits: Limits, observe: Observer
) -> Outcome:
    """The result with the most evidence for each signal, refined where it cannot be trusted."""
    model = Model(layer.prior, layer.channel, posed.params, posed.problem)
    if limits.tol and (exact := enumerated(model)) is not None:
        observe(np.arange(len(exact.status)), exact.state)
        return exact
    found = Search(layer, model, guess, limits._replace(patience=PATIENCE), observe)
    found.try_candidates()
    if limits.tol and found.doubts.any().any():
        doubted = found.refine()
        state = corrections.for_unrefined(found.best.state, found.facts, doubted, found.doubts)
        found.best = found.best._replace(state=state)
    return found.best._replace(iterations=found.iterations)


class Search:
    """The best result so far for each signal, and what speaks against it."""

    best: Outcome

    def __init__(
        self, layer: Layer, model: Model, guess: Guess | None, limits: Limits, observe: Observer
    ) -> None:
        self.layer, self.model, self.guess = layer, model, guess
        self.limits, self.observe = limits, observe
        self.batch, self.facts = len(model.problem.y), MatrixFacts(model.problem)
        self.coupled = model.problem.em.couples_signals()
        self.refinable = model.refinable and self.facts.formable
        self.doubts = Doubts.none(self.batch)
        self.doubts.failed[:] = True
        self.scores = np.full(self.batch, np.nan)
        self.iterations = np.zeros(self.batch, dtype=int)
        self.runs: list[tuple[np.ndarray, State]] = []
        self.warmed: dict[str, np.ndarray] = {}  # the signals that each algorithm has started on

    def try_candidates(self) -> None:
        few_rows = self.refinable and self.limits.tol > 0 and self.facts.operator.m <= FEW_ROWS
        binary = self.model.channel.binary
        for candidate in candidates(self.facts, self.doubts, self._active, binary, few_rows):
            if candidate.signals.any():
                self._try(candidate, candidate.signals | np.full(self.batch, self.coupled))
                settled = not self.limits.tol or self.facts.even_columns.all()
                if settled and not self.doubts.any().any():
                    return

    def refine(self) -> np.ndarray:
        """Refine the doubted results where that is possible, and say which are left."""
        doubts, operator = self.doubts, self.facts.operator
        doubted = doubts.failed | doubts.ambiguous | doubts.misfit
        if not self.refinable:
            return doubted
        if operator.m < MANY_ROWS:
            doubted |= doubts.poor
        else:
            doubted &= ~(doubts.poor & self.facts.looks_random & ~doubts.ambiguous)
        affordable = can_sample(operator, self._active())
        for position in np.flatnonzero(
            doubts.ambiguous & ~doubts.poor & ((self._active() >= MANY_ACTIVE) | ~affordable)
        ):
            chosen = np.arange(self.batch) == position
            new, is_clear = polished(self.model.select(chosen), self.best.select(chosen))
            if new is not None:
                self._keep(chosen, new, np.inf)
                doubted[position] = affordable[position] and (
                    doubts.misfit[position] or not is_clear
                )
        for chosen, new in sampled(self.model, doubted & affordable, self.best.state, self.runs):
            slack = SAMPLER_SLACK + on_host(new.state.support.sum(-1))
            # On similar columns, message passing overrates its own evidence without limit.
            slack[
                doubts.ambiguous[chosen]
                & ~could_be_luck(new.log_evidence, self.model.select(chosen))
            ] = np.inf
            doubted[np.flatnonzero(chosen)[self._keep(chosen, new, slack)]] = False
        return doubted

    def _try(self, candidate: Candidate, chosen: np.ndarray) -> None:
        given = model = self.model.select(chosen)
        if candidate.change is not None:
            best = self.best.select(chosen).state if self.runs else None
            if (varied := given.varied(candidate.change, best)) is None:
                return
            model = varied
        model = (model.varied("centred", None) or model) if candidate.centred else model
        new, positions = self._run(candidate, model, chosen), np.flatnonzero(chosen)
        new = new._replace(state=corrections.for_fitted_mean(new.state, model))

        doubts, slack = Doubts.none(len(positions)), 0.0
        if not self.limits.tol:
            doubts.failed[:] = new.status == Status.DIVERGED
        else:
            doubts = doubts_about(new, model, self.facts, chosen)
        if candidate.change == "diffuse":  # no refinement would sharpen such a posterior
            slack, hopeless = DIFFUSE_SLACK, doubts.poor & (new.status == Status.CONVERGED)
            doubts = (
                Doubts(*[doubt & ~hopeless for doubt in doubts]) if model.channel.binary else doubts
            )
        new = new._replace(state=given.reported(new.state, model))
        self.runs.append((chosen, new.state))
        better = self._keep(chosen, new, slack, announce=candidate.change is not None)
        if candidate.change == "scales":  # the evidence has spoken, and found one scale enough
            self.doubts.misfit[positions[~(better | doubts.failed | doubts.misfit)]] = False
        for mine, values in zip(self.doubts, doubts, strict=True):
            mine[positions[better]] = values[better]

    def _run(self, candidate: Candidate, model: Model, chosen: np.ndarray) -> Outcome:
        layer, params, positions = self.layer, model.params, np.flatnonzero(chosen)
        if (
            candidate.by_entry
            or type(layer) is not candidate.layer
            or layer.prior is not model.prior
        ):
            variance: Variance = "entry" if candidate.by_entry else "uniform"
            layer = candidate.layer(model.prior, model.channel, variance=variance)
        if candidate.damping < 1 and "damping" not in params.layer:
            damping = model.problem.energy.new_full((1, 1), candidate.damping)
            params = params.updated(layer={"damping": damping})

        def observe(running: np.ndarray, state: State) -> None:
            if candidate.change is None:  # a variant's parameters may be other ones
                self.observe(positions[running], state)

        guess = self._warm_start(layer, chosen) if candidate.change is None else None
        if candidate.change == "scales":  # it adds to what was found, which may dwarf the rest
            best = self.best.select(chosen).state
            x, r_var = best.x.detach(), best.r_var.detach()
            guess = Guess(
                x, r_var, Parameters({}, {}, {}), torch.ones_like(r_var[:, :1], dtype=torch.bool)
            )
        return run(layer, layer.prepare(model.problem), params, guess, self.limits, observe)

    def _warm_start(self, layer: Layer, chosen: np.ndarray) -> Guess | None:
        """Each algorithm gets the user's start once, in case that is what misled it."""
        if self.guess is None:
            return None
        before = self.warmed.get(layer.name, np.zeros(self.batch, dtype=bool))
        self.warmed[layer.name] = before | chosen
        fresh = torch.from_numpy(~before).to(self.guess.usable.device)[:, None]
        return chosen_rows(self.guess._replace(usable=self.guess.usable & fresh), chosen)

    def _keep(
        self, chosen: np.ndarray, new: Outcome, slack: np.ndarray | float, announce: bool = True
    ) -> np.ndarray:
        """Take the signals of `new` whose evidence plus `slack` is the best yet, and say which."""
        positions, scores = np.flatnonzero(chosen), on_host(new.log_evidence)
        new = new._replace(state=new.state._replace(params=new.state.params._replace(layer={})))
        better = ~(np.maximum(scores, -1e300) + slack <= self.scores[positions])
        if np.isnan(self.scores).all():
            self.best = new if chosen.all() else new.first_repeated(self.batch)
        if better.any():
            self.best = self.best.overwritten(positions[better], new.select(better))
        if announce:
            self.observe(positions, new.state)
        self.scores[positions[better]] = np.maximum(scores[better], -1e300)
        self.iterations[positions] += new.iterations
        return better

    def _active(self) -> np.ndarray:
        return (
            on_host((self.best.state.support > 0.5).sum(-1)) if self.runs else np.zeros(self.batch)
        )
