import pytest
import torch

import torchgamp as tg
from tests.helpers import DATA, problem
from torchgamp import operators as ops

A = problem(m=12, n=16).A
NETS = {
    "learned": lambda: tg.Unrolled(
        tg.Learn(A.double()),
        tg.BernoulliGauss(
            tg.Learn(0.3), 0.0, tg.Learn(1.0, True), tg.Learn(torch.linspace(0, 1, 16))
        ),
        tg.AWGN(tg.Learn(1e-3)),
        3,
        damping=tg.Learn(0.9, True),
    ),
    "complex": lambda: tg.Unrolled(
        A * (1 + 2j), tg.BernoulliGauss(2.0, tg.Learn(1j), weights=torch.rand(16)), layers=3
    ),
    "pooled": lambda: tg.Unrolled(
        ops.subsampled_fourier((4, 4), 12, signs=True) @ ops.Wavelet((4, 4), "haar").H,
        tg.SpikeSlab(
            tg.GaussianMixture(
                2, tg.EM(0.5, tg.Groups(torch.arange(16) // 4)), [0.0, tg.Learn(0.1)]
            ),
            weights=tg.EM(pool=tg.Smooth(2.0)),
        ),
        tg.Outliers(rate=0.1),
        layers=3,
        algorithm="vamp",
        real=True,
    ),
    "quantized": lambda: tg.Unrolled(
        A.to_sparse(), tg.SpikeSlab(tg.NonNegative()), tg.Quantized([0.0])
    ),
    "masked": lambda: tg.Unrolled(
        ops.Mask(torch.rand(12) < 0.8) @ ops.DCT(12),
        tg.SpikeSlab(tg.Laplace(), weights=tg.EM(pool=tg.Shared()), tau_rule="truncate"),
    ),
    "encoder": lambda: tg.Unrolled(A, encoder=tg.PriorEncoder(A, 4), layers=2, variance="entry"),
}


@pytest.mark.parametrize("name", NETS)
def test_a_network_comes_back_whole(name, tmp_path):
    net, y = NETS[name](), (torch.rand(3, 12) < 0.5).float()
    with torch.no_grad():
        for parameter in net.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
    tg.save(net, tmp_path / "net.pt")
    loaded = tg.load(tmp_path / "net.pt")
    torch.testing.assert_close(loaded(y), net(y), rtol=0, atol=0)
    assert dict(loaded.named_parameters()).keys() == dict(net.named_parameters()).keys()


def test_format_1_still_opens():
    saved = torch.load(DATA / "format1_expected.pt")
    for name, x in saved["x"].items():
        torch.testing.assert_close(
            tg.load(DATA / f"format1_{name}.pt")(saved["y"]), x, rtol=1e-3, atol=1e-4
        )


def test_parts_of_ones_own_load_into_a_rebuilt_network(tmp_path):
    net, rebuilt = (tg.Unrolled(A, tg.Denoiser(torch.nn.Linear(16, 16))) for _ in range(2))
    tg.save(net, tmp_path / "net.pt")
    with pytest.raises(ValueError, match=r"Denoiser.*into=net"):
        tg.load(tmp_path / "net.pt")
    y = torch.randn(12)
    torch.testing.assert_close(tg.load(tmp_path / "net.pt", into=rebuilt)(y), net(y))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "truncated"),
        (lambda path: torch.save(torch.nn.Linear(2, 2), path), "not a file of plain tensors"),
        (lambda path: torch.save({"weight": torch.ones(2)}, path), "no torchgamp network"),
        (lambda path: torch.save(torch.load(path) | {"format": 2}, path), "upgrade torchgamp"),
        (lambda path: torch.save(torch.load(path) | {"state_dict": {}}, path), "damaged"),
        (lambda path: torch.save(torch.load(path) | {"spec": {"kind": "print"}}, path), "damaged"),
    ],
)
def test_a_bad_file_is_explained(spoil, message, tmp_path):
    tg.save(NETS["learned"](), tmp_path / "net.pt")
    spoil(tmp_path / "net.pt")
    with pytest.raises(ValueError, match=message):
        tg.load(tmp_path / "net.pt")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(_, path):
        path.write_text("half")
        raise OSError("disk full")

    (tmp_path / "net.pt").write_text("old")
    monkeypatch.setattr(torch, "save", fail)
    with pytest.raises(OSError, match="disk full"):
        tg.save(NETS["learned"](), tmp_path / "net.pt")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
