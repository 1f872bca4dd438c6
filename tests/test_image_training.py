"""Training the denoiser and a matrix on pictures."""

import numpy as np
import pytest
import pywt.data
import torch
from PIL import Image

import torchgamp as tg
from tests.helpers import picture
from torchgamp import operators as ops
from torchgamp.cli import main
from torchgamp.training import ImageData
from torchgamp.training.denoising import calibration
from torchgamp.training.muon import Muon

PRIOR = tg.Denoiser.pretrained()


def test_a_folder_trains_a_matrix_that_loads_alone(tmp_path, capsys):
    (folder := tmp_path / "my pictures" / "inner").mkdir(parents=True)
    (folder / "notes.txt").write_text("no picture")
    for seed in range(3):
        pixels = (255 * picture(seed).clamp(0, 1)).byte().numpy()
        Image.fromarray(pixels).convert("RGB").save(folder / f"{seed}.PNG")
    options = {"images": folder.parent, "size": 24, "block": 8, "batch_size": 2}
    arguments = [f"--data.{name}={value}" for name, value in options.items()]
    arguments += ["--model.learn_matrix=true", "--model.layers=2"]
    arguments += ["--model.network_lr=1e-9", "--model.matrix_lr=2e-3"]
    arguments += ["--trainer.max_steps=3", f"--trainer.default_root_dir={tmp_path}"]
    assert main(["train", "--data=ImageData", *arguments]) == 0
    (saved,) = tmp_path.rglob("net.pt")
    net, start = (
        tg.load(saved),
        ImageData(**options | {"images": str(folder), "matrix": "principal"}).A,
    )
    assert 1e-3 < (net.A.each.matrix() - start.each.matrix()).abs().max() < 0.02
    torch.testing.assert_close(net.prior.state_dict(), PRIOR.state_dict())
    A = ops.Blocks(net.A.each.matrix().detach(), (66, 66))
    assert tg.nmse_db(net(A(picture()), A), picture(), 2) < -10


def test_principal_mixtures_beat_both_a_random_matrix_and_the_components_themselves(tmp_path):
    whole = pywt.data.camera()[::2, ::2]
    Image.fromarray(whole).save(name := str(tmp_path / "camera.png"))
    mixtures = ImageData(name, name, matrix="principal", block=11).A.each.matrix()
    torch.testing.assert_close(mixtures @ mixtures.T, torch.eye(30))
    patches = torch.tensor(whole / 255).float().unfold(0, 11, 2).unfold(1, 11, 2).reshape(-1, 121)
    components = torch.linalg.svd(patches, full_matrices=False).Vh[:30]
    x, errors = torch.stack([picture(seed) for seed in range(4)]), []
    for matrix in (mixtures, components, torch.randn(30, 121)):
        A = ops.Blocks(matrix, (66, 66))
        errors.append(tg.nmse_db(tg.solve(A(x), A, PRIOR).x, x, 2).mean())
    assert errors[0] < min(errors[1:]) - 0.2


def test_pictures_that_cannot_train_are_named(tmp_path):
    with pytest.raises(ValueError, match="holds no pictures"):
        ImageData(str(tmp_path))
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", np.ones((30, 30)))
    with pytest.raises(ValueError, match=r"b\.npy.*66 pixels"):
        ImageData(str(tmp_path))


def test_calibration_is_least_at_the_mean_error():
    errors, levels = torch.randn(10**5).square() * 0.3, torch.linspace(0.1, 0.6, 51)
    best = levels[torch.stack([calibration(errors, level) for level in levels]).argmin()]
    assert best == pytest.approx(0.3, abs=0.011)


@pytest.mark.parametrize("shape", [(6, 4, 3, 3), (40, 5), (7,)])
def test_muon_steps_along_the_singular_vectors(shape):
    value = torch.nn.Parameter(torch.zeros(shape))
    value.grad = torch.randn(shape)
    Muon([{"params": [value], "lr": 1.0}]).step()
    rows = shape[0] if len(shape) > 1 else 1
    U, _, V = torch.linalg.svd(value.grad.view(rows, -1), full_matrices=False)
    along = U.T @ -value.detach().view(rows, -1) @ V.T
    torch.testing.assert_close(along, torch.eye(len(along)), atol=0.35, rtol=0)
    torch.testing.assert_close(along, along.diag().diag(), atol=1e-4, rtol=0)
