import math
import subprocess
import sys

import lightning.pytorch
import numpy as np
import pytest
import pytorch_lightning
import torch
from pytorch_lightning import Trainer

import torchgamp as tg
from tests.helpers import ROOT, problem
from torchgamp.cli import main
from torchgamp.training import SignalData, SyntheticData, UnrolledModule, evaluate

QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "accelerator": "cpu",
}


def structured(layers=5, **options):
    data = SyntheticData(40, 80, 0.25, "paper", batch_size=64, batches=20)
    prior = tg.BernoulliGauss(1.0, 0.0, tg.Learn(1.0, True), tg.Learn(torch.full((80,), 0.25)))
    return UnrolledModule(tg.Unrolled(data.A, prior, None, layers, "vamp"), **options), data


@pytest.mark.parametrize("options", [{}, {"loss": "all", "grow_every": 10}, {"loss": "split"}])
def test_training_learns_the_profile(options):
    module, data = structured(**options)
    before = evaluate(module.net, data.test_dataloader())
    trainer = Trainer(max_epochs=5, **QUIET)
    trainer.fit(module, data)
    after = evaluate(module.net, data.test_dataloader())
    assert after[-1] < before[-1] - 3
    assert trainer.callback_metrics["val_nmse_db"] == pytest.approx(after[-1].item(), abs=1)
    assert np.corrcoef(module.net.learned()["weights"], data.probabilities)[0, 1] > 0.9


@pytest.mark.parametrize("stop", [20, 27])
def test_resuming_continues_exactly_and_the_checkpoint_opens(stop, tmp_path):
    (whole, data), (first, same_data), (resumed, fresh_data) = (structured() for _ in range(3))
    Trainer(max_steps=50, **QUIET).fit(whole, data)
    trainer = Trainer(max_steps=stop, **QUIET)
    trainer.fit(first, same_data)
    trainer.save_checkpoint(tmp_path / "stop.ckpt")
    Trainer(max_steps=50, **QUIET).fit(resumed, fresh_data, ckpt_path=tmp_path / "stop.ckpt")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(tg.load(tmp_path / "stop.ckpt").state_dict(), first.net.state_dict())


def test_own_signals_as_a_tensor_a_dataset_or_a_file(tmp_path):
    x = problem(50, n=30).x
    np.savez(tmp_path / "own.npz", x=x, other=x.T)
    sources = x, torch.utils.data.TensorDataset(x, torch.arange(50)), f"{tmp_path / 'own.npz'}:x"
    batches = [next(iter(SignalData(source, m=20).train_dataloader())) for source in sources]
    torch.testing.assert_close(batches[1:], batches[:2])
    assert torch.cdist(batches[0]["x"], x[40:]).min() > 0.01
    with pytest.raises(ValueError, match="x 50×30, other 30×50"):
        SignalData(tmp_path / "own.npz", m=20)


def test_measurements_alone_train_with_the_splitting_loss_only():
    p = problem(200, 40, 80)
    data, net = (
        SignalData(measurements=p.y, A=p.A, batches=40),
        tg.Unrolled(p.A, tg.BernoulliGauss(tg.Learn(0.6))),
    )
    with pytest.raises(ValueError, match="loss='split'"):
        Trainer(max_steps=1, **QUIET).fit(UnrolledModule(net), data)
    Trainer(max_epochs=2, **QUIET).fit(UnrolledModule(net, "split"), data)
    assert net.learned()["tau"] < 0.3


def test_two_processes_see_different_data_and_end_equal(tmp_path):
    script = ROOT / "tests" / "ddp_run.py"
    subprocess.run([sys.executable, script, tmp_path], check=True, timeout=120, capture_output=True)
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    assert not torch.equal(first["y"], second["y"])
    torch.testing.assert_close(first["learned"], second["learned"], rtol=0, atol=0)
    assert first["learned"]["tau"] < 0.45


@pytest.mark.parametrize(
    "config",
    sorted(set(ROOT.glob("configs/*.yaml")) - set(ROOT.glob("configs/figure*"))),
    ids=lambda p: p.stem,
)
def test_each_config_trains_and_saves(config, tmp_path, capsys):
    options = [
        f"--trainer.default_root_dir={tmp_path}",
        "--trainer.max_steps=2",
        "--model.layers=2",
    ]
    images = "ImageData" in config.read_text()
    if images:
        np.save(tmp_path / "image.npy", np.random.default_rng(0).random((40, 40)).cumsum(0) / 20)
        options += [f"--data.{split}={tmp_path / 'image.npy'}" for split in ("images", "test")]
        options += ["--data.size=24", "--data.block=8", "--data.generated=1", "--data.batch_size=1"]
        options += ["--model.denoiser=pretrained"] * ("_2" in config.stem)
    assert main(["train", "--config", str(config), *options]) == 0
    assert "untrained" in capsys.readouterr().out
    (saved,) = tmp_path.rglob("net.pt")
    assert tg.load(saved).layers == 2
    picture = "examples" if images else "layers" if "mimo" in config.name else "weights"
    assert saved.with_name(f"{picture}.png").exists()


