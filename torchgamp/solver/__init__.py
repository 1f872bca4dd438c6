"""The driver that runs layers until each signal converges."""

from torchgamp.solver.solve import solve

__all__ = ["solve"]
