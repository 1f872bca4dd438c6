"""Measuring time, memory and the operator's share. Memory needs Linux."""

import ctypes
import re
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from torchgamp.operators import Dense, Operator

Call = Callable[[], Any]


def now() -> float:
    """The time at which all work that has been launched is done."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(call: Call) -> float:
    start = now()
    call()
    return now() - start


def median_seconds(calls: Mapping[str, Call], rounds: int = 5) -> dict[str, float]:
    """Time the calls in turns, so that a slow spell of the machine hits them all."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.15 * (len(calls) > 1))  # lets the last library's threads stop spinning
            first = seconds(call)
            times[name] += [seconds(call) for _ in range(min(20, int(0.2 / first)))] or [first]
    return {name: statistics.median(values) for name, values in times.items()}


def peak_megabytes(call: Call, device: str = "cpu") -> float:
    """How far the call raises the process's resident memory, or that allocated on a GPU."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return (torch.cuda.max_memory_allocated(device) - before) / 2**20

    def status(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    call()
    return (status("VmHWM") - before) / 1024


def operator_share(call: Call) -> float:
    """The share of the call's time that goes into products with A and its adjoint."""
    spent, depth = 0.0, 0

    def timed(method: Callable) -> Callable:
        def wrapper(self: Operator, x: torch.Tensor) -> torch.Tensor:
            nonlocal spent, depth
            depth, start = depth + 1, now()
            out = method(self, x)
            depth -= 1
            spent += (now() - start) * (depth == 0)
            return out

        return wrapper

    with ExitStack() as stack:
        for kind in (Operator, Dense):
            for name in ("matvec", "rmatvec"):
                stack.enter_context(mock.patch.object(kind, name, timed(getattr(kind, name))))
        shares = []
        for _ in range(3):
            spent = 0.0
            total = seconds(call)
            shares.append(spent / total)
    return statistics.median(shares)
