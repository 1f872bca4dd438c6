"""`algorithm="auto"`: a list of candidates, one score that ranks them, and a refinement."""

from torchgamp.solver.auto.search import search

__all__ = ["search"]
