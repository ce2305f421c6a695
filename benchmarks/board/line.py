"""One line of the board, and how it is measured."""

import ctypes
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import seconds

type Work = Callable[[], object]

EAGER = "eager PyTorch"
SKLEARN = "scikit-learn"
# The least ratios that boltzkit holds itself to. Everything else needs 1.
FIT, SAMPLES = 2.0, 3.0

_SHORTEST_TURN, _SECONDS_A_LINE, _MOST_TURNS, _LONG = 0.02, 1.0, 5, 2.0
# OpenBLAS's threads spin for about this long after a call, and would slow the other side.
_SETTLING = 0.12


@dataclass(frozen=True)
class Line:
    """`method` is `Class.method`, or `boltzkit command`. `tenfold` is ours on ten times the input.

    A callable that runs a process returns that process's peak memory, as `ProcessPeak`.
    """

    method: str
    case: str
    ours: Work
    peer: Work
    against: str = EAGER
    needs: float = 1.0
    tenfold: Work | None = None


class ProcessPeak(float):
    """Bytes."""


@dataclass(frozen=True)
class Result:
    method: str
    case: str
    against: str
    needs: float
    ours: float
    peer: float
    memory: float
    growth: float | None

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _watched(work: Work) -> tuple[float, float]:
    """Seconds, and the most bytes that the call adds to the process."""
    ctypes.CDLL(None).malloc_trim(0)  # Or memory that earlier lines freed would count as none.
    Path("/proc/self/clear_refs").write_text("5")
    before, start = _status("VmRSS"), time.perf_counter()
    answer = work()
    took = time.perf_counter() - start
    return took, answer if isinstance(answer, ProcessPeak) else max(0, _status("VmHWM") - before)


def _turn(work: Work, about: float) -> float:
    """The seconds of one call. Short calls are timed in a row."""
    time.sleep(_SETTLING)
    n_calls = 1 + int(_SHORTEST_TURN / about)
    return statistics.median(seconds(work) for _ in range(n_calls))


def measure(line: Line) -> Result:
    """Medians of turns taken after a warm-up."""
    line.ours()
    our_guess, memory = _watched(line.ours)
    guesses = our_guess, seconds(line.peer)
    n_turns = max(1, min(_MOST_TURNS, int(_SECONDS_A_LINE / (sum(guesses) + 2 * _SETTLING))))
    sides = list(zip((line.ours, line.peer), guesses, strict=True))
    is_long = sum(guesses) > _LONG  # Then the guesses are as good as a turn.
    turns = [guesses] if is_long else [[_turn(*side) for side in sides] for _ in range(n_turns)]
    ours, peer = map(statistics.median, zip(*turns, strict=True))
    growth = _turn(line.tenfold, 10 * ours) / ours if line.tenfold else None
    return Result(line.method, line.case, line.against, line.needs, ours, peer, memory, growth)