def test_patches_train_an_encoder(tmp_path):
    np.save(tmp_path / "image.npy", np.random.default_rng(0).random((40, 40)))
    options = [f"--data.{split}=[{tmp_path / 'image.npy'}]" for split in ("train", "test")]
    options += ["--model.encoder=8", "--model.layers=1", "--trainer.max_steps=2"]
    options += [f"--trainer.default_root_dir={tmp_path}"]
    assert main(["train", "--data=ImagePatches", *options]) == 0
    assert tg.load(next(tmp_path.rglob("net.pt"))).encoder.hidden == 8


def test_a_config_saved_on_windows_and_a_misspelt_one(tmp_path, capsys):
    text = "model:\n  noise_var: 1e-3\n  tau: {learn: 3e-1}\n"
    text += "data: SyntheticData\ntrainer:\n  max_steps: 1\n"
    config = tmp_path / "config.yaml"

    def train(text):
        config.write_text(text, encoding="utf-8-sig", newline="\r\n")
        return main(["train", "--config", str(config), f"--trainer.default_root_dir={tmp_path}"])

    assert train(text) == 0
    assert tg.load(next(tmp_path.rglob("net.pt"))).channel.var() == 1e-3
    for good, bad, named in (("noise_var", "nose_var", "nose_var"), ("3e-1", "3", "tau must be")):
        assert train(text.replace(good, bad)) == 1
        assert named in capsys.readouterr().err


def test_evaluate_takes_a_network_with_nothing_learned_and_checks_shapes():
    p = problem()
    net = tg.Unrolled(p.A, layers=4)
    assert evaluate(net, [(p.y, p.x)])[-1] == pytest.approx(
        tg.nmse_db(net(p.y), p.x, 2).item(), abs=1e-3
    )
    with pytest.raises(ValueError, match="x has shape"):
        evaluate(net, [(p.y, p.x[:, None])])


class Killed(Exception):
    pass


@pytest.mark.parametrize(
    "package", [pytorch_lightning, lightning.pytorch], ids=lambda p: p.__name__
)
@pytest.mark.parametrize("every", [None, 7, 20])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_run_killed_in_mid_epoch_resumes_from_lightnings_own_checkpoint(
    package, every, accumulate, tmp_path
):
    class Kill(package.Callback):
        def on_train_batch_start(self, trainer, *_):
            if (trainer.current_epoch, _[-1]) == (2, 9):
                raise Killed

    def fit(module, data, *callbacks, **options):
        saver = package.callbacks.ModelCheckpoint(tmp_path, every_n_train_steps=every)
        settings = QUIET | {
            "enable_checkpointing": bool(callbacks),
            "accumulate_grad_batches": accumulate,
        }
        trainer = package.Trainer(
            max_epochs=3, callbacks=[saver, *callbacks] if callbacks else [], **settings
        )
        trainer.fit(module, data, **options)

    (whole, data), killed, (resumed, fresh_data) = (structured(layers=2) for _ in range(3))
    fit(whole, data)
    with pytest.raises(Killed):
        fit(*killed, Kill())
    (saved,) = tmp_path.glob("*.ckpt")
    fit(resumed, fresh_data, ckpt_path=saved)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "package", [pytorch_lightning, lightning.pytorch], ids=lambda p: p.__name__
)
def test_predict_and_test_take_our_batches(package):
    module, data = structured()
    trainer = package.Trainer(**QUIET)
    first = next(iter(data.test_dataloader()))
    for predictions in (
        trainer.predict(module, data),
        trainer.predict(module, data.test_dataloader()),
    ):
        torch.testing.assert_close(predictions[0], module.net(first["y"]))
    assert trainer.test(module, data, verbose=False)[0]["test_nmse_db"] < -3


def test_a_nan_in_the_signals_is_blamed_on_them():
    x = problem(50, n=30).x
    x[3, 4] = math.nan
    with pytest.raises(ValueError, match=r"signals has 1 NaN.*\(3, 4\)"):
        SignalData(x, m=20)
    with pytest.raises(ValueError, match="signals has"):
        list(SignalData(torch.utils.data.TensorDataset(x), m=20).train_dataloader())
