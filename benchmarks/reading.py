"""Reading a large CSV file against pandas: python -m benchmarks.reading [--megabytes 1000]

Each reader runs in a process of its own. Memory is the growth of that process's peak.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from boltzkit import io
from boltzkit.io import columns, tables  # noqa: F401  So that no reader pays for imports.

_BLOCK = 20_000
_READERS = {
    "pandas": pd.read_csv,
    "io.read": io.read,
    "io.read_data": lambda path: io.read_data(path).table.frame,
}


def _reals(generator: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(generator.normal(size=(_BLOCK, 50)).round(6)).add_prefix("x")


def _log(generator: np.random.Generator) -> pd.DataFrame:
    """Times, a label, whole numbers, and real ones with gaps."""
    table = _reals(generator).iloc[:, :8].mask(generator.random((_BLOCK, 8)) < 0.05)
    table.insert(0, "time", pd.date_range("2024", periods=_BLOCK, freq="s"))
    states = generator.choice(["idle", "running", "stopped"], _BLOCK)
    return table.assign(state=states, count=generator.integers(1000, size=_BLOCK))


def _measure(reader: str, path: Path) -> tuple[float, float, float]:
    """CPU seconds, and the megabytes of the peak and of the result."""
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    table = _READERS[reader](path)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return seconds, peak * 1024 / 1e6, table.memory_usage(deep=True).sum() / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    size = parser.parse_args().megabytes * 10**6
    for name, make in {"50 real columns": _reals, "a sensor log": _log}.items():
        header, rows = make(np.random.default_rng(0)).to_csv(index=False).encode().split(b"\n", 1)
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, "table.csv")).open("wb") as file:
                file.writelines([header + b"\n", *[rows] * -(-size // len(rows))])
            for reader in _READERS:
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    seconds, peak, result = pool.apply(_measure, (reader, path))
                print(f"{name}, {reader}: {seconds:.1f} s, peak {peak:.0f} MB for {result:.0f} MB")


if __name__ == "__main__":
    main()
