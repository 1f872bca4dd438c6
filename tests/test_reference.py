"""Against iterates computed by magni, the paper's authors' package."""

import numpy as np
import pytest

import torchgamp as tg
from tests.helpers import DATA

REFERENCE = dict(np.load(DATA / "magni_gamp.npz"))


@pytest.mark.parametrize("variance", ["uniform", "entry"])
@pytest.mark.parametrize("name", ["gauss", "laplace"])
def test_fixed_parameters_match_at_every_iteration(name, variance):
    d = REFERENCE
    gaussian, laplace = tg.Gaussian(d["mean"], d["var"]), tg.Laplace(d["mean"], d["laplace_scale"])
    prior = tg.SpikeSlab(gaussian if name == "gauss" else laplace, d["tau"], d["weights"])
    options = {"algorithm": "gamp", "variance": variance, "max_iter": 20, "tol": 0}
    result = tg.solve(d["y"], d["A"], prior, tg.AWGN(d["noise_var"]), history=True, **options)
    for field in ("x", "x_var"):
        wanted = d[f"{name}_{variance}_{field}"]
        np.testing.assert_allclose(getattr(result.history, field), wanted, atol=1e-10, rtol=0)
        np.testing.assert_allclose(getattr(result, field), wanted[-1], atol=1e-10, rtol=0)
    assert result.iterations == 20


def test_em_reaches_the_same_fixed_point():
    d = REFERENCE
    prior = tg.BernoulliGauss(weights=d["weights"])
    result = tg.solve(d["y"], d["A"], prior, algorithm="gamp", tol=1e-14)
    assert result.converged
    np.testing.assert_allclose(result.x, d["em_x"], atol=1e-7)
    for name in ("tau", "mean", "var", "noise_var"):
        np.testing.assert_allclose(result.params[name], d[f"em_{name}"], rtol=1e-6)
