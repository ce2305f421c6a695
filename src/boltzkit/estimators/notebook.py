"""What a fitted model shows in a notebook."""

from html import escape
from typing import Any

import numpy as np

from boltzkit.estimators import saving

_WIDTH, _HEIGHT, _LONGEST = 240, 60, 200


def _text(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name}: {item}" for name, item in value.items()]
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value))
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return escape(text if len(text) <= _LONGEST else text[:_LONGEST] + "…")


def _curve(history: list[dict[str, float]]) -> str:
    points = np.array([(p["update"], -p["log_likelihood"]) for p in history], float)
    spans = np.ptp(points, axis=0)
    points = (points - points.min(0)) / np.where(spans > 0, spans, 1) * (_WIDTH, _HEIGHT)
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return (
        f'<svg width="{_WIDTH}" height="{_HEIGHT}" viewBox="-2 -2 {_WIDTH + 4} {_HEIGHT + 4}">'
        f'<polyline points="{line}" fill="none" stroke="currentColor" stroke-width="2"/></svg>'
    )


def summary_html(model: Any) -> str:
    """Nothing for a model that is not fitted."""
    if not model.__sklearn_is_fitted__():
        return ""
    facts = saving.summary(model)
    cells = {n: _text(v) for n, v in facts.items() if v is not None and n != "arguments"}
    if len(model.history_) > 1 and "log_likelihood" in model.history_[0]:
        cells["learning_curve"] = _curve(model.history_)
    rows = (
        f'<tr><th>{name.replace("_", " ")}</th><td style="text-align:left">{cell}</td></tr>'
        for name, cell in cells.items()
    )
    # The classes keep MathJax from setting a name such as $x$ as a formula.
    return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'
