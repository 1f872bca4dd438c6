"""`torchgamp solve`."""

from typing import Literal

import torch
from torch import Tensor

from torchgamp import Channel, Estimate, Prior, Result, load, solve
from torchgamp._utils.progress import PATIENT
from torchgamp._utils.reading import located
from torchgamp.cli import report
from torchgamp.cli.options import call, check_output
from torchgamp.cli.roles import Sources, choose, choose_measurements, in_rows

Layout = Literal["rows", "columns"]


def main(argv: list[str]) -> None:
    call(
        run,
        "solve",
        argv,
        real="x is real although y or A is complex",
        progress="show the bar at once",
    )


def run(
    file: str | None = None,
    *,
    matrix: str | None = None,
    measurements: str | None = None,
    truth: str | None = None,
    weights: str | None = None,
    prior: Prior | None = None,
    channel: Channel | None = None,
    out: str | None = None,
    plot: str | None = None,
    model: str | None = None,
    signals_in: Layout | None = None,
    algorithm: Literal["auto", "gamp", "vamp", "sbl", "amp"] = "auto",
    max_iter: int = 500,
    device: str = "cpu",
    real: bool = False,
    progress: bool = False,
) -> None:
    """Recover x from a matrix and its measurements.

    Args:
        file: a .npz, .mat, .pt or HDF5 file with several of the arrays.
        matrix: A, as a NAME in the file, a PATH, or PATH:NAME.
        measurements: y, one signal or a batch, in the same way.
        truth: the true x, to report the error.
        weights: the prior's weights.
        prior: such as BernoulliGauss, SpikeSlab or Alphabet.
        channel: such as AWGN, Outliers, Quantized, Logistic or Magnitude.
        out: a .npz file for x, x_var, support, the status and the parameters.
        plot: a picture of the estimate with its error bars.
        model: a trained network to apply instead; it brings its own A.
        signals_in: how a batch is stored, if it is square.
        algorithm: left at auto, it is chosen for each signal.
        max_iter: the limit for each algorithm.
        device: such as cpu or cuda.
    """
    inputs = [located(given)[0] for given in (file, matrix, measurements, truth, weights) if given]
    check_output(out, "--out", (".npz",), model, *inputs)
    check_output(plot, "--plot", (".png", ".pdf", ".svg"))
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise ValueError("--device asks for CUDA, which is not available; use --device cpu")
    if model is not None and (prior is not None or channel is not None):
        raise ValueError("--model has its own prior and channel; leave --prior and --channel out")
    sources, net = Sources(file), None if model is None else load(model).to(device)
    w, x = sources.one(weights, "--weights"), sources.one(truth, "--truth")
    taken = [values for values in (w, x) if values is not None]
    candidates = sources.candidates(measurements, "--measurements", taken)
    if net is not None and net.A is not None and matrix is None:
        A, matrix, m, n = None, model, net.A.m, net.A.n
        measurements = choose_measurements(candidates, m)
    else:
        matrices = sources.candidates(matrix, "--matrix", taken)
        name, measurements, transposed = choose(matrices, candidates)
        A = sources.without_column(matrices[name], candidates[measurements], matrix)
        A = (A.t() if transposed else A).to(device)
        matrix, (m, n) = name + ", transposed" * transposed, A.shape
    if candidates[measurements].shape == (m, m) and m > 1 and signals_in is None:
        raise ValueError(f"{measurements} is square; add --signals_in rows or --signals_in columns")
    y, columns = in_rows(candidates[measurements], m, "--measurements", signals_in == "columns")

    def per_entry(values: Tensor | None, option: str) -> Tensor | None:
        return None if values is None else in_rows(values, n, option, columns)[0].to(device)

    y, w, x = y.to(device), per_entry(w, "--weights"), per_entry(x, "--truth")
    if x is not None and x.shape[:-1] not in ((), y.shape[:-1]):
        raise ValueError(f"--truth holds {len(x)} signals, which is not as many as {measurements}")
    print(f"A: {matrix} ({m}×{n}), y: {measurements} ({y.numel() // m} signal(s))")
    params = None if w is None else {"weights": w}
    result: Result | Estimate
    if net is None:
        options = {"real": real, "max_iter": max_iter, "progress": progress or PATIENT}
        result = solve(y, A, prior, channel, algorithm=algorithm, params=params, **options)  # type: ignore[arg-type]
    else:
        with torch.no_grad():
            result = net.posterior(y, A, params)
    used = prior if net is None else net.prior
    report.summarise(result, x, y.ndim - 1 - (used is not None and used.joint))
    if out is not None:
        report.write(result, out)
    if plot is not None:
        report.draw(result, x, n, plot)
