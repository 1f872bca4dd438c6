import functools

import imageio.v3 as iio
import numpy as np
import pytest
import scipy.fft
import scipy.interpolate
import torch
from tqdm import tqdm

import torchgamp as tg
from torchgamp.cli import main

RNG = np.random.default_rng(0)
SHAPE = (61, 84)
RADIUS = np.hypot(*np.indices(SHAPE)) + 2
IMAGE = scipy.fft.idctn(RNG.normal(size=SHAPE) * RADIUS**-1.8)
IMAGE = (IMAGE - IMAGE.min()) / np.ptp(IMAGE)
MASKS = {
    "random": RNG.random(SHAPE) < 0.25,
    "lines": np.broadcast_to(np.arange(61)[:, None] % 4 == 0, SHAPE),
    "hole": np.abs(np.indices(SHAPE) - 30).max(0) > 7,
}


def error(image):
    return np.sqrt(np.mean((np.asarray(image) - IMAGE) ** 2))


@pytest.mark.parametrize("name", MASKS)
def test_it_rivals_linear_interpolation_and_knows_its_error(name):
    mask = MASKS[name]
    result = tg.inpaint(np.where(mask, IMAGE, np.nan), mask, uncertainty=True)
    linear = scipy.interpolate.griddata(np.nonzero(mask), IMAGE[mask], tuple(np.indices(SHAPE)))
    assert error(result.image) < 1.05 * error(np.where(np.isnan(linear), result.image, linear))
    assert np.array_equal(result.image.numpy()[mask], IMAGE[mask])
    assert 0.5 < result.deviation.square().mean().sqrt() / error(result.image) < 2
    assert (result.deviation.numpy()[mask] == 0).all()


def test_scale_offset_and_colour_carry_through():
    mask = MASKS["random"]
    grey = tg.inpaint(IMAGE, mask).image
    colour = tg.inpaint(np.stack([1e-9 * IMAGE, 1e-9 * (5 - IMAGE), 0 * IMAGE], -1), mask).image
    torch.testing.assert_close(
        colour * 1e9, torch.stack([grey, 5 - grey, 0 * grey], -1), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (3, 2), (9, 10)])
def test_tiny_constant_images(shape):
    mask = np.arange(np.prod(shape)).reshape(shape) % 3 == 0
    assert (tg.inpaint(7.0 * mask, mask).image == 7).all()


@pytest.mark.parametrize(
    ("suffix", "dtype", "channels"),
    [
        (".png", np.uint8, ()),
        (".png", np.uint16, ()),
        (".png", np.uint8, (3,)),
        (".tif", np.uint16, (3,)),
        (".npy", float, ()),
    ],
)
def test_the_command_keeps_type_and_scale(suffix, dtype, channels, tmp_path):
    scale = np.iinfo(dtype).max if dtype is not float else 1e4
    image = (np.multiply.outer(IMAGE * MASKS["random"], np.ones(channels)) * scale).astype(dtype)
    write, read = (np.save, np.load) if suffix == ".npy" else (iio.imwrite, iio.imread)
    source, mask, out, spread = (
        str(tmp_path / n) for n in ("in" + suffix, "mask.png", "out" + suffix, "sd.npy")
    )
    write(source, image)
    iio.imwrite(mask, np.dstack([MASKS["random"]] * 3 + [np.ones(SHAPE)]).astype(np.uint8) * 255)
    assert main(["inpaint", source, "--mask", mask, "--out", out, "--uncertainty", spread]) == 0
    restored = read(out)
    assert (restored.dtype, restored.shape) == (dtype, np.load(spread).shape)
    assert error(np.atleast_3d(restored)[..., 0] / scale) < 1.05 * error(
        tg.inpaint(IMAGE, MASKS["random"]).image
    )


def test_bad_masks_and_pixels_are_named():
    for image, mask, message in [
        (IMAGE, MASKS["random"].T, "mask has shape"),
        (IMAGE, np.zeros(SHAPE), "zero everywhere"),
        (IMAGE * np.nan, MASKS["random"], "at the measured pixels"),
    ]:
        with pytest.raises(ValueError, match=message):
            tg.inpaint(image, mask)


@pytest.mark.parametrize("name", ["random", "hole"])
@pytest.mark.parametrize(("delay", "shown"), [(1e-9, True), (60.0, False)])
def test_only_a_long_command_shows_progress(name, delay, shown, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("torchgamp.cli.inpaint.PATIENT", delay)
    image, mask, out = (str(tmp_path / f"{n}.npy") for n in ("image", "mask", "out"))
    np.save(image, IMAGE)
    np.save(mask, MASKS[name])
    monkeypatch.setattr("tqdm.auto.tqdm", functools.partial(tqdm, mininterval=0))
    assert main(["inpaint", image, "--mask", mask, "--out", out]) == 0
    assert ("iterations" in capsys.readouterr().err) == shown
