"""What every iteration needs to know about A and y."""

from typing import NamedTuple

from torch import Tensor

from torchgamp._utils.grids import Grid
from torchgamp._utils.numerics import floored, least_noise, sum_abs2, white_probes
from torchgamp._utils.tensors import can_inspect
from torchgamp.layers.state import Problem
from torchgamp.operators.diagonals import Diagonals, diagonals
from torchgamp.operators.spectrum import reached

BLIND = 1e-3  # of the mean gain, below which A does not see a pixel


class Setting(NamedTuple):
    """Tensors lead with the batch, or 1 if shared."""

    grid: Grid
    diagonals: Diagonals
    measured: Tensor  # (·, m) 1 where the row of A is not zero
    rows: Tensor  # (·, 1) how many those are
    view: Tensor | None  # (·, 1, *pixels) 0 where x is known to be zero
    blind: Tensor | None  # (·, 1, *pixels) 1 at the other pixels that A does not see, if any
    # The constant image that fits y best is taken out, so that an offset changes nothing.
    level: Tensor  # (·, n)
    level_gain: Tensor  # (·, 1) ‖A·1‖²
    y: Tensor  # (·, m) what that image leaves
    least: Tensor  # (·, 1) the variance of rounding x
    white_noise: Tensor  # (·, m)
    white_planes: Tensor  # (1, axes + 1, channels, *pixels)

    @classmethod
    def of(cls, problem: Problem) -> "Setting":
        operator, grid, y, like = problem.operator, Grid(problem.shape), problem.y, problem.energy
        measured, inside = reached(operator, like).to(like.dtype), operator.field_of_view(like)
        ones = like.new_ones(1, operator.n) if inside is None else inside.to(like.dtype)
        view = grid.planes(ones, mix=False)[:, :1]
        found = diagonals(operator, grid, y, problem.squared_norm)
        blind = view * (found.pixels < BLIND * grid.mean(found.pixels))

        z = operator.matvec(ones.expand(len(measured), -1))
        gain, rounding = sum_abs2(z), least_noise(like) ** 0.5 * problem.squared_norm
        level = (z.conj() * y).sum(-1, keepdim=True) / (gain + rounding)
        white = white_probes(len(grid.axes) + 2, operator.n, y)[None, 1:]  # unlike the noise
        return cls(
            grid,
            found,
            measured,
            measured.sum(-1, keepdim=True),
            None if inside is None else view,
            blind if can_inspect(blind) and blind.any() else None,
            level * ones,
            gain,
            (y - level * z) * measured,
            floored(least_noise(like) * problem.signal_energy),
            white_probes(1, operator.m, y) * measured,
            grid.planes(white, mix=False),
        )

    def in_view(self, planes: Tensor) -> Tensor:
        return planes if self.view is None else planes * self.view
