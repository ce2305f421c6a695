"""All that a fit has done so far, apart from its tensors. It is kept as JSON in checkpoints."""

from dataclasses import dataclass, field
from typing import Any

from boltzkit.learning.loop import Position

MAIN, TRIAL = "training", "trying weight decay"


@dataclass
class Record:
    finished: dict[str, float] = field(default_factory=dict)
    stage: str = ""
    schedule: dict[str, Any] = field(default_factory=dict)
    position: Position = field(default_factory=Position)
    history: list[dict[str, float]] = field(default_factory=list)
    n_updates: int = 0
    n_steps: int = 0
    n_before: int = 0
    best: float | None = None
    seconds: float = 0.0
    # How much longer work takes here than its rough cost says. Only a timed fit measures it.
    slowness: float | None = None
