"""Started by test_training.py: trains on two processes, and records what each saw."""

import sys

import torch
from pytorch_lightning import Callback, Trainer

import torchgamp as tg
from torchgamp.training import SyntheticData, UnrolledModule


class Record(Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        record = {"y": batch["y"], "learned": module.net.learned()}
        torch.save(record, f"{sys.argv[1]}/rank{trainer.global_rank}.pt")


if __name__ == "__main__":
    data = SyntheticData(20, 40, batch_size=16, batches=5)
    prior = tg.BernoulliGauss(tg.Learn(0.5), var=tg.Learn(1.0, per_layer=True))
    module = UnrolledModule(tg.Unrolled(data.A, prior, layers=3, algorithm="vamp"), grow_every=2)
    options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "max_epochs": 2}
    Trainer(default_root_dir=sys.argv[1], callbacks=[Record()], **options).fit(module, data)
