"""The commands and their options."""

import json
import math
from dataclasses import asdict, replace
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
    return boltzkit.load(path).set_params(n_jobs=jobs)


def _print_json(facts: dict[str, Any]) -> None:
    finite = {k: None if isinstance(v, float) and math.isinf(v) else v for k, v in facts.items()}
    print(json.dumps(finite))


@app.command()
def demo(
    out: Annotated[Path, Option(help="A folder for pictures.")] = Path("boltzkit-demo"),
) -> None:
    """Learn scikit-learn's digits, and draw filters and samples."""
    out.mkdir(parents=True, exist_ok=True)
    from boltzkit.cli.demo import learn_digits

    learn_digits(out)


@app.command()
def fit(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file, a .safetensors.")],
    model: Literal["rbm"] = "rbm",
    hidden: Annotated[Count, Option(help="Hidden units. [default: 256]")] = None,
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
        "n_components": hidden, "max_time": max_time, "n_iter": epochs, "solver": solver,
        "learning_rate": learning_rate, "batch_size": batch_size, "n_gibbs_steps": gibbs_steps,
        "weight_decay": weight_decay, "random_state": seed, "device": device, "n_jobs": jobs,
    }  # fmt: skip
    given = {name: value for name, value in options.items() if value is not None}
    estimator = getattr(boltzkit, model.upper())(checkpoint=checkpoint, **given)
    train, held_out = (source and read_data(source)[0] for source in (data, valid))
    try:
        estimator.fit(train, X_valid=held_out, resume=resume)
    except KeyboardInterrupt:
        if checkpoint.exists():
            say(f"Stopped. {checkpoint} is a usable model; add --resume to go on.")
        raise
    estimator.save(output)
    checkpoint.unlink()
    curve = estimator.history_
    note = (
        f"; held-out log-likelihood about {curve[-1]['log_likelihood']:.2f} nats" if curve else ""
    )
    say(f"Wrote {output} after {estimator.n_updates_:,} updates{note}")


@app.command()
def score(model: Model, data: Data, as_json: Json = False, jobs: Jobs = None) -> None:
    """Print the mean log-likelihood of DATA, in nats."""
    from boltzkit.cli.files import read_data

    estimator = _load(model, jobs)
    result = estimator.log_likelihood(read_data(data, estimator)[0])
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
    n: Annotated[int, Option("-n", help="How many samples.")] = 100,
    seed: Annotated[int | None, Option(help="[default: the model's]")] = None,
    jobs: Jobs = None,
) -> None:
    """Draw samples, and write them as data or as a picture."""
    from boltzkit import io, plotting
    from boltzkit.cli.files import check_output

    check_output(output, io.WRITABLE + plotting.PICTURES, model)
    estimator = _load(model, jobs)
    if estimator._coding.frame_kind:  # The model may come from a machine that has polars.
        estimator._coding = replace(estimator._coding, frame_kind="pandas")
    samples = estimator.sample(n, random_state=seed)
    if output.suffix.lower() in plotting.PICTURES:
        plotting.save(plotting.samples(estimator, samples), output)
    else:
        io.write(output, samples)


@app.command()
def transform(model: Model, data: Data, output: Output, jobs: Jobs = None) -> None:
    """Write the hidden features of DATA."""
    from boltzkit import io
    from boltzkit.cli.files import check_output, read_data, write_rows

    check_output(output, io.WRITABLE, model, data)
    estimator = _load(model, jobs)
    values, passed = read_data(data, estimator)
    write_rows(output, estimator.transform(values), estimator.get_feature_names_out(), passed)


@app.command()
def plot(model: Model, output: Output, kind: Literal["filters", "curve"] = "filters") -> None:
    """Draw a model's filters or its learning curve."""
    from boltzkit import plotting
    from boltzkit.cli.files import check_output

    check_output(output, plotting.PICTURES, model)
    draw = {"filters": plotting.filters, "curve": plotting.learning_curve}[kind]
    plotting.save(draw(_load(model)), output)


@app.command()
def info(model: Model, as_json: Json = False) -> None:
    """Describe a model file."""
    from boltzkit.estimators.saving import summary

    facts = summary(_load(model))
    if as_json:
        _print_json(facts)
        return
    for name, value in facts.items():
        print(f"{name:24}{json.dumps(value) if isinstance(value, dict | list | tuple) else value}")
