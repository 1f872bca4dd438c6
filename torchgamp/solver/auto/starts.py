"""Where each candidate's run begins."""

import numpy as np
import torch

from torchgamp._utils.numerics import abs2
from torchgamp.layers import Guess, Layer, Parameters, Problem, SBLLayer, State
from torchgamp.layers.symmetry import column_guess
from torchgamp.solver.auto.candidates import Candidate
from torchgamp.solver.auto.models import Model
from torchgamp.solver.iterate import Limits, run
from torchgamp.solver.outcome import chosen_rows


class UserStart:
    """Each algorithm gets the user's `guess` once, in case that is what misled it."""

    def __init__(self, guess: Guess | None) -> None:
        self.guess = guess
        self.used: dict[str, np.ndarray] = {}  # the signals that each algorithm has started on

    def take(self, algorithm: str, chosen: np.ndarray) -> Guess | None:
        if self.guess is None:
            return None
        before = self.used.get(algorithm, np.zeros_like(chosen))
        self.used[algorithm] = before | chosen
        fresh = torch.from_numpy(~before).to(self.guess.usable.device)[:, None]
        return chosen_rows(self.guess._replace(usable=self.guess.usable & fresh), chosen)


def own_start(
    candidate: Candidate, layer: Layer, problem: Problem, params: Parameters, best: State | None
) -> Guess | None:
    """None if the layer's usual start will do."""
    if candidate.change == "scales" and best is not None:  # it may dwarf what is left to find
        usable = torch.ones_like(best.r_var[:, :1], dtype=torch.bool)
        return Guess(best.x.detach(), best.r_var.detach(), Parameters({}, {}, {}), usable)
    if candidate.change == "sparse" and problem.operator.explicit:
        channel = layer.completed(params, problem).channel
        return column_guess(layer.channel, problem, channel, candidate.restart)
    if candidate.restart:
        return layer.spectral_guess(problem, layer.completed(params, problem), candidate.restart)
    return None


def sbl_start(model: Model, limits: Limits) -> Guess:
    """A belief with the variances that SBL finds, taking the entries as independent."""
    model = model.varied("independent", None) or model
    layer = SBLLayer(model.prior, model.channel)
    with torch.no_grad():
        state = run(
            layer, layer.prepare(model.problem), model.params, None, limits, lambda *_: None
        ).state
    x_var, usable = abs2(state.x) + state.x_var, torch.ones_like(state.x[:, :1], dtype=torch.bool)
    return Guess(torch.zeros_like(x_var), x_var, Parameters({}, {}, {}), usable)
