"""The commands and their options."""

import json
import math
import re
import sys
from dataclasses import asdict, replace
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import boltzkit

app = typer.Typer(
    help="Boltzmann machines that need no tuning and report a real likelihood.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[str, Argument(metavar="DATA", help=".npy, .npz (file.npz:key), .csv or .tsv")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file that `fit` wrote.")]
Output = Annotated[Path, Option("--output", "-o", help="The extension gives the format.")]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Jobs = Annotated[int | None, Option(help="Threads. [default: every core]")]
Count = int | None


def _load(path: Path, jobs: int | None = None) -> Any:
    model = boltzkit.load(path).set_params(n_jobs=jobs)
    if isinstance(model, boltzkit.RatingRBM):
        raise ValueError(f"{path} holds a RatingRBM, which works from Python: see boltzkit.load.")
    if model._coding.frame_kind:  # The model may come from a machine that has polars.
        model._coding = replace(model._coding, frame_kind="pandas")
    return model


def _fraction(text: str) -> Fraction:
    if not re.fullmatch(r"\d{1,4}(/[1-9]\d{0,3}|\.\d{1,4})?", text):
        raise ValueError(f"--stride must be a number such as 2 or 3/2, not {text!r}.")
    return Fraction(text)


def _sizes(text: str) -> int | tuple[int, ...]:
    if not re.fullmatch(r"\d{1,15}(,\d{1,15})*", text):
        raise ValueError(f"--hidden must be a number, or numbers such as 500,1000, not {text!r}.")
    sizes = tuple(map(int, text.split(",")))
    return sizes if len(sizes) > 1 else sizes[0]


def _types(text: str) -> str | dict[str | int, str]:
    if "=" not in text:
        return text
    pairs = (item.rpartition("=") for item in text.split(","))
    return {int(name) if name.isdigit() else name: kind for name, _, kind in pairs}


def _print_json(facts: dict[str, Any]) -> None:
    finite = {k: None if isinstance(v, float) and math.isinf(v) else v for k, v in facts.items()}
    print(json.dumps(finite))


@app.command()
def demo(
    out: Annotated[Path, Option(help="A folder for pictures.")] = Path("boltzkit-demo"),
) -> None:
    """Learn scikit-learn's digits and the bouncing balls, and draw the results."""
    out.mkdir(parents=True, exist_ok=True)
    from boltzkit.cli.demo import learn_balls, learn_digits

    learn_digits(out)
    learn_balls(out)


