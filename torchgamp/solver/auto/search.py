"""Running the candidates: each takes the signals that earlier ones left in doubt."""

import time

import numpy as np
import torch

from torchgamp._utils.numerics import mean_abs2, tiny
from torchgamp._utils.tensors import on_host
from torchgamp.framing import Posed
from torchgamp.layers import Guess, Layer, State
from torchgamp.solver.auto import checks
from torchgamp.solver.auto.candidates import Candidate, candidates
from torchgamp.solver.auto.checks import Doubts
from torchgamp.solver.auto.matrix import MatrixFacts
from torchgamp.solver.auto.models import Model
from torchgamp.solver.auto.refinement import enumerated, most_active, polished, sampled
from torchgamp.solver.iterate import Limits, Observer, run
from torchgamp.solver.outcome import Outcome, chosen_rows
from torchgamp.solver.result import Status

PATIENCE = 30  # iterations without progress, after which the next candidate is the better bet
FEW_ROWS = checks.E("FEW",40)  # up to which the sampler finds x sooner than more candidates would
MANY_ROWS = checks.E("LARGE",100)  # from which message passing on a random A is believed when it finds little
MANY_ACTIVE = 32  # from which the neighbourhood of one support is tried before the sampler
AMBIGUOUS = 0.6  # the share of the variance, from doubt about the support, that needs the sampler
# The sampler's evidence is a lower bound, by about a nat for each entry and parameter.
SLACK = 20.0
SPARSE_MARGIN = 5.0
LOG = []


def search(layer: Layer, posed: Posed, guess: Guess | None, limits: Limits, observe: Observer) -> Outcome:
    """The result with the most evidence for each signal, refined where it cannot be trusted."""
    model = Model(layer.prior, layer.channel, posed.params, posed.problem)
    if limits.tol and (exact := enumerated(model)) is not None:
        observe(np.arange(len(exact.status)), exact.state)
        return exact
    found = Search(layer, model, guess, limits._replace(patience=PATIENCE), observe)
    LOG.clear()
    found.try_candidates()
    if limits.tol and found.doubts.any().any():
        found.refine()
    return found.best._replace(iterations=found.iterations)


