"""Rerun the figures of quality. All of them together take hours."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.common import run

_EXAMPLES = Path(__file__).parents[1] / "examples"
_PARTS = {
    "rbm": "digits nltcs nips ocr_letters mnist",
    "kinds": "topics topics_peer tables patches protein walking pump",
    "ratings": "movielens1m",
    "sequences": "thesis_balls hidden_links standard_balls jsb_chorales piano_midi",
    "deep": "dbn dbm characters faces long_range",
    "general": "clusters ising glass genomes mixture",
}
_RUNS = (
    "classify mnist-dbn", "classify mnist-dbm", "classify ocr", "few_labels", "digits", "faces",
    "compress", "neighbours", "search newsgroups20", "search reuters21578", "one_shot",
)  # fmt: skip


def _module(name: str, folder: Path) -> None:
    command = [sys.executable, "-m", f"benchmarks.{name}", folder, *_PARTS[name].split()]
    subprocess.run(command, check=True)


def applications(folder: Path) -> None:
    for script, *words in map(str.split, _RUNS):
        subprocess.run([sys.executable, _EXAMPLES / f"{script}.py", folder, *words], check=True)


if __name__ == "__main__":
    parts = {name: partial(_module, name) for name in _PARTS}
    run(parts | {"applications": applications}, __doc__)
