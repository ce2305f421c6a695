"""Commands that show what a model holds."""

from dataclasses import asdict
from typing import Annotated, Literal

from typer import Argument, Option

import boltzkit
from boltzkit.cli import options
from boltzkit.cli.options import (
    Device,
    Jobs,
    Json,
    Model,
    OptionalOutputs,
    OptionalSources,
    Outputs,
    Rows,
    Settings,
    Target,
)
from boltzkit.cli.printing import print_facts

Picture = Literal[
    "filters", "links", "curve", "samples", "topics", "logo", "couplings", "activity", "codes",
    "check", "forecast", "surprise",
]  # fmt: skip


def info(model: Model, as_json: Json = False) -> None:
    """Describe a model file, and how it reads data.

    boltzkit info people.safetensors --json
    """
    from boltzkit import io
    from boltzkit.estimators.saving import summary

    estimator = boltzkit.load(model)
    usual, recipe = asdict(io.Recipe()), asdict(io.Recipe.of(estimator))
    reads = {name: value for name, value in recipe.items() if value and value != usual[name]}
    if "vocabulary" in reads and not as_json:
        reads["vocabulary"] = f"{len(reads['vocabulary']):,} words"
    print_facts(summary(estimator) | {"reads": reads}, as_json)


def plot(
    model: Model,
    outputs: Outputs,
    data: OptionalSources = None,
    kind: Annotated[
        Picture | None,
        Option(
            help="Of the model: filters, links, curve, samples, topics, logo or couplings. With "
            "DATA: check (samples against data), activity, codes, forecast or surprise.",
            metavar="KIND",
            show_default="chosen for the model",
        ),
    ] = None,
    unit: Annotated[int | None, Option(help="A logo of this hidden unit's weights.")] = None,
    target: Target = None,
    rows: Rows = None,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Draw what a model has learned, or how it sees DATA.

    boltzkit plot people.safetensors --kind curve -o curve.png
    boltzkit plot people.safetensors people.xlsx --kind check -o check.pdf
    """
    from boltzkit.cli import destinations, pictures, reading

    destinations.check(outputs, destinations.PICTURES, model, data)
    estimator = reading.load(model, jobs, device)
    given = reading.read(data, estimator, rows, target) if data else None
    pictures.write(outputs, estimator, kind, given, unit)


def call(
    model: Model,
    name: Annotated[
        str, Argument(metavar="METHOD", help="A method, or an attribute such as components_.")
    ],
    data: OptionalSources = None,
    outputs: OptionalOutputs = None,
    settings: Settings = None,
    arrays: Annotated[
        list[str] | None, Option("--array", metavar="NAME=FILE", help="An argument from a file.")
    ] = None,
    target: Target = None,
    rows: Rows = None,
    as_json: Json = False,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Call any other method of a model by its Python name, on DATA if it takes any.

    boltzkit call small.safetensors log_partition --set method=ais
    boltzkit call family.safetensors mutation_effects family.fasta --rows :1 -o effects.csv
    boltzkit call small.safetensors partial_fit digits.npz:test -o updated.safetensors
    """
    from boltzkit import io
    from boltzkit.cli import destinations, methods, reading

    files = options.pairs(arrays)
    estimator = reading.load(model, jobs, device)
    formats = methods.formats_for(estimator, name, bool(outputs))
    destinations.check(outputs, formats, model, data, list(files.values()))
    named = options.settings(settings) | {key: io.read(file) for key, file in files.items()}
    given = methods.read(estimator, name, data, rows, target) if data else None
    methods.deliver(
        estimator, name, methods.call(estimator, name, given, named), given, outputs, as_json
    )
