import os
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

import torchgamp as tg
from tests.helpers import problem
from torchgamp.cli import main

A = problem().A.sign().numpy().astype(np.int16)
X = problem(3).x.double().numpy()
Y = X @ A.T


def save_mat_v73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=np.atleast_2d(array).T).attrs["MATLAB_class"] = (
                np.bytes_("double")
            )
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


WRITERS = {
    "a.npz": lambda path, arrays: np.savez(path, **arrays, notes=np.array([{}])),
    "a.pt": lambda path, arrays: torch.save({k: torch.tensor(v) for k, v in arrays.items()}, path),
    "v5.mat": lambda path, arrays: scipy.io.savemat(
        path, arrays | {"phi": scipy.sparse.csc_array(arrays["phi"] * 1.0), "title": "text"}
    ),
    "v73.mat": save_mat_v73,
}
LAYOUTS = {
    "vector": lambda a: a[0],
    "column": lambda a: a[:1].T,
    "rows": lambda a: a,
    "columns": lambda a: a.T,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", WRITERS)
def test_solve_reads_real_files(name, layout, tmp_path, capsys):
    stored = LAYOUTS[layout]
    WRITERS[name](tmp_path / name, {"phi": A, "t": stored(Y), "w": stored(X), "p": np.ones(200)})
    names = ["--matrix=phi", "--measurements=t", "--truth=w", "--weights=p"]
    assert main(["solve", str(tmp_path / name), *names, f"--out={tmp_path / 'out.npz'}"]) == 0
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npz")["x"], X if layout.endswith("s") else X[0], atol=1e-5
    )
    printed = capsys.readouterr().out
    assert all(
        word in printed
        for word in ("converged", "iterations", "tau", "expected NMSE", "actual NMSE")
    )


def test_solve_finds_the_only_pair_and_a_real_x(tmp_path):
    F = np.fft.fft(np.eye(200)) * (np.random.default_rng(0).random((200, 1)) < 0.3)
    np.savez(tmp_path / "a.npz", F=F, b=F @ X[0], n=200)
    assert main(["solve", str(tmp_path / "a.npz"), "--real", f"--out={tmp_path / 'out.npz'}"]) == 0
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["x"], X[0], atol=1e-5)


def test_solve_applies_a_model(tmp_path):
    net = tg.Unrolled(A, tg.BernoulliGauss(tg.Learn(0.1)), layers=4)
    tg.save(net, tmp_path / "net.pt")
    np.savez(tmp_path / "a.npz", b=Y.T, x=X)
    assert (
        main(
            [
                "solve",
                str(tmp_path / "a.npz"),
                f"--model={tmp_path / 'net.pt'}",
                f"--out={tmp_path / 'o.npz'}",
            ]
        )
        == 0
    )
    np.testing.assert_allclose(np.load(tmp_path / "o.npz")["x"], net(Y).detach())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.npz", "phi 100×200, t 100, u 100"),
        ("a.npz --matrix psi", "'psi' is not in the file"),
        ("a.npz --matrix phi --measurements nan", "NaN"),
        ("a.npz --matrix phi --measurements square", "--signals_in"),
        ("a.npz --matrix phi --measurements t --truth u", "--truth has shape"),
        ("a.npz --out a.npz", "would overwrite"),
        ("a.npz --algorithm omp", "algorithm"),
        ("missing.mat", "does not exist"),
        ("broken.mat", "cannot be read as a .mat file"),
        ("module.pt", "plain arrays"),
        ("a.xyz", "must end in"),
    ],
)
def test_failures_are_one_line_and_harm_no_file(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("a.npz", phi=A, t=Y[0], u=Y[1], nan=Y[0] * np.nan, square=np.eye(100))
    torch.save(torch.nn.Linear(1, 1), "module.pt")
    for name in ("broken.mat", "out.npz"):
        (tmp_path / name).write_text("old")
    assert main(["solve", "--out=out.npz", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert (tmp_path / "out.npz").read_text() == "old"


def test_the_demo_shows_that_weights_decide(tmp_path, capsys):
    assert main(["demo", f"--out={tmp_path / 'demo.png'}"]) == 0
    without, with_weights = (
        float(line.split("NMSE")[1].split()[0])
        for line in capsys.readouterr().out.splitlines()[1:3]
    )
    assert with_weights < -60 < -15 < without
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_importing_and_help_stay_light():
    code = (
        "import sys, contextlib, torchgamp.cli\n"
        "with contextlib.suppress(SystemExit): torchgamp.cli.main(['--help'])\n"
        "print({'pytorch_lightning', 'matplotlib', 'scipy', 'torch._dynamo'} & set(sys.modules))"
    )
    printed = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert "phase-transition" in printed
    assert printed.endswith("set()\n")


@pytest.mark.parametrize(
    "arguments",
    [
        "phase-transition --grid.rho_step 1e-9",
        "phase-transition --grid.trials 1000000000",
        "phase-transition --grid.n 1000000000",
        "train --data SyntheticData --model.layers 1000000000",
        "train --data SyntheticData --data.n 1000000000",
        "train --data SymbolData --data.batch_size 1000000000",
    ],
)
def test_absurd_sizes_are_refused_with_the_limit(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 1
    assert "the limit is" in capsys.readouterr().err


def test_a_saved_network_is_no_checkpoint(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tg.save(tg.Unrolled(A), "net.pt")
    command = "train --data SyntheticData --model.tau.learn 0.2 --ckpt_path net.pt"
    assert main(command.split()) == 1
    assert "give a .ckpt file" in capsys.readouterr().err


def test_ctrl_c_ends_a_command_in_one_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("torchgamp.cli.demo.solve", lambda *_: signal.raise_signal(signal.SIGINT))
    assert main(["demo", f"--out={tmp_path / 'demo.png'}"]) == 130
    assert capsys.readouterr().err == "torchgamp: interrupted\n"


def test_output_that_has_no_greek_letters(tmp_path):
    code = (
        "import contextlib; from torchgamp.cli import main\n"
        "with contextlib.suppress(SystemExit): main(['phase-transition', '--help'])\n"
        "exit(main('phase-transition --grid.n 40 --grid.deltas [0.5] --solvers [amp]'.split()))"
    )
    windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=windows, check=True)
    assert (tmp_path / "runs" / "phase_transition.png").exists()
