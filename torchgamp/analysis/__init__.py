"""Predicting and measuring when recovery works."""

from torchgamp.analysis.evolution import (
    measurements_needed,
    predicted_transition,
    state_evolution,
)
from torchgamp.analysis.logistic import Transition, fit_transition
from torchgamp.analysis.sweep import Grid, Sweep, load_sweep, phase_transition

__all__ = [
    "Grid",
    "Sweep",
    "Transition",
    "fit_transition",
    "load_sweep",
    "measurements_needed",
    "phase_transition",
    "predicted_transition",
    "state_evolution",
]
