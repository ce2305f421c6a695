"""Batches for a device other than the CPU. They are tensors, unless they have gaps."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from boltzkit.kernels.tensors import upload
from boltzkit.storage.lanes import Windows
from boltzkit.storage.order import shuffled_epochs
from boltzkit.storage.rows import Rows, draw_bits, rows_per_block

_MEMORY_SHARE, _CHUNK_CELLS = 0.4, 2**24


def _room(device: torch.device) -> float:
    return _MEMORY_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 2**30


def _resident(
    rows: Rows, dtype: torch.dtype, device: torch.device, batch_size: int, key: int, start: int
) -> Iterator[Any]:
    matrix = torch.empty(len(rows), rows.width, dtype=dtype, device=device)
    for places, block in rows.blocks():
        matrix[places] = upload(block, device)
    together = rows_per_block(batch_size * rows.width, _CHUNK_CELLS)
    generator, number = torch.Generator(device), start
    for epoch in shuffled_epochs(len(rows), batch_size, key, start, rows.weights):
        for chunk in upload(epoch, device).split(together):
            for batch in matrix[chunk]:
                if rows.augment is draw_bits:
                    batch = torch.bernoulli(batch, generator=generator.manual_seed(key + number))
                number += 1
                yield batch, slice(None)


def _sent(batch: Any, device: torch.device) -> Any:
    parts: list[Any]
    if isinstance(batch, Windows):
        parts = [*batch[:-1], batch.n_context + 0 * batch.lengths]
    elif isinstance(batch, tuple) and isinstance(batch[0], np.ndarray):
        parts = [batch[0][batch[1]], slice(None)]
    else:
        return batch
    if np.isnan(parts[0].sum()):
        return batch
    return tuple(upload(part, device) if isinstance(part, np.ndarray) else part for part in parts)


def batches_on(
    device: torch.device,
    data: Any,
    batch_size: int,
    key: int,
    start: int,
    shape: Callable[[Any], Any],
) -> Iterator[Any]:
    """Rows that fit stay on the device, with bits as bytes. Other batches get their `shape`."""
    if isinstance(data, Rows) and not data.has_gaps and data.augment in (None, draw_bits):
        dtype = torch.uint8 if data.is_binary and data.augment is None else torch.float32
        if len(data) * data.width * dtype.itemsize < _room(device):
            return _resident(data, dtype, device, batch_size, key, start)
    return (_sent(shape(batch), device) for batch in data.batches(batch_size, key, start))
