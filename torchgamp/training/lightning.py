"""Base classes that the `Trainer` of either of Lightning's two packages accepts.

`lightning` and `pytorch_lightning` are copies of one library. Each checks for its own classes,
and takes a hook to be overridden unless it is its own copy's.
"""

import importlib.util
import inspect
from typing import TYPE_CHECKING, Any

import pytorch_lightning


class _Hook:
    """A method of whichever package the attached `Trainer` comes from."""

    def __init__(self, usual: Any, other: Any) -> None:
        self.usual, self.other = usual, other

    def __get__(self, module: Any, kind: type) -> Any:
        attached = {} if module is None else vars(module)
        trainer = attached.get("_trainer") or attached.get("trainer")
        is_usual = trainer is None or isinstance(trainer, pytorch_lightning.Trainer)
        return (self.usual if is_usual else self.other).__get__(module, kind)


def _of_both(name: str) -> type:
    usual, other = (
        getattr(importlib.import_module(p), name) for p in ("pytorch_lightning", "lightning")
    )
    hooks = {
        key: _Hook(method, getattr(other, key))
        for key, method in inspect.getmembers(usual, inspect.isfunction)
        if not key.startswith("_") and getattr(other, key, method) is not method
    }
    return type(name, (usual, other), hooks | {"__module__": __name__})


if TYPE_CHECKING or importlib.util.find_spec("lightning") is None:
    from pytorch_lightning import LightningDataModule, LightningModule
else:
    LightningModule, LightningDataModule = map(_of_both, ("LightningModule", "LightningDataModule"))

__all__ = ["LightningDataModule", "LightningModule"]