@app.command()
def fit(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file, a .safetensors.")],
    model: Literal["rbm", "dbn", "dbm", "trbm", "crbm", "rtrbm", "rnnrbm", "wrbm"] = "rbm",
    hidden: Annotated[
        str | None, Option(help="Hidden units, or a deep model's as 500,1000.")
    ] = None,
    visible: Annotated[
        str | None, Option(help="A unit type for all columns, or some as NAME=TYPE,NAME=TYPE.")
    ] = None,
    hidden_units: Literal["bernoulli", "spin", "gaussian", "relu"] | None = None,
    covariance: Literal["full", "diagonal"] | None = None,
    order: Annotated[Count, Option(help="Past frames that the links reach.")] = None,
    connections: Annotated[str | None, Option(help="A TRBM's links, such as vv,vh,hh.")] = None,
    cell: Annotated[Literal["gru", "lstm"] | None, Option(help="An RNNRBM's cell.")] = None,
    stride: Annotated[str | None, Option(help="A WRBM's stride, such as 2 or 3/2.")] = None,
    transpose: Annotated[bool, Option("--transpose", help="Augment piano rolls.")] = False,
    max_time: Annotated[float | None, Option(help="Seconds to train for.")] = None,
    epochs: Count = None,
    valid: Annotated[str | None, Option(help="Held-out data. [default: part of DATA]")] = None,
    solver: Literal["pcd", "cd"] | None = None,
    learning_rate: float | None = None,
    batch_size: Count = None,
    gibbs_steps: Count = None,
    weight_decay: float | None = None,
    seed: int = 0,
    resume: Annotated[bool, Option("--resume", help="Go on with an interrupted fit.")] = False,
    device: str = "auto",
    jobs: Jobs = None,
) -> None:
    """Train a model. Settings that are left out are chosen for the data.

    Example: boltzkit fit mnist.npz:train_x --hidden 500 --max-time 60 -o mnist.safetensors
    """
    from boltzkit.cli.files import check_output, read_data, say

    check_output(output, [".safetensors"], data, valid)
    checkpoint = output.with_name(output.name + ".checkpoint")
    if resume and not checkpoint.exists():
        say(f"There is no checkpoint at {checkpoint}, so the fit starts from the beginning.")
    options = {
        "n_components": hidden and _sizes(hidden), "max_time": max_time, "n_iter": epochs,
        "solver": solver,
        "learning_rate": learning_rate, "batch_size": batch_size, "n_gibbs_steps": gibbs_steps,
        "weight_decay": weight_decay, "random_state": seed, "device": device, "n_jobs": jobs,
        "order": order, "connections": connections and tuple(connections.split(",")), "cell": cell,
        "visible": visible and _types(visible), "hidden": hidden_units, "covariance": covariance,
        "stride": stride and _fraction(stride),
        "augment": boltzkit.augment.Transpose() if transpose else None,
    }  # fmt: skip
    given = {name: value for name, value in options.items() if value is not None}
    estimator = getattr(boltzkit, model.upper())(checkpoint=checkpoint)
    if foreign := given.keys() - estimator.get_params().keys():
        raise ValueError(f"--{min(foreign)} does not apply to --model {model}.")
    train = read_data(data, estimator.set_params(**given))
    extra = train.options()
    if valid is not None:
        held_out = read_data(valid, estimator, train)
        extra |= {"X_valid": held_out.values} | held_out.options("valid_")
    if not resume and checkpoint.exists():
        kept = checkpoint.replace(f"{checkpoint}.old")
        say(f"Starting afresh. An unfinished fit was here, and is now {kept}.")
    try:
        estimator.fit(train.values, resume=resume, **extra)
    except KeyboardInterrupt:
        if checkpoint.exists():
            say(f"Stopped. {checkpoint} is a usable model; add --resume to go on.")
        raise
    estimator.save(output)
    checkpoint.unlink()
    if hasattr(estimator, "layout_") and not sys.stderr.isatty():
        say(f"Read {estimator.layout_}")
    curve = estimator.history_
    note = (
        f"; held-out log-likelihood about {curve[-1]['log_likelihood']:.2f} nats" if curve else ""
    )
    say(f"Wrote {output} after {estimator.n_updates_:,} updates{note}")


@app.command()
def score(model: Model, data: Data, as_json: Json = False, jobs: Jobs = None) -> None:
    """Print the mean log-likelihood of a row or a frame of DATA, in nats."""
    from boltzkit.cli.files import read_data

    estimator = _load(model, jobs)
    given = read_data(data, estimator)
    result = estimator.log_likelihood(given.values, **given.options())
    if as_json:
        facts = asdict(result)
        _print_json({"log_likelihood": facts.pop("value")} | facts)
    else:
        print(
            f"log-likelihood {result.value:.3f} +/- {result.stderr:.3f} nats ({result.method}); "
            f"n = {result.n:,}, sampling error of the data {result.data_stderr:.3f}"
        )


