"""Importing deepinv where torchvision is missing."""

import importlib
import importlib.util
import sys
from types import ModuleType
from unittest.mock import MagicMock

_TORCHVISION = (
    "",
    ".datasets",
    ".datasets.folder",
    ".datasets.utils",
    ".transforms",
    ".transforms.functional",
    ".utils",
)


def import_deepinv() -> ModuleType:
    """deepinv imports torchvision, whose PyPI build rejects a CPU-only torch. Physics and
    optimisers never call it, so a stand-in serves during the import."""
    if importlib.util.find_spec("torchvision") is not None:
        return importlib.import_module("deepinv")
    spec = importlib.util.find_spec("deepinv")
    stand_ins = {f"torchvision{name}": MagicMock(__spec__=spec) for name in _TORCHVISION}
    sys.modules.update(stand_ins)
    try:
        return importlib.import_module("deepinv")
    finally:
        for name in stand_ins:
            del sys.modules[name]
