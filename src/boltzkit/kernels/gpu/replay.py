"""Steps that are recorded once as a CUDA graph, and from then on cost one launch."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import final

import torch
from torch import Tensor

# Recording costs a few steps, so it waits until a step has come again.
_PLAIN_CALLS = 2


class _Step(threading.local):
    """What holds inside a step that may be recorded."""

    generator: torch.Generator | None = None
    is_whole = False

    def __init__(self) -> None:
        self.streams: dict[torch.device, torch.cuda.Stream] = {}


step = _Step()


def has_gaps(data: Tensor) -> bool:
    """Asking a device makes the host wait, so a step on data known to be whole does not ask."""
    return not step.is_whole and bool(data.sum().isnan())


@contextlib.contextmanager
def recordable(device: torch.device) -> Iterator[None]:
    """CUDA's default stream cannot be recorded, so the block runs on another, in order with it."""
    if device.type != "cuda" or torch.cuda.current_stream(device) == step.streams.get(device):
        yield
        return
    if device not in step.streams:
        step.streams[device] = torch.cuda.Stream(device)
    own, outer = step.streams[device], torch.cuda.current_stream(device)
    own.wait_stream(outer)
    try:
        with torch.cuda.device(device), torch.cuda.stream(own):
            yield
    finally:
        outer.wait_stream(own)


def waits_in(work: Callable[[], object]) -> list[str]:
    """Do `work`, and list the places where it made the host wait for a CUDA device."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        before = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return [f"{w.filename}:{w.lineno}" for w in caught if "called a sync" in str(w.message)]


def can_record(device: torch.device) -> bool:
    return device.type == "cuda"


def record(work: Callable[[], object]) -> Callable[[], None]:
    """A call that does `work` again. It is not done now."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        work()
    finally:
        graph.capture_end()
    return graph.replay


@final
class Replay:
    """Call it, inside `recordable`, with the same work each time, on tensors that stay in place.

    A replay reads the work's generators as they then are, and gives the same as a plain call. Work
    that waits for the device cannot be recorded, and is called plainly, as on other devices.
    """

    def __init__(self, device: torch.device) -> None:
        self._n_calls = 0
        self._recording: Callable[[], None] | None = None
        # A step inside another is recorded with it.
        self._is_plain = not can_record(device) or step.generator is not None
        self.waits: list[str] = []

    @property
    def is_recorded(self) -> bool:
        return self._recording is not None

    def __call__(self, work: Callable[[], object]) -> None:
        self._n_calls += 1
        if self._recording is not None:
            self._recording()
        elif self._is_plain or self._n_calls < _PLAIN_CALLS:
            work()
        elif self._n_calls == _PLAIN_CALLS:
            self.waits = waits_in(work)
            self._is_plain = bool(self.waits)
        else:
            self._recording = record(work)
            self._recording()
