"""The commands and their options."""

import inspect
import json
import math
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import boltzkit
from boltzkit.cli import models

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
Layer = Annotated[
    int | None, Option(help="A deep model's hidden layer, from 1, or -1 for the top.")
]
Count = int | None


def _load(path: Path, jobs: int | None = None) -> Any:
    model = boltzkit.load(path).set_params(n_jobs=jobs)
    if isinstance(model, boltzkit.RatingRBM):
        raise ValueError(f"{path} holds a RatingRBM, which works from Python: see boltzkit.load.")
    if model._coding.frame_kind:  # The model may come from a machine that has polars.
        model._coding = replace(model._coding, frame_kind="pandas")
    return model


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
def thesis(
    out: Annotated[Path, Option(help="A folder for the results.")] = Path("boltzkit-thesis"),
    names: Annotated[
        str, Option("--models", help="Any of these, joined by commas.")
    ] = "trbm,crbm,hidden-links,wrbm,multigrid,mixed",
    max_time: Annotated[
        float | None, Option(help="Seconds for a model. [default: 180; no limit for the thesis's]")
    ] = None,
    optimiser: Literal["adam", "thesis"] = "adam",
    pretrain: Annotated[bool, Option(help="Train the layers one by one first.")] = True,
    jobs: Jobs = None,
) -> None:
    """Rerun the experiments of Sutskever's thesis: a table, sample GIFs and its figure 7.1."""
    from boltzkit.cli.thesis import MODELS, Sizes, rerun

    if unknown := [name for name in names.split(",") if name not in MODELS]:
        raise ValueError(f"--models takes {', '.join(MODELS)}, not {unknown[0]!r}.")
    out.mkdir(parents=True, exist_ok=True)
    seconds = 180 if max_time is None and optimiser == "adam" else max_time
    options = {"optimiser": optimiser, "pretrain": pretrain, "n_jobs": jobs}
    rerun(out, names.split(","), seconds, Sizes(), **options)


@app.command()
def fit(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file, a .safetensors.")],
    model: Literal[
        "rbm", "dbn", "dbm", "trbm", "crbm", "rtrbm", "rnnrbm", "wrbm", "stack", "recursive"
    ] = "rbm",
    hidden: Annotated[
        str | None, Option(help="Hidden units, or a deep model's as 500,1000.")
    ] = None,
    layers: Annotated[
        str | None, Option(help="A stack's, as KIND:HIDDEN:STRIDE, such as wrbm:200:2,trbm:200.")
    ] = None,
    fine_tune: Literal["contrastive-wake-sleep", "wake-sleep", "none"] | None = None,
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
        "n_components": hidden and models.sizes(hidden), "max_time": max_time, "n_iter": epochs,
        "solver": solver, "layers": layers, "fine_tune": fine_tune, "checkpoint": checkpoint,
        "learning_rate": learning_rate, "batch_size": batch_size, "n_gibbs_steps": gibbs_steps,
        "weight_decay": weight_decay, "random_state": seed, "device": device, "n_jobs": jobs,
        "order": order, "connections": connections and tuple(connections.split(",")), "cell": cell,
        "visible": visible and models.types(visible), "hidden": hidden_units,
        "covariance": covariance, "stride": stride and models.fraction(stride),
        "augment": boltzkit.augment.Transpose() if transpose else None,
    }  # fmt: skip
    estimator = models.build(model, options)
    train = read_data(data, estimator)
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
def transform(
    model: Model, data: Data, output: Output, layer: Layer = None, jobs: Jobs = None
) -> None:
    """Write the hidden features of DATA."""
    from boltzkit import io
    from boltzkit.cli import files

    files.check_output(output, io.WRITABLE, model, data)
    estimator = _load(model, jobs)
    given = files.read_data(data, estimator)
    if layer is not None and "layer" not in inspect.signature(estimator.transform).parameters:
        raise ValueError(f"--layer needs a deep model, but {model} has one hidden layer.")
    is_sequential, options = (
        files.is_sequential(estimator),
        {"layer": layer} if layer is not None else {},
    )
    features = estimator.transform(
        files.as_list(given) if is_sequential else given.values, **options
    )
    prefix = type(estimator).__name__.lower()
    names = [f"{prefix}{unit}" for unit in range(features[0].shape[-1])]
    if is_sequential:
        files.write_sequences(output, estimator, features, given, names)
    else:
        files.write_rows(output, features, names, given.passed)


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
def denoise(
    model: Model, data: Data, output: Output, layer: Layer = 1, rounds: int = 1, jobs: Jobs = None
) -> None:
    """Write the likely clean form of each sequence of DATA."""
    from boltzkit.cli import files

    estimator = _load(model, jobs)
    files.check_sequence_output(output, estimator, model, data)
    given = files.read_data(data, estimator)
    files.write_sequences(
        output, estimator, estimator.denoise(files.as_list(given), layer, rounds), given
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
