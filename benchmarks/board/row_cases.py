"""Generated rows, and lines whose models and data are made only when they are measured."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.board.line import EAGER, Line, Work

_DISTINCT, _STROKES, _CLASSES = 4000, 40, 7


def labels(n_rows: int) -> Any:
    return np.arange(n_rows) % _CLASSES


def table(n_rows: int, width: int, kind: str = "bits") -> Any:
    """Each row overlays a few random strokes: bits, grey, sparse, spins, and any half missing."""
    generator = np.random.default_rng(0)
    strokes = generator.random((_STROKES, width), np.float32) < (
        0.006 if kind == "sparse" else 0.05
    )
    chosen = generator.random((min(n_rows, _DISTINCT), _STROKES), np.float32) < 0.1
    chances = 1 - 0.998 * np.exp(-2 * chosen.astype(np.float32) @ strokes)
    noise = generator.random(chances.shape, np.float32)
    rows = (chances + noise) / 2 if kind == "grey" else (noise < chances).astype(np.float32)
    if "missing" in kind:
        rows[generator.random(rows.shape) < 0.5] = np.nan
    rows = 2 * rows - 1 if "spins" in kind else rows
    return (sparse.csr_array(rows) if kind == "sparse" else rows)[np.arange(n_rows) % len(rows)]


def line(
    method: str, case: str, make: Callable[[int], tuple[Work, Work]], size: int = 1,
    against: str = EAGER, needs: float = 1.0, grows: bool = False,
) -> Line:  # fmt: skip
    """`make(size)` gives our work and the peer's. It is called in the warm-up."""

    @cache
    def works() -> tuple[Work, ...]:
        return *make(size), *(make(10 * size) if grows else ())

    ours, peer, tenfold = (partial(lambda k: works()[k](), k) for k in range(3))
    return Line(
        method, case.format(f"{size:,}"), ours, peer, against, needs, tenfold if grows else None
    )


def on_rows(
    model: Callable[[], Any], method: str, peer: Callable[[Any], Any], kind: str, n_rows: int,
    **options: Any,
) -> tuple[Work, Work]:  # fmt: skip
    """A method of the model, and that of the same name of `peer(model)`, on the same rows."""
    rows = table(n_rows, model().n_features_in_, kind)
    ours, theirs = (getattr(side, method) for side in (model(), peer(model())))
    return partial(ours, rows, **options), partial(theirs, rows, **options)
