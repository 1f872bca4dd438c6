"""Running a plan: each attempt takes the signals that earlier ones left unsettled."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from torchgamp.framing import Posed
from torchgamp.layers import LAYERS, Guess, Layer, State
from torchgamp.priors.spike_slab import activity
from torchgamp.result import Estimate, Result, Status
from torchgamp.solver.audit import admit_disagreement, audit, useful_rows
from torchgamp.solver.compiled import compiled_step
from torchgamp.solver.iterate import Outcome, iterate
from torchgamp.solver.observers import Watcher
from torchgamp.solver.plan import Attempt
from torchgamp.solver.stopping import Referee
from torchgamp.solver.warm import shaken
from torchgamp.tensors import map_tensors, select_signals

_PATIENCE = 30
_SECOND_OPINION_ITERATIONS = 100
_LABOURED = 120  # iterations
_POOR_FIT = 0.02  # expected NMSE
# Re-weighting makes entries certain to be non-zero, and each wrong one costs a measurement.
_CEILING = 0.85


class Limits(NamedTuple):
    """How each attempt is run."""

    max_iter: int
    tol: float
    compile: bool


class Ladder:
    """The best outcome for each signal over a series of attempts."""

    def __init__(
        self, layer: Layer, posed: Posed, guess: Guess | None, owner: Any, watcher: Watcher
    ) -> None:
        self.layer, self.posed, self.guess = layer, posed, guess
        self.owner, self.watcher = owner, watcher
        problem = posed.problem
        shape = (len(problem.y), problem.operator.n)
        nothing = problem.energy.new_zeros(1, 1).expand(shape)
        variance = problem.signal_energy.expand(shape)
        blank = Estimate(problem.y.new_zeros(1, 1).expand(shape), variance, nothing, {})
        watcher.begin(blank)
        self.outcome = Outcome.unstarted(blank)
        self.unsettled = np.ones(shape[0], dtype=bool)
        self.names = np.full(shape[0], "", dtype=object)

    def climb(self, plan: Iterable[Attempt], limits: Limits) -> None:
        for attempt in plan if self.unsettled.any() else ():
            chosen = (
                self.unsettled & attempt.eligible & (self.outcome.nmse >= attempt.only_above_nmse)
            )
            if not chosen.any():
                continue
            positions = np.flatnonzero(chosen | self.posed.problem.em.couples_signals)
            new = self._run(attempt, positions, limits)
            self.guess = None  # a start that may have misled this run must not mislead the next
            self._merge(positions, new, attempt.algorithm)
            settled = (new.status == Status.CONVERGED) & (new.nmse <= attempt.accepts_nmse)
            if attempt.accepts_density < 1:
                settled &= new.estimate.support.mean(-1).numpy(force=True) < attempt.accepts_density
            if attempt.supervised and not attempt.softened and (new.nmse > _POOR_FIT).any():
                settled &= ~((new.nmse > _POOR_FIT) & self._is_clipped(new))
            self.unsettled[positions] = ~settled if limits.tol else new.status == Status.DIVERGED
            if not self.unsettled.any():
                return

    def result(self) -> Result:
        """Call outside inference mode, so that the tensors are ordinary ones."""
        frame, outcome = self.posed.frame, self.outcome

        def for_user(estimate: Estimate) -> Estimate:
            params = {
                name: estimate.params.get(name, estimate.x_var[:, :1]) for name in frame.roles
            }
            estimate = frame.outward(estimate._replace(params=params))
            return map_tensors(lambda t: t.clone() if t.is_inference() else t, estimate)

        status, iterations = (
            torch.from_numpy(array).to(frame.x_unit.device).reshape(frame.batch)
            for array in (outcome.status, outcome.iterations)
        )
        history = self.watcher.finish()
        return Result(
            *for_user(outcome.estimate),
            status,
            iterations,
            self.names.reshape(frame.batch).tolist(),
            None if history is None else for_user(history),
        )

    def _run(self, attempt: Attempt, positions: np.ndarray, limits: Limits) -> Outcome:
        problem, params, guess = self.posed.problem, self.posed.params, self.guess
        if len(positions) < len(self.unsettled):
            rows = torch.from_numpy(positions).to(problem.y.device)
            problem, params = select_signals(problem, rows), select_signals(params, rows)
            guess = select_signals(guess, rows)
        if attempt.damping is not None:
            params = {"damping": problem.energy.new_full((1, 1), attempt.damping)} | params
        if attempt.softened and self._reweights():
            params = params | {"ceiling": problem.energy.new_full((1, 1), _CEILING)}
        layer = self.layer
        if (layer.name, layer.variance) != (attempt.algorithm, attempt.variance):
            layer = LAYERS[attempt.algorithm](layer.prior, layer.channel, variance=attempt.variance)

        def observe(running: np.ndarray, state: State) -> None:
            self.watcher.see(positions[running], state)

        prepared = layer.prepare(problem, self.owner)
        patience = _PATIENCE if attempt.supervised else np.inf
        step = partial(compiled_step, layer) if limits.compile else layer

        def run_from(start: Guess | None, max_iter: int, has_slow_modes: bool) -> Outcome:
            state, joint = layer.start(prepared, params, start), problem.em.couples_signals
            referee = Referee(state.x, limits.tol, patience, joint, has_slow_modes)
            return iterate(step, state, prepared, max_iter, referee, observe)

        uneven = layer.name == "vamp" and problem.operator.row_gains(problem.energy) is None
        outcome = run_from(guess, limits.max_iter, uneven)
        doubted = np.broadcast_to(attempt.second_opinion, self.unsettled.shape)[positions]
        if attempt.supervised and uneven:  # a hard-won answer may be one of several
            laboured = self.outcome.iterations[positions] + outcome.iterations > _LABOURED
            doubted = doubted | (laboured & (outcome.nmse < _POOR_FIT))
        if doubted.any() and limits.tol:
            other = run_from(shaken(outcome.estimate.x), _SECOND_OPINION_ITERATIONS, False)
            admit_disagreement(outcome, other, doubted)
        if attempt.supervised:
            audit(outcome, layer, problem, useful_rows(prepared))
        return outcome

    def _reweights(self) -> bool:
        """Whether EM scales weights that the user gave."""
        weights, em = self.posed.params.get("weights"), self.posed.problem.em
        return weights is not None and weights.shape[-1] > 1 and "tau" in em and "weights" not in em

    def _is_clipped(self, outcome: Outcome) -> np.ndarray:
        if not self._reweights():
            return np.zeros(1, dtype=bool)
        return (activity(outcome.estimate.params).amax(-1) > _CEILING).numpy(force=True)

    def _merge(self, positions: np.ndarray, new: Outcome, algorithm: str) -> None:
        old = self.outcome
        # A run that never settled knows its error less well, so it must promise clearly more.
        doubt = [np.where(o.status == Status.CONVERGED, 1, 10) * o.nmse for o in (old, new)]
        better = doubt[1] <= doubt[0][positions]
        old.keep(positions, new.estimate, better)
        old.status[positions[better]] = new.status[better]
        old.nmse[positions[better]] = new.nmse[better]
        old.iterations[positions] += new.iterations
        self.names[positions[better]] = algorithm
