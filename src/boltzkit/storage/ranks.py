"""The processes that share a job under `torchrun`, or under any `torch.distributed` group."""

import atexit
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class Team:
    """Every rank must call the same methods in the same order.

    Ranks that were given different data have a `share` of all its rows, and otherwise none.
    """

    rank: int = 0
    size: int = 1
    share: float | None = None

    def total(self, n_own: float) -> float:
        """The size of all the data, from that of this rank's."""
        return n_own / (self.share or 1)

    def n_batches(self, n_own: int, batch_size: int) -> float:
        """The updates in an epoch, each of which takes a batch on every rank."""
        return self.total(n_own) / (batch_size * self.size)

    def gather[Item](self, item: Item) -> list[Item]:
        items = [item] * self.size
        if self.size > 1:
            _distributed().all_gather_object(items, item, _host_group())
        return items

    def first[Item](self, item: Item) -> Item:
        items = [item]
        if self.size > 1:
            _distributed().broadcast_object_list(items, 0, _host_group())
        return items[0]

    def copy_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            _distributed().broadcast(tensor, 0, _group_for(tensor))

    def average(self, tensor: Tensor) -> None:
        """In place, with every row of the data counting the same. All ranks get the same bits."""
        if self.size > 1:
            tensor *= self.share or 1 / self.size
            _distributed().all_reduce(tensor, group=_group_for(tensor))


class _Current(threading.local):
    team: Team | None = None


_current = _Current()


def _distributed() -> Any:
    import torch.distributed

    return torch.distributed


def _has_group() -> bool:
    loaded = "torch.distributed" in sys.modules
    return loaded and _distributed().is_available() and _distributed().is_initialized()


def _is_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


@functools.cache
def _host_group_of(world: Any) -> Any:
    is_gloo = "gloo" in _distributed().get_backend_config(world)
    return world if is_gloo else _distributed().new_group(backend="gloo")


def _host_group() -> Any:
    return _host_group_of(_distributed().group.WORLD)


def _group_for(tensor: Tensor) -> Any:
    return _host_group() if tensor.is_cpu else None


def n_restarts() -> int:
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


def local_rank() -> int | None:
    """This process's number on its machine, which is also that of its GPU."""
    return int(os.environ["LOCAL_RANK"]) if _is_launched() else None


def _start_group() -> None:
    import torch

    distributed = _distributed()
    store, rank, size = next(distributed.rendezvous("env://"))
    # The store outlives a restart, and still holds the addresses of the workers before it.
    store = distributed.PrefixStore(f"boltzkit/{n_restarts()}", store)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
    atexit.register(lambda: _has_group() and distributed.destroy_process_group())


def team() -> Team:
    """Those who share the present work. Outside `together`, this process alone."""
    return _current.team or Team()


def is_first() -> bool:
    """Whether this process is the one to write files and to print."""
    if _current.team is not None:
        return _current.team.rank == 0
    if _has_group():
        return bool(_distributed().get_rank() == 0)
    return not _is_launched() or os.environ["RANK"] == "0"


@contextlib.contextmanager
def _as(members: Team) -> Iterator[Team]:
    before, _current.team = _current.team, members
    try:
        yield members
    finally:
        _current.team = before


def alone() -> contextlib.AbstractContextManager[Team]:
    """A block in which this process fits and saves models of its own."""
    return _as(Team())


def together() -> contextlib.AbstractContextManager[Team]:
    """A block that all ranks run. `fit` is one by itself, and in one `score` shares out its AIS."""
    if _current.team is not None:
        return _as(Team(_current.team.rank, _current.team.size))
    if _is_launched() and not _has_group():
        _start_group()
    if not _has_group():
        return alone()
    return _as(Team(_distributed().get_rank(), _distributed().get_world_size()))
