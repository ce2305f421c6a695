"""A stand-in for a GPU, so that the code for devices runs where there is none.

Its tensors compute on the CPU but, as on CUDA, cannot be mixed with the host's or read by NumPy.
A recording repeats the same operations on the same memory, and none of the Python around them.
"""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

from boltzkit.kernels.gpu import replay

aten, DEVICE, CPU = torch.ops.aten, torch.device("meta"), torch.device("cpu")
_TRANSFERS = aten.copy_, aten._to_copy
_INDEXING = aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_
_WAITING = aten._local_scalar_dense, aten.nonzero, aten._unique2, aten.equal, aten._linalg_eigh


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, real):
        layout = {"strides": real.stride(), "storage_offset": real.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, real.shape, dtype=real.dtype, device=DEVICE, **layout
        )
        self.real_ = real
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, args, kwargs):
        raise AssertionError("used outside `installed`")

    def tolist(self):
        return self.cpu().tolist()

    def new_tensor(self, data):
        return torch.tensor(data).to(self)


def _real(value):
    return value.real_ if isinstance(value, Remote) else value


class _Device(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits, self.tape = [], None

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, kind = kwargs or {}, function.overloadpacket
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        has_remote = any(isinstance(tensor, Remote) for tensor in tensors)
        has_host = any(not isinstance(tensor, Remote) and tensor.ndim for tensor in tensors)
        target = kwargs.get("device") or (DEVICE if has_remote else CPU)
        if not has_remote and target != DEVICE:
            return function(*args, **kwargs)
        is_allowed = kind in _TRANSFERS or (kind in _INDEXING and isinstance(args[0], Remote))
        assert is_allowed or not (has_host and has_remote), f"{function} mixes devices"
        is_masked = kind is aten.index and any(t.dtype == torch.bool for t in tensors[1:])
        if has_host or target == CPU or kind in _WAITING or is_masked:
            self.waits.append(str(function))
        real = tree_map(_real, (args, kwargs | ({"device": CPU} if "device" in kwargs else {})))
        result = function(*real[0], **real[1])
        is_view = any(r.alias_info for r in function._schema.returns)
        if self.tape is not None and (function._schema.is_mutable or not is_view):
            self.tape.append((function, real, None if is_view else result))
        if target == CPU or (kind is aten.copy_ and not isinstance(args[0], Remote)):
            return result
        wrapped = tree_map(lambda t: Remote(t) if isinstance(t, torch.Tensor) else t, result)
        return return_and_correct_aliasing(function, args, kwargs, wrapped)

    def waits_in(self, work):
        self.waits = []
        work()
        return self.waits[:]

    def record(self, work):
        self.tape = tape = []
        assert not self.waits_in(work), f"a recording waits in {self.waits}"
        self.tape, is_done = None, [True]

        def again():
            # Unlike CUDA's, this recording has just been done once.
            for function, (args, kwargs), kept in () if is_done and is_done.pop() else tape:
                for old, new in zip(
                    tree_leaves(kept), tree_leaves(function(*args, **kwargs)), strict=False
                ):
                    if old is not None:
                        old.copy_(new)

        return again


@contextlib.contextmanager
def installed(patch):
    """In the block, `DEVICE` works."""
    make_tensor, make_generator, mode = torch.tensor, torch.Generator, _Device()

    class Generator(make_generator):
        device = property(lambda self: self.place)

        def __new__(cls, device=CPU):
            return super().__new__(cls)

        def __init__(self, device=CPU):
            self.place = torch.device(device)

    patch.setattr(torch, "tensor", lambda data, device=CPU, **o: make_tensor(data, **o).to(device))
    patch.setattr(torch, "Generator", Generator)
    patch.setattr(replay, "can_record", lambda device: device == DEVICE)
    patch.setattr(replay, "waits_in", mode.waits_in)
    patch.setattr(replay, "record", mode.record)
    with mode:
        yield DEVICE