@app.command()
def sample(
    model: Model,
    output: Output,
    n: Annotated[Count, Option("-n", min=1, help="[default: 100 rows, or 4 sequences]")] = None,
    frames: Annotated[int, Option(help="The length of a sampled sequence.")] = 100,
    seed: Annotated[int | None, Option(help="[default: the model's]")] = None,
    jobs: Jobs = None,
) -> None:
    """Draw samples, and write them as data, a picture or a GIF."""
    from boltzkit import io, plotting
    from boltzkit.cli import files

    estimator = _load(model, jobs)
    if files.is_sequential(estimator):
        files.check_sequence_output(output, estimator, model)
        files.write_sequences(
            output, estimator, estimator.sample(n or 4, frames, random_state=seed)
        )
        return
    files.check_output(output, io.WRITABLE + plotting.PICTURES, model)
    samples = estimator.sample(n or 100, random_state=seed)
    if output.suffix.lower() in plotting.PICTURES:
        plotting.save(plotting.samples(estimator, samples), output)
    else:
        io.write(output, samples)


@app.command()
def transform(model: Model, data: Data, output: Output, jobs: Jobs = None) -> None:
    """Write the hidden features of DATA."""
    from boltzkit import io
    from boltzkit.cli import files

    files.check_output(output, io.WRITABLE, model, data)
    estimator = _load(model, jobs)
    given = files.read_data(data, estimator)
    prefix = type(estimator).__name__.lower()
    names = [f"{prefix}{unit}" for unit in range(estimator._n_features_out)]
    if files.is_sequential(estimator):
        files.write_sequences(
            output, estimator, estimator.transform(files.as_list(given)), given, names
        )
    else:
        files.write_rows(output, estimator.transform(given.values), names, given.passed)


@app.command()
def impute(model: Model, data: Data, output: Output, jobs: Jobs = None) -> None:
    """Write DATA with its gaps filled."""
    from boltzkit import io
    from boltzkit.cli import files

    files.check_output(output, io.WRITABLE, model, data)
    estimator = _load(model, jobs)
    given = files.read_data(data, estimator)
    if files.is_sequential(estimator):
        files.write_sequences(output, estimator, estimator.impute(files.as_list(given)), given)
    else:
        filled = estimator.impute(given.values)
        files.write_rows(output, filled, files.names_of(filled), given.passed)


@app.command()
def forecast(
    model: Model,
    data: Data,
    output: Output,
    frames: Annotated[int, Option(help="How far to look ahead.")] = 50,
    jobs: Jobs = None,
) -> None:
    """Write the mean of the frames that follow each sequence of DATA."""
    from boltzkit.cli import files

    estimator = _load(model, jobs)
    if not hasattr(estimator, "forecast"):
        raise ValueError(f"{model} is not a causal model. Fit a trbm, crbm, rtrbm or rnnrbm.")
    files.check_sequence_output(output, estimator, model, data)
    given = files.read_data(data, estimator)
    futures = estimator.forecast(files.as_list(given), frames)
    files.write_sequences(output, estimator, futures, given.for_future())


@app.command()
def denoise(model: Model, data: Data, output: Output, rounds: int = 1, jobs: Jobs = None) -> None:
    """Write the likely clean form of each sequence of DATA."""
    from boltzkit.cli import files

    estimator = _load(model, jobs)
    files.check_sequence_output(output, estimator, model, data)
    given = files.read_data(data, estimator)
    files.write_sequences(
        output, estimator, estimator.denoise(files.as_list(given), n_rounds=rounds), given
    )


@app.command()
def plot(
    model: Model, output: Output, kind: Literal["filters", "links", "curve"] = "filters"
) -> None:
    """Draw a model's filters, its links from frame to frame, or its learning curve."""
    from boltzkit import plotting
    from boltzkit.cli.files import check_output

    check_output(output, plotting.PICTURES, model)
    draw: Any = {
        "filters": plotting.filters,
        "links": plotting.lag_links,
        "curve": plotting.learning_curve,
    }[kind]
    plotting.save(draw(_load(model)), output)


@app.command()
def info(model: Model, as_json: Json = False) -> None:
    """Describe a model file."""
    from boltzkit.estimators.saving import summary

    facts = summary(boltzkit.load(model))
    if as_json:
        _print_json(facts)
        return
    for name, value in facts.items():
        print(f"{name:24}{json.dumps(value) if isinstance(value, dict | list | tuple) else value}")
