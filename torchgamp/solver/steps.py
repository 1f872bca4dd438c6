"""Taking iterations: one call at a time, or on a GPU by replaying a recorded one."""

import functools
import threading
from collections.abc import Callable

import torch
from torch import Tensor

from torchgamp._utils.tensors import leaves, map_tensors
from torchgamp.layers import Layer, Problem, State

Step = Callable[[State, Problem], State]

LAUNCH_BOUND = 2**20  # entries of x, up to which a GPU mostly waits for Python to launch kernels


class Steps:
    """`state` and `previous` hold only until the next `advance`."""

    resizable = True  # finished signals may leave the batch

    def __init__(self, step: Step, state: State, problem: Problem) -> None:
        self.step, self.state, self.problem, self.previous = step, state, problem, state

    def advance(self) -> None:
        self.previous = self.state
        self.state = self.step(self.state, self.problem)

    def lasting_state(self) -> State:
        return self.state


class ReplayedSteps(Steps):
    """One iteration as a CUDA graph that overwrites its own input. It lasts for one run.

    The step must have run once, so that libraries have made their plans.
    """

    resizable = False

    def __init__(self, step: Step, state: State, problem: Problem) -> None:
        super().__init__(step, own := _copy(state), problem)
        self.previous = previous = _copy(state._replace(memory=None))

        def in_place() -> None:
            _overwrite(leaves((previous, own)), leaves((own[:6], step(own, problem))))

        self.replay = recorded(in_place, own.x.device)

    def advance(self) -> None:
        self.replay()

    def lasting_state(self) -> State:
        return _copy(self.state)


def can_replay(layer: Layer, state: State, problem: Problem) -> bool:
    """Whether a recording pays, and is safe: a user's code may read values, or keep a state."""
    if not (state.x.is_cuda and state.x.numel() <= LAUNCH_BOUND and torch.cuda.is_initialized()):
        return False
    parts = [*layer.modules(), *problem.operator.modules()]
    return (
        layer.is_recordable(problem)
        and all(type(part).__module__.startswith("torchgamp.") for part in parts)
        and not any(getattr(part, "calls_user_code", False) for part in parts)
        and not any(part._forward_hooks or part._forward_pre_hooks for part in parts)
        and all(buffer.is_cuda for buffer in problem.operator.buffers())
        and threading.current_thread() is threading.main_thread()  # recordings must not overlap
    )


def recorded(work: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """What launches the kernels of `work` at once. `torch.cuda.graph` would empty the caches."""
    graph, (stream, latest) = torch.cuda.CUDAGraph(), _recording_place(device)
    with torch.cuda.device(device), torch.cuda.stream(stream):
        with torch.inference_mode(False):  # it makes tensors that a user's later graph will write
            graph.capture_begin(latest[0].pool() if latest else None, "thread_local")
        try:
            work()
        finally:
            graph.capture_end()
    latest[:] = [graph]
    return graph.replay


@functools.cache
def _recording_place(device: torch.device) -> tuple[torch.cuda.Stream, list[torch.cuda.CUDAGraph]]:
    """A stream, and a list for the latest graph, whose memory the next one takes over."""
    stream = torch.cuda.Stream(device)
    with torch.cuda.device(device), torch.cuda.stream(stream):
        torch.cuda.current_blas_handle()  # whose workspace must outlive every graph
    return stream, []


def _copy(state: State) -> State:
    copy = map_tensors(lambda t: torch.empty(t.shape, dtype=t.dtype, device=t.device), state)
    torch._foreach_copy_(leaves(copy), leaves(state))
    return copy


def _overwrite(targets: list[Tensor], values: list[Tensor]) -> None:
    """A value may be another target, which must be read before it is written."""
    pairs = [(t, v) for t, v in zip(targets, values, strict=True) if t is not v]
    written = {target.untyped_storage().data_ptr() for target, _ in pairs}
    safe = [v.clone() if v.untyped_storage().data_ptr() in written else v for _, v in pairs]
    torch._foreach_copy_([target for target, _ in pairs], safe)
