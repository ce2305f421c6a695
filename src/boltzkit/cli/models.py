"""The estimator that the options of `fit` describe."""

from enum import StrEnum
from typing import Any

import boltzkit
from boltzkit.cli.options import fraction, sizes

_LAYERS = "trbm", "crbm", "rtrbm", "rnnrbm", "wrbm"
CLASSES = {name: name.upper() for name in ("rbm", "dbn", "dbm", *_LAYERS)} | {
    "stack": "Stack",
    "recursive": "RecursiveStack",
    "ratings": "RatingRBM",
    "machine": "BoltzmannMachine",
    "mixture": "BernoulliMixture",
    "dbn-classifier": "DBNClassifier",
    "dbm-classifier": "DBMClassifier",
    "regressor": "DeepKernelRegressor",
    "autoencoder": "DeepAutoencoder",
    "nca": "DeepNCA",
    "hashing": "SemanticHashing",
    "one-shot": "OneShotClassifier",
}
Kind = StrEnum("Kind", {name: name for name in CLASSES})  # type: ignore[misc]
OF_CLASSES = "dbn-classifier", "dbm-classifier", "nca", "one-shot"
SUPERVISED = (*OF_CLASSES, "regressor", "ratings")

_OF_LAYERS = "n_components", "order", "connections", "cell", "stride", "solver", "lateral_order"
_FLAGS = {
    "n_components": "hidden", "hidden": "hidden-units", "n_iter": "epochs", "augment": "transpose",
    "n_gibbs_steps": "gibbs-steps", "n_bits": "bits",
}  # fmt: skip
_FOR_FILES = {"music": "rnnrbm", "videos": "rnnrbm", "sound": "crbm"}
_MOST_CLASSES = 20
# A large model learns a short clip by heart, and drifts into its scenes. This one leans on each
# pixel's own last value, whose link needs a high rate to grow.
FOR_CLIPS = {
    "n_components": 8, "order": 1, "learning_rate": 0.03, "visible": "gaussian",
    "covariance": "diagonal",
}  # fmt: skip
_LONGEST_CLIP, _DARK, _BRIGHT = 5000, 25, 230


def is_camera_clip(frames: Any) -> bool:
    """Few frames, most of whose pixels are neither black nor white."""
    is_short = len(frames) < _LONGEST_CLIP
    return bool(is_short and ((frames > _DARK) & (frames < _BRIGHT)).mean() > 0.5)


def usual_for(kind: str, is_series: bool) -> str:
    """The model for files of this kind, where none is named."""
    return _FOR_FILES.get(kind, "crbm" if is_series else "rbm")


def usual_for_target(target: Any) -> str:
    """A regressor for numbers, unless they are whole and few."""
    values = target.dropna()
    is_number = values.dtype.kind in "iuf"
    is_amount = is_number and (values.nunique() > _MOST_CLASSES or (values % 1 != 0).any())
    return "regressor" if is_amount else "dbn-classifier"


def _refuse_foreign(options: dict[str, Any], estimators: list[Any], what: str) -> None:
    if foreign := options.keys() - {name for one in estimators for name in one.get_params()}:
        name = min(foreign)
        raise ValueError(f"--{_FLAGS.get(name, name.replace('_', '-'))} does not apply to {what}.")


def _layer(text: str, shared: dict[str, Any]) -> Any:
    kind, *numbers = text.split(":")
    if kind not in _LAYERS or len(numbers) > 1 + (kind == "wrbm"):
        raise ValueError(
            f"Each of --layers must be KIND, KIND:HIDDEN or wrbm:HIDDEN:STRIDE, with a kind from "
            f"{', '.join(_LAYERS)}, not {text!r}."
        )
    layer = getattr(boltzkit, CLASSES[kind])()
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


def build(model: str, arguments: dict[str, Any]) -> Any:
    """`arguments` are the estimator's or, in a stack, its layers'."""
    given = dict(arguments)
    if given.get("fine_tune") == "none":
        given["fine_tune"] = None
    if model == "machine" and "n_components" in given:
        given["n_hidden"] = given.pop("n_components")
    is_stack = model in ("stack", "recursive")
    estimator = _stack(model, given) if is_stack else getattr(boltzkit, CLASSES[model])()
    _refuse_foreign(given, [estimator], f"--model {model}")
    return estimator.set_params(**given)
