"""Other people's solvers, each as a function of NumPy arrays for one signal."""

import collections
import collections.abc
import functools
import sys
import types
import warnings
from typing import Any

import numpy as np
import scipy.fftpack
import scipy.stats  # noqa: F401  SciPy must load before magni's NumPy aliases exist
from packaging.version import parse
from sklearn.linear_model import OrthogonalMatchingPursuit
from spgl1 import spgl1


def omp(y: np.ndarray, A: np.ndarray, noise_var: float) -> np.ndarray:
    """scikit-learn's orthogonal matching pursuit, told the noise. It needs unit columns."""
    model = OrthogonalMatchingPursuit(tol=len(y) * noise_var, fit_intercept=False)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(A, y).coef_


def basis_pursuit(y: np.ndarray, A: Any, noise_var: float = 0, iterations: int = 300) -> np.ndarray:
    """SPGL1's ℓ1 solution; A is a matrix or a SciPy operator."""
    return spgl1(A, y, sigma=np.sqrt(len(y) * noise_var), iter_lim=iterations)[0]


def magni(y: np.ndarray, A: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The paper's authors' weighted GAMP with EM and re-weighting, in the precision of A."""
    gamp, column = _magni_gamp(), y[:, None]
    start = gamp.channel_initialisation.get_em_bg_amp_initialisation
    density, noise_var, var = start({"y": column, "A": A, "SNR": 100})
    prior = {
        "tau": float(min(1, density / weights.mean())),
        "weights": weights[:, None].copy(),
        "phi_channel": gamp.input_channel.IIDG,
        "phi_channel_parameters": {"theta_bar": 0.0, "theta_tilde": float(var), "use_em": False},
        "use_em": True,
        "adjust_tau_method": "reweight",
    }
    channel = {"sigma_sq": float(noise_var), "noise_level_estimation": "em"}
    gamp.config.reset()
    gamp.config.update(
        {
            "precision_float": A.dtype.type,
            "input_channel": gamp.input_channel.GWS,
            "input_channel_parameters": prior,
            "output_channel_parameters": channel,
            "iterations": 300,
            "tolerance": 1e-8,
            "stop_criterion": gamp.stop_criterion.NormalisedMSEConvergence,
        }
    )
    with warnings.catch_warnings(action="ignore"):
        return gamp.run(column, A)[:, 0]


@functools.cache
def _magni_gamp() -> Any:
    """magni 1.7.0 needs names that NumPy, Python and setuptools have since removed."""
    removed = {"float": float, "int": int, "complex": complex, "object": object}
    removed |= {"bool8": np.bool_, "float_": np.float64, "complex_": np.complex128}
    for name, value in removed.items():
        np.__dict__.setdefault(name, value)
    for name in ("Callable", "Iterable", "Mapping", "Sequence"):
        setattr(collections, name, getattr(collections.abc, name))
    sys.modules.setdefault("pkg_resources", types.SimpleNamespace(parse_version=parse))
    with warnings.catch_warnings(action="ignore"):
        import magni as package
    package.utils.validation.disable_validation()
    return package.cs.reconstruction.gamp
