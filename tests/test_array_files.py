"""`torchgamp solve` on arrays as people save them."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import torch

from tests.test_cli import A, X, Y, save_mat_v73
from torchgamp._utils.reading import read_arrays
from torchgamp.cli import main

TABLE = np.array([[1.5, -0.25, 3e-5], [0.0, 2.125, -7.0]])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def solved(*arguments):
    assert main(["solve", *arguments, "--out=out.npz"]) == 0
    return np.load("out.npz")["x"]


def refused(capsys, *arguments):
    assert main(["solve", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


def save_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["run/values"], file["run/count"], file["title"] = values, 3, "text"


def save_in_a_cell(path, values):
    scipy.io.savemat(path, {"c": np.array(["text", values], dtype=object)})


WRITERS = {
    "a.npy": np.save,
    "a.h5": save_hdf5,
    "a.h5:/run/values": save_hdf5,
    "a.mat": save_in_a_cell,
    "a.mat:c{2}": save_in_a_cell,
    "a.mtx": lambda path, values: scipy.io.mmwrite(path, scipy.sparse.coo_array(values)),
    "a.npz": lambda path, values: scipy.sparse.save_npz(path, scipy.sparse.csr_array(values)),
    "a.pt": lambda path, values: torch.save(torch.tensor(values).to_sparse(), path),
    "a.txt": np.savetxt,
    "a.csv": lambda path, values: pd.DataFrame(values).to_csv(path),
}


@pytest.mark.parametrize("source", WRITERS)
def test_each_array_may_have_its_own_file(source, capsys):
    arrays = {"matrix": A, "measurements": Y[:1].T, "truth": X[:1].T, "weights": np.ones((200, 1))}
    for name, values in arrays.items():
        WRITERS[source](name + source.partition(":")[0], values * 1.0)
    found = solved(*[f"--{name}={name}{source}" for name in arrays])
    np.testing.assert_allclose(found, X[0], atol=1e-5)
    assert float(capsys.readouterr().out.split("actual NMSE")[1].split()[0]) < -100


def test_a_file_and_a_named_column_may_be_mixed():
    np.savez("a.npz", phi=A, other=np.ones(7))
    pd.DataFrame({"time": range(100), "y (µV)": Y[0]}).to_csv("y.csv", index=False)
    np.testing.assert_allclose(solved("a.npz", "--measurements=y.csv:y (µV)"), X[0], atol=1e-5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "1.5,-0.25,3e-5\n0,2.125,-7",
        "a,b,c\r\n1.5,-0.25,3e-5\r\n,,\r\n0,2.125,-7\r\n\r\n",
        "1.5, -0.25, 3e-5,\n0, 2.125, -7,\n",
        "sep=;\nMy run, again\n\nµ;b;c\n1,5;-0,25;3E-05\n0;2,125;-7\n;;\n",
        "a b\tc\td\n1.5\t−0.25\t3e-5\n0\t2.125\t-7\n",
        "# made by hand\n  1.5  -0.25   3e-5 \n\n    0   2.125 -7\n",
        "1,5 -0,25 3e-5\n0 2,125 -7,0\n",
        '"","V1","V2","V3"\n"1",1.5,-0.25,3e-05\n"2",0,2.125,-7\n',
        '"1,5","-0,25","3e-5"\n"0","2,125","-7"\n',
        "0,1,2\n1.5,-0.25,3e-5\n0,2.125,-7\n",
        "first,1.5,-0.25,3e-5\nsecond,0,2.125,-7\n",
    ],
)
def test_delimited_text(text, encoding, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    np.testing.assert_array_equal(read_arrays("a.csv")["array"], TABLE)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("y\n1,5\n-0,05\n2\n", [[1.5], [-0.05], [2]]),
        ("a,b\n1,5\n2,3\n", [[1, 5], [2, 3]]),
        ("1+2i,3\n-1.5 - 2i,0\n", [[1 + 2j, 3], [-1.5 - 2j, 0]]),
        (" (1+2j)  (3+0j)\n", [[1 + 2j, 3]]),
        ("1.5D+01|2\n3|4d-1\n", [[15, 2], [3, 0.4]]),
        ('"a" "b"\n"1" 0.5 2\n"2" 7 8\n', [[0.5, 2], [7, 8]]),
        (" 0\n0 0.5\n1 7\n", [[0.5], [7]]),
        ("id,0,1\n0,0.5,2\n1,7,8.5\n", [[0.5, 2], [7, 8.5]]),
        (",Unnamed: 0,a\n0,0,0.5\n1,1,7\n", [[0.5], [7]]),
        (",400,402\n0,0.5,2\n1,7,8\n", [[0.5, 2], [7, 8]]),
        ("0,1\n0.5,2\n7,8.5\n", [[0.5, 2], [7, 8.5]]),
    ],
)
def test_single_columns_and_complex_numbers(text, values, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    np.testing.assert_array_equal(read_arrays("a.csv")["array"], values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5,2\n3.5,\n", "line 2 lacks"),
        ("1.5,2,3\n4,5\n", "line 2 lacks"),
        ("1.5,2.O\n3,4\n", "line 1 has '2.O'"),
        ("1,5\n2,3\n", "decimal comma"),
        ("1,500\t2\n3\t4,250\n", "decimals or thousands"),
        ("a;-875\nb;-2.172\n", "decimals or thousands"),
        ("0,0.5\n1,2.5\n2,7.5\n3,1.5\n", "counts the rows"),
        ("12.6%,2.5\n3%,4.5\n", "line 1 has '12.6%'"),
        ("1.5,(2.25)\n3.5,4\n", "line 1 has"),
        ("a,b\n#DIV/0!,2.5\n3.5,4\n", "line 2 has '#DIV/0!'"),
        ("y\nNA\n3.5\n", "line 2 has 'NA'"),
        ("\n\n", "empty"),
    ],
)
def test_doubtful_text_is_refused_with_its_cause(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_arrays("a.csv")


def test_a_table_with_y_does_not_explain_y_by_itself():
    names = ",".join([*(f"g{j}" for j in range(A.shape[1])), "y"])
    np.savetxt("a.csv", np.c_[A, Y[0]], delimiter=",", header=names, comments="")
    np.testing.assert_allclose(solved("a.csv"), X[0], atol=1e-5)
    np.testing.assert_allclose(solved("--matrix=a.csv", "--measurements=a.csv:y"), X[0], atol=1e-5)


def test_packed_values_are_unpacked():
    with h5py.File("a.h5", "w") as file:
        file["y"] = np.int16([1, 2])
        file["y"].attrs.update(scale_factor=0.5, add_offset=10.0)
    np.testing.assert_array_equal(read_arrays("a.h5")["y"], [10.5, 11])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--prior BernoulliGauss --prior.tau -1", "tau must"),
        ("--channel Quantized", "thresholds"),
        ("--prior Laplace", "--prior cannot be Laplace"),
    ],
)
def test_a_wrong_part_gets_a_short_message(options, message, capsys):
    np.savez("a.npz", A=A, y=Y[0])
    printed = refused(capsys, "a.npz", *options.split())
    assert message in printed
    assert len(printed) < 250


def test_a_complex_sparse_matrix_in_version_7_3(tmp_path):
    matrix = scipy.sparse.csc_array(A * (1 + 2j))
    save_mat_v73(tmp_path / "a.mat", {})
    with h5py.File("a.mat", "a") as file:
        pairs = [("real", "f8"), ("imag", "f8")]
        file["A/data"], file["y"] = matrix.data.view(pairs), (matrix @ X[0]).view(pairs)[None]
        file["A/ir"], file["A/jc"] = matrix.indices.astype("u8"), matrix.indptr.astype("u8")
        file["A"].attrs["MATLAB_sparse"] = np.uint64(100)
        for name in "Ay":
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    np.testing.assert_allclose(solved("a.mat"), X[0], atol=1e-5)


def test_sparse_variables_stay_sparse():
    huge = scipy.sparse.coo_array(([1.0], ([5], [7])), (10**6, 10**6))
    scipy.io.savemat("a.mat", {"phi": A, "b": Y[0], "graph": huge})
    assert read_arrays("a.mat")["graph"].is_sparse
    np.testing.assert_allclose(solved("a.mat"), X[0], atol=1e-5)


def test_a_transposed_matrix_never_takes_x_for_y(capsys):
    np.savez("named.npz", A=A.T, y=Y[0], x=X[0])
    np.testing.assert_allclose(solved("named.npz"), X[0], atol=1e-5)
    assert "transposed" in capsys.readouterr().out
    np.savez("wide.npz", phi=A, t=Y[0], w=X[0])
    np.testing.assert_allclose(solved("wide.npz"), X[0], atol=1e-5)
    np.savez("tall.npz", phi=A.T, t=Y[0], w=X[0])
    assert "transposed" in refused(capsys, "tall.npz")
    np.testing.assert_allclose(solved("tall.npz", "--measurements=t"), X[0], atol=1e-5)


def test_a_prior_and_a_channel_can_be_chosen(tmp_path):
    y = abs(X[0]) @ A.T + 30 * (np.arange(100) % 25 == 0)
    np.savez("a.npz", A=A, y=y, x=abs(X[0]))
    parts = "--prior SpikeSlab --prior.slab NonNegative --channel Outliers --channel.rate 0.04"
    found = solved("a.npz", *parts.split(), "--truth=x", "--plot=x.png")
    np.testing.assert_allclose(found, abs(X[0]), atol=1e-4)
    assert np.load("out.npz")["outlier_rate"] == 0.04
    assert (tmp_path / "x.png").read_bytes().startswith(b"\x89PNG")


def test_vectors_may_share_a_support(capsys):
    x = np.outer([1, -2, 3j], X[0])
    np.savez("a.npz", A=A, y=x @ A.T, x=x)
    parts = "--prior BernoulliGauss --prior.support Joint --truth x --plot x.svg"
    np.testing.assert_allclose(solved("a.npz", *parts.split()), x, atol=1e-4)
    assert "tau" in capsys.readouterr().out


def test_missing_and_overwritten_inputs_are_named(capsys):
    np.savez("A.npz", A=A)
    np.save("y.npy", Y[0])
    assert "--measurements is needed" in refused(capsys, "--matrix=A.npz")
    assert "b.csv does not exist" in refused(capsys, "--matrix=A.npz", "--measurements=b.csv")
    both = "--matrix=A.npz:A", "--measurements=y.npy"
    assert "would overwrite" in refused(capsys, *both, "--out=A.npz")