class Search:
    """The best result so far for each signal, and what speaks against it."""

    best: Outcome

    def __init__(self, layer: Layer, model: Model, guess: Guess | None, limits: Limits, observe: Observer) -> None:
        self.layer, self.model, self.guess = layer, model, guess
        self.limits, self.observe = limits, observe
        self.batch, self.facts = len(model.problem.y), MatrixFacts(model.problem)
        self.refinable = model.prior.separable and self.facts.formable and not model.problem.em.couples_signals()
        self.doubts = Doubts(np.ones(self.batch, dtype=bool), *np.zeros((4, self.batch), dtype=bool))
        self.scores = np.full(self.batch, np.nan)
        self.iterations = np.zeros(self.batch, dtype=int)
        self.runs: list[tuple[np.ndarray, State]] = []
        self.warmed: dict[str, np.ndarray] = {}  # the signals that each algorithm has started on

    def try_candidates(self) -> None:
        problem = self.model.problem
        for candidate in candidates(self.facts, self.doubts, self.model.channel.discrete, self.refinable and bool(self.limits.tol) and problem.operator.m <= FEW_ROWS):
            if candidate.signals.any():
                everyone = np.full(self.batch, problem.em.couples_signals())
                self._try(candidate, candidate.signals | everyone)
                if not self.doubts.any().any() and self.facts.even_columns.all():
                    return

    def refine(self) -> None:
        doubts, operator = self.doubts, self.model.problem.operator
        doubted = doubts.failed | doubts.ambiguous | doubts.misfit
        if self.refinable:
            doubted |= doubts.poor & (operator.m < MANY_ROWS)
            active = on_host((self.best.state.support > 0.5).sum(-1))
            most = most_active(operator)
            fits = (active < 0.85 * most) | (most > min(operator.m, operator.n - 1))
            local = doubts.ambiguous & ~doubts.poor & (active < 0.7 * operator.m) & ((active >= MANY_ACTIVE) | ~fits)
            for position in np.flatnonzero(local):
                t=time.process_time()
                chosen = np.arange(self.batch) == position
                new, ambiguity = polished(self.model.select(chosen), self.best.select(chosen))
                LOG.append(("local", new, time.process_time()-t, ambiguity))
                self._keep(chosen, new, np.inf if np.isfinite(ambiguity) else -np.inf)
                doubted[position] = doubts.misfit[position] or not ambiguity < AMBIGUOUS
            t=time.process_time()
            for chosen, new in sampled(self.model, doubted & fits, self.best.state, self.runs):
                LOG.append(("sample", new, time.process_time()-t))
                # On similar columns message passing overrates its own evidence.
                real = ~checks.could_be_luck(new.log_evidence, self.model.select(chosen))
                slack = np.where(doubts.ambiguous[chosen] & real, 1e30, SLACK + on_host(new.state.support.sum(-1)))
                doubted[np.flatnonzero(chosen)[self._keep(chosen, new, slack)]] = False
        state = self.best.state
        crowded = doubted & (on_host((state.x_var / state.r_var).sum(-1)) > 0.5 * operator.m)
        if crowded.any() and operator.m < operator.n:
            least = mean_abs2(state.x) * (1 - operator.m / operator.n) * torch.from_numpy(crowded).to(state.x_var)[:, None]
            self.best = self.best._replace(state=state._replace(x_var=state.x_var.maximum(least)))

    def _try(self, candidate: Candidate, chosen: np.ndarray) -> None:
        t=time.process_time()
        given = model = self.model.select(chosen)
        if candidate.change is not None:
            varied = given.varied(candidate.change, self.best.select(chosen).state)
            if varied is None:
                return
            model = varied
        model = (model.varied("centred", None) or model) if candidate.centred else model
        layer, positions = self._layer(candidate, model), np.flatnonzero(chosen)
        params = model.params
        if candidate.damping < 1 and "damping" not in params.layer:
            damping = model.problem.energy.new_full((1, 1), candidate.damping)
            params = params.updated(layer={"damping": damping})

        def observe(running: np.ndarray, state: State) -> None:
            if candidate.change is None:  # a variant's parameters may be other ones
                self.observe(positions[running], state)

        guess = self._warm_start(layer, chosen) if candidate.change is None else None
        new = run(layer, layer.prepare(model.problem), params, guess, self.limits, observe)
        if any(k.startswith("mean") for k in model.problem.em.prior.pools):
            s = new.state
            new = new._replace(state=s._replace(x_var=torch.maximum(s.x_var, s.support * s.r_var.clamp_max(s.x.abs().amax(-1, keepdim=True)**2) / s.support.sum(-1, keepdim=True).clamp_min(1))))
        doubts = self._doubts(new, model, layer, chosen)
        new = new._replace(state=given.reported(new.state, model))
        self.runs.append((chosen, new.state))
        slack = 0.0
        if candidate.change == "diffuse":
            slack, done = SPARSE_MARGIN, new.status == Status.CONVERGED
            doubts = Doubts(*[doubt & ~(done & doubts.poor) for doubt in doubts])
        better = self._keep(chosen, new, slack, announce=candidate.change is not None)
        for mine, values in zip(self.doubts, doubts, strict=True):
            mine[positions[better]] = values[better]
        LOG.append(((layer.name,candidate.damping,*candidate[3:]), new, time.process_time()-t, [int(d[0]) for d in doubts]))

    def _layer(self, candidate: Candidate, model: Model) -> Layer:
        # Per-entry variances cost VAMP a factorisation for each signal, so only GAMP takes the user's.
        variance = "entry" if candidate.by_entry else self.layer.variance if candidate.layer is type(self.layer) else "uniform"
        if (type(self.layer), self.layer.variance, self.layer.prior) == (candidate.layer, variance, model.prior):
            return self.layer
        return candidate.layer(model.prior, model.channel, variance=variance)

    def _warm_start(self, layer: Layer, chosen: np.ndarray) -> Guess | None:
        """Each algorithm gets the user's start once, in case that is what misled it."""
        if self.guess is None:
            return None
        before = self.warmed.get(layer.name, np.zeros(self.batch, dtype=bool))
        self.warmed[layer.name] = before | chosen
        fresh = torch.from_numpy(~before).to(self.guess.usable.device)[:, None]
        return chosen_rows(self.guess._replace(usable=self.guess.usable & fresh), chosen)

    @torch.no_grad()
    def _doubts(self, new: Outcome, model: Model, layer: Layer, chosen: np.ndarray) -> Doubts:
        state, facts = new.state, self.facts
        ambiguous, misfit = np.zeros((2, len(new.status)), dtype=bool)
        if not self.limits.tol:
            return Doubts(new.status == Status.DIVERGED, ambiguous, misfit, misfit, misfit)
        failed = (new.status != Status.CONVERGED) | checks.could_be_luck(new.log_evidence, model)
        if model.prior.separable:
            misfit, whitens = checks.misses_a_scale(state, facts.operator.m), layer.name != "gamp"
            if whitens:
                failed |= checks.misses_y(state, model)
                ambiguous |= np.broadcast_to(facts.coherent, chosen.shape)[chosen]
            if whitens and facts.spectrum.basis is not None:
                ambiguous |= checks.are_dependent(state, chosen_rows(facts.whitened, chosen))
            elif not facts.operator.orthonormal_rows:
                ambiguous[checks.twins(state.support, chosen_rows(facts.sketch, chosen))[0]] = True
            if not model.channel.gaussian and model.problem.em.channel.pools:
                misfit |= on_host(state.support.sum(-1)) < 2.5
        heard = on_host(model.problem.energy) > tiny(model.problem.energy) * 2
        poor = checks.is_poor(state)
        crowded = (poor | misfit) & (on_host((state.support > 0.5).sum(-1)) >= MANY_ACTIVE)
        return Doubts(*[doubt & heard for doubt in (failed, ambiguous, misfit, poor, crowded)])

    def _keep(self, chosen: np.ndarray, new: Outcome, slack: np.ndarray | float, announce: bool = True) -> np.ndarray:
        """Take the signals of `new` whose evidence, plus `slack`, is the best yet, and say which."""
        positions, scores = np.flatnonzero(chosen), on_host(new.log_evidence)
        new = new._replace(state=new.state._replace(params=new.state.params._replace(layer={})))
        better = ~(scores + slack < self.scores[positions]) & ~np.isnan(scores + slack)
        if np.isnan(self.scores).all():
            self.best = new if chosen.all() else new.first_repeated(self.batch)
        if better.any():
            self.best = self.best.overwritten(positions[better], new.select(better))
        if announce:
            self.observe(positions, new.state)
        self.scores[positions[better]] = scores[better]
        self.iterations[positions] += new.iterations
        return better
