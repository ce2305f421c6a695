"""Frames into windows and back. Arrays are (row, frame, unit).

Entry `k` of `sources` is the frame that slot `k` of the windows holds, or lies past the last frame.
"""

from typing import Annotated, Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from boltzkit.kernels.compiler import Longs, kernel, subroutine
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import LANES, load_first, store_first

Frames = Annotated[NDArray[np.float32], types.float32[:, :, ::1]]


@subroutine
def _move_rows(
    first: int, last: int, thread: int, frames: Any, sources: Any, slots: Any, adds: bool
) -> None:
    _, n_frames, width = frames.shape
    for row in range(first, last):
        for slot in range(len(sources)):
            frame = sources[slot]
            for j in range(0, width, LANES):
                n = width - j if frame < n_frames else 0
                values = load_first(frames, (row, frame, j), LANES, n)
                if not adds:
                    store_first(slots, (row, slot, j), values, width - j)
                elif n > 0:
                    values += load_first(slots, (row, slot, j), LANES, n)
                    store_first(frames, (row, frame, j), values, n)


@kernel
def move(
    n_threads: int, loop: int, frames: Frames, sources: Longs, slots: Frames, adds: bool
) -> None:
    """Copy the frames to their slots or, if it `adds`, add each slot to its frame."""
    spread(n_threads, loop, frames.shape[0], _move_rows, (frames, sources, slots, adds))
