"""Time every public method beside a peer, on generated data. It needs Linux."""

import argparse
import importlib
import re

from benchmarks.board.line import Result, measure
from benchmarks.common import drop_blas_overrides

PARTS = ("rbm", "rows", "applications", "sequences", "shell")
# Tenfold input may take this many times as long: it leaves the caches, and timings are noisy.
_LINEAR = 15


def _falls_short(result: Result) -> bool:
    return result.ratio < result.needs or (result.growth or 0) > _LINEAR


def _row(result: Result) -> str:
    growth = f"{result.growth:5.1f}" if result.growth else ""
    return (
        f"{result.method:34} {result.case:44} {1e3 * result.ours:10.3f} {1e3 * result.peer:10.3f} "
        f"{result.ratio:6.1f}x {result.needs:5.0f} {result.memory / 2**20:7.0f} {growth:>7}  "
        f"{result.against}{'  <- short' * _falls_short(result)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {' '.join(PARTS)}")
    parser.add_argument("--only", default="", help="a pattern that 'method case' must contain")
    arguments = parser.parse_args()
    drop_blas_overrides()
    print(
        f"{'':79} {'ours, ms':>10} {'peer, ms':>10} {'ratio':>7} {'needs':>5} {'peak MB':>7} "
        f"{'tenfold':>7}  peer"
    )
    results = []
    for part in arguments.parts or PARTS:
        for line in importlib.import_module(f"benchmarks.board.{part}").lines():
            if re.search(arguments.only, f"{line.method} {line.case}"):
                results.append(measure(line))
                print(_row(results[-1]), flush=True)
    n_short = sum(map(_falls_short, results))
    print(f"\n{n_short} of {len(results)} lines fall short. The worst, against what they need:")
    for result in sorted(results, key=lambda each: each.ratio / each.needs)[: max(5, n_short)]:
        print(_row(result))


main()
