"""What a fitted model works out from its arrays, kept for as long as they stay the same.

Users may replace the arrays, or change them in place.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from boltzkit.storage.model_file import Arrays


class Kept:
    """One result under each name. `form` stands for all else that the result depends on."""

    def __init__(self) -> None:
        self._arrays: tuple[Any, ...] = ()
        self._contents: list[bytes] = []
        self._views: dict[str, tuple[object, Any]] = {}
        self._results: dict[str, tuple[object, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Results may be views of one another, which pickling would part."""
        return Kept, ()

    def _is_same(self) -> bool:
        # `startswith` compares memory without copying it.
        pairs = zip(self._contents, self._arrays, strict=False)
        return len(self._contents) == len(self._arrays) and all(
            old.startswith(np.ascontiguousarray(new).data) for old, new in pairs
        )

    def get[Result](
        self, arrays: Arrays, name: str, form: object, make: Callable[[], Result], is_view: bool
    ) -> Result:
        """A result that `is_view` shares the arrays' memory, and so follows changes in place."""
        now = tuple(arrays.values())
        if list(map(id, now)) != list(map(id, self._arrays)):
            self._arrays, self._contents, self._views, self._results = now, [], {}, {}
        if not (is_view or self._is_same()):
            self._contents, self._results = [array.tobytes() for array in now], {}
        entries = self._views if is_view else self._results
        if (entry := entries.get(name)) is None or entry[0] != form:
            entry = entries[name] = form, make()
        return entry[1]
