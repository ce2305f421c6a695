"""The estimator that the options of `fit` describe."""

import re
from fractions import Fraction
from typing import Any

import boltzkit

_LAYERS = "trbm", "crbm", "rtrbm", "rnnrbm", "wrbm"
_OF_LAYERS = "n_components", "order", "connections", "cell", "stride", "solver"
_FLAGS = {"n_components": "hidden", "fine_tune": "fine-tune"}


def fraction(text: str) -> Fraction:
    if not re.fullmatch(r"\d{1,4}(/[1-9]\d{0,3}|\.\d{1,4})?", text):
        raise ValueError(f"A stride must be a number such as 2 or 3/2, not {text!r}.")
    return Fraction(text)


def sizes(text: str) -> int | tuple[int, ...]:
    if not re.fullmatch(r"\d{1,15}(,\d{1,15})*", text):
        raise ValueError(f"--hidden must be a number, or numbers such as 500,1000, not {text!r}.")
    numbers = tuple(map(int, text.split(",")))
    return numbers if len(numbers) > 1 else numbers[0]


def types(text: str) -> str | dict[str | int, str]:
    if "=" not in text:
        return text
    pairs = (item.rpartition("=") for item in text.split(","))
    return {int(name) if name.isdigit() else name: kind for name, _, kind in pairs}


def _refuse_foreign(options: dict[str, Any], estimators: list[Any], what: str) -> None:
    if foreign := options.keys() - {name for one in estimators for name in one.get_params()}:
        name = min(foreign)
        raise ValueError(f"--{_FLAGS.get(name, name)} does not apply to {what}.")


def _layer(text: str, shared: dict[str, Any]) -> Any:
    kind, *numbers = text.split(":")
    if kind not in _LAYERS or len(numbers) > 1 + (kind == "wrbm"):
        raise ValueError(
            f"Each of --layers must be KIND, KIND:HIDDEN or wrbm:HIDDEN:STRIDE, with a kind from "
            f"{', '.join(_LAYERS)}, not {text!r}."
        )
    layer = getattr(boltzkit, kind.upper())()
    options = {name: value for name, value in shared.items() if name in layer.get_params()}
    for name, read, number in zip(
        ("n_components", "stride"), (sizes, fraction), numbers, strict=False
    ):
        options[name] = read(number)
    return layer.set_params(**options)


def _stack(model: str, options: dict[str, Any]) -> Any:
    """A layer takes those of the options that apply to it."""
    shared = {name: options.pop(name) for name in _OF_LAYERS if name in options}
    texts = options.pop("layers").split(",") if "layers" in options else []
    layers = [_layer(text, shared) for text in texts]
    if model == "stack":
        layers = layers or [_layer("trbm", shared)] * 2
        _refuse_foreign(shared, layers, "these layers")
        return boltzkit.Stack(layers)
    repeated = _layer("wrbm", {"stride": 2} | shared)
    _refuse_foreign(shared, [*layers, repeated], "these layers")
    return boltzkit.RecursiveStack(layers or None, repeated)


def build(model: str, options: dict[str, Any]) -> Any:
    """`options` are arguments of the estimator. One that is None was not given."""
    given = {name: value for name, value in options.items() if value is not None}
    if given.get("fine_tune") == "none":
        given["fine_tune"] = None
    is_stack = model in ("stack", "recursive")
    estimator = _stack(model, given) if is_stack else getattr(boltzkit, model.upper())()
    _refuse_foreign(given, [estimator], f"--model {model}")
    return estimator.set_params(**given)
