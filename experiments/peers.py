"""Other people's solvers, each as a function, mostly of NumPy arrays for one signal."""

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
import torch
from packaging.version import parse
from sklearn.linear_model import OrthogonalMatchingPursuit
from spgl1 import spgl1
from torch import Tensor

from torchgamp._utils.numerics import abs2
from torchgamp.operators import Operator


def omp(y: np.ndarray, A: np.ndarray, noise_var: float) -> np.ndarray:
    """scikit-learn's orthogonal matching pursuit, told the noise. It needs unit columns."""
    model = OrthogonalMatchingPursuit(tol=len(y) * noise_var, fit_intercept=False)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(A, y).coef_


def spams_omp(y: np.ndarray, A: np.ndarray, noise_var: float, k: float) -> Any:
    """SPAMS's batch OMP, told the noise and the sparsity; the result is sparse, (n, batch).

    y is (batch, m). A must have unit columns and Fortran order.
    """
    import spams

    limits = {"eps": (len(A) - k) * noise_var, "L": int(0.6 * len(A))}
    return spams.omp(np.asfortranarray(y.T), A, numThreads=torch.get_num_threads(), **limits)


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


def total_variation(y: Tensor, A: Operator, weight: float, iterations: int = 600) -> Tensor:
    """argmin ½‖Ax − y‖² + weight·‖A‖²·TV(x), isotropic, by Chambolle and Pock's method."""
    probe = A.adjoint(torch.randn_like(y))
    for _ in range(20):
        probe = A.adjoint(A(probe / probe.norm()))
    gain, axes = probe.norm(), (-2, -1)
    step = 0.2 / weight**0.5  # which balances the two problems for images in [0, 1]
    x = ahead = A.adjoint(y) / gain
    of_fit, of_slopes = torch.zeros_like(y), x.new_zeros(2, *x.shape)
    for _ in range(iterations):
        for each, axis in zip(of_slopes, axes, strict=True):
            each.narrow(axis, 0, x.shape[axis] - 1).add_(
                ahead.diff(dim=axis), alpha=1 / (16 * step)
            )
        of_slopes /= (abs2(of_slopes).sum(0).sqrt() / weight).clamp_min(1)
        of_fit = (2 * step * of_fit + A(ahead) - y) / (2 * step + 1)
        pull = sum(each.roll(1, axis) - each for each, axis in zip(of_slopes, axes, strict=True))
        change = -step * (A.adjoint(of_fit) / gain + pull)
        x, ahead = x + change, x + 2 * change
    return x


def sigpy_mri(y: Tensor, mask: Tensor, maps: Tensor, weight: float, tv: bool = False) -> Tensor:
    """sigpy's ℓ1-wavelet or total-variation reconstruction, with its default 100 iterations."""
    from sigpy.mri import app

    kind = app.TotalVariationRecon if tv else app.L1WaveletRecon
    return torch.from_numpy(kind((y * mask).numpy(), maps.numpy(), weight, show_pbar=False).run())
