"""Commands that judge data by a model, or models by data."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import boltzkit
from boltzkit.cli.options import (
    Device,
    FalseAlarms,
    Jobs,
    Json,
    Model,
    OptionalOutputs,
    Rows,
    Smooth,
    Sources,
    Target,
)
from boltzkit.cli.printing import print_json, say
from boltzkit.storage import ranks

Normal = Annotated[
    str | None, Option(help="Normal data that the model has not seen, to set the threshold.")
]


def _overall(model: Any, data: Any, tight: bool) -> tuple[dict[str, Any], str]:
    """The score as facts, and as a sentence."""
    from sklearn.base import is_classifier, is_regressor

    from boltzkit.cli import reading

    if is_classifier(model) or is_regressor(model):
        name, (X, y) = "accuracy" if is_classifier(model) else "r2", reading.labelled(data)
        y = reading.as_known(y, model.classes_).tolist() if is_classifier(model) else y
        value = float(model.score(X, y))
        return {name: value, "n": len(y)}, f"{name} {value:.4f}; n = {len(y):,}"
    method = reading.method_of(model, "log_likelihood", "a model with a likelihood")
    named = reading.layout(data) | reading.arguments_for(
        method,
        tight=("tight", tight or None),
        weight=("sample_weight", data.weights if data.table is not None else None),
    )
    given: Any = reading.labelled(data) if hasattr(model, "recommend") else (data.values,)
    result = method(*given, **named)
    facts = asdict(result)
    facts = {"log_likelihood": facts.pop("value")} | facts
    text = (
        f"log-likelihood {result.value:.3f} +/- {result.stderr:.3f} nats ({result.method}); "
        f"n = {result.n:,}, sampling error of the data {result.data_stderr:.3f}"
    )
    if hasattr(model, "recommend"):
        facts["rmse"] = float(((model.predict(given[0]) - given[1]) ** 2).mean() ** 0.5)
    elif hasattr(model, "perplexity") and model.visible_ == "counts":
        facts["perplexity"] = model.perplexity(data.values)
    extras = [f"; {name} {facts[name]:.4g}" for name in ("rmse", "perplexity") if name in facts]
    return facts, text + "".join(extras)


def score(
    model: Model,
    data: Sources,
    outputs: OptionalOutputs = None,
    normal: Normal = None,
    alarm: FalseAlarms = None,
    smooth: Smooth = None,
    tight: Annotated[bool, Option("--tight", help="A deep model's slower, closer bound.")] = False,
    target: Target = None,
    rows: Rows = None,
    as_json: Json = False,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Print the mean log-likelihood in nats, or with -o write each row's surprise and alarm.

    boltzkit score people.safetensors people.xlsx --json
    boltzkit score pump.safetensors pump.csv -o surprise.csv -o surprise.png
    """
    from boltzkit.cli import destinations, reading, surprises

    destinations.check(outputs, destinations.NUMBERS + destinations.PICTURES, model, data, normal)
    if not outputs and (normal, alarm, smooth) != (None, None, None):
        raise ValueError("Alarms are written for each row. Add -o surprise.csv.")
    estimator = reading.load(model, jobs, device)
    given, facts = reading.read(data, estimator, rows, target), {}
    with ranks.together():
        if outputs:
            facts = surprises.write(outputs, estimator, given, normal, alarm, smooth)
        if outputs and not as_json:
            return
        overall, sentence = _overall(estimator, given, tight)
    if ranks.is_first() and as_json:
        print_json(overall | facts)
    elif ranks.is_first():
        print(sentence)


def compare(
    models: Annotated[list[Path], Argument(metavar="MODEL", help="Files that `fit` wrote.")],
    data: Annotated[str, Argument(metavar="DATA", help="Data that none was fitted on.")],
    outputs: OptionalOutputs = None,
    rows: Rows = None,
    as_json: Json = False,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Rank models by their log-likelihood on the same data, with error bars.

    boltzkit compare small.safetensors deep.safetensors digits.npz:test
    """
    from boltzkit import io
    from boltzkit.cli import destinations, reading, writing

    destinations.check(outputs, destinations.TABLES, models, data)
    loaded = {str(path): reading.load(path, jobs, device) for path in models}
    first = io.Recipe.of(loaded[str(models[0])])
    for path, model in loaded.items():
        reading.method_of(model, "score_samples", "models with a likelihood of rows or sequences")
        if odd := first.difference_from(io.Recipe.of(model)):
            raise ValueError(
                f"{models[0]} and {path} read data with another {odd}, so their likelihoods "
                "cannot be compared."
            )
    given = reading.read(data, loaded[str(models[0])], rows)
    with ranks.together():
        table = boltzkit.compare(loaded, given.values, **reading.layout(given))
    if ranks.is_first():
        writing.deliver(table.reset_index(), outputs, as_json)


def watch(
    model: Model,
    learn: Annotated[
        Path | None, Option(help="Keep learning, and write the model here at the end.")
    ] = None,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Follow live frames: a line of JSON in, and its surprise and the next prediction out.

    A line is a list of values, or an object by column. null is a gap.

    boltzkit watch pump.safetensors < frames.jsonl
    """
    from boltzkit.cli import destinations, live, reading

    destinations.check([learn] if learn else [], destinations.MODEL_FILES, model)
    estimator = reading.load(model, jobs, device)
    follow = live.Follower(estimator, learn is not None)
    try:
        for number, line in enumerate(sys.stdin, 1):
            try:
                if line.strip():
                    print_json(follow(json.loads(line)))
            except (ValueError, TypeError) as error:
                raise ValueError(f"Line {number} is not a frame: {error}") from error
    finally:
        if learn:
            estimator.save(learn)
            say(f"Wrote {learn}")
