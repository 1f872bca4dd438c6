"""The driver that runs layers until each signal converges."""

from torchgamp.solver.result import ConvergenceWarning, Result, Status
from torchgamp.solver.solve import solve

__all__ = ["ConvergenceWarning", "Result", "Status", "solve"]
