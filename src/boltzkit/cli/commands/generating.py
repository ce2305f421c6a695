"""Commands that give data of the kind that the model was fitted on."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from boltzkit.cli.options import Device, Jobs, Layer, Model, Outputs, Rows, Seed, Sources

Known = Annotated[
    str | None, Option("--inputs", help="A table of the known inputs, a row for each new frame.")
]


def sample(
    model: Model,
    outputs: Outputs,
    n: Annotated[int | None, Option("-n", min=1, show_default="100 rows, or 4 sequences")] = None,
    frames: Annotated[
        int | None, Option(help="The length of a sequence.", show_default="100")
    ] = None,
    beta: Annotated[float | None, Option(help="The inverse temperature.")] = None,
    steps: Annotated[int | None, Option(help="Gibbs sweeps.")] = None,
    sampler: Annotated[str | None, Option(help="parallel-tempering or adaptive, say.")] = None,
    words: Annotated[int | None, Option(help="The length of a document.")] = None,
    known: Known = None,
    seed: Seed = None,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Draw samples, and write them in the format that went in, as numbers, or as a picture.

    boltzkit sample family.safetensors -n 50 -o new.fasta -o logo.png
    boltzkit sample tunes.safetensors -n 1 --frames 200 -o new.mid
    """
    from boltzkit import io
    from boltzkit.cli import destinations, futures, reading, writing

    estimator = reading.load(model, jobs, device)
    draw = reading.method_of(estimator, "sample", "a generative model")
    destinations.check(outputs, destinations.case_formats(estimator), model, known)
    is_series, recipe = reading.is_sequential(estimator), io.Recipe.of(estimator)
    n = n or (4 if is_series else 100)
    inputs, frames = futures.known_inputs(estimator, known, n, frames)
    named = reading.arguments_for(
        draw, frames=("n_frames", 100 if is_series and frames is None else frames),
        beta=("beta", beta), steps=("n_steps", steps), sampler=("sampler", sampler),
        words=("totals", words), inputs=("inputs", inputs), seed=("random_state", seed),
    )  # fmt: skip
    drawn = draw(n, **named)
    data = io.Data.joining(list(drawn), recipe) if is_series else io.Data(drawn, recipe=recipe)
    writing.write_cases(outputs, estimator, data)


def impute(
    model: Model,
    data: Sources,
    outputs: Outputs,
    draw: Annotated[bool, Option("--draw", help="Fill with samples, and not means.")] = False,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Write DATA with its gaps filled, and every other cell as it was.

    boltzkit impute people.safetensors people.xlsx -o filled.xlsx
    """
    from boltzkit.cli import destinations, reading, writing

    estimator = reading.load(model, jobs, device)
    fill = reading.method_of(estimator, "impute", "a generative model")
    destinations.check(outputs, destinations.case_formats(estimator), model, data)
    named = reading.arguments_for(fill, draw=("draw", draw or None))
    given = reading.read(data, estimator)
    filled = fill(given.values, **named, **reading.layout(given))
    for output in outputs:
        if given.table is not None and output.suffix.lower() in destinations.TABLES:
            from boltzkit.io.filled import write_filled

            write_filled(output, given, filled)
        else:
            writing.write_cases([output], estimator, replace(given, values=filled))


def forecast(
    model: Model,
    data: Sources,
    outputs: Outputs,
    frames: Annotated[int | None, Option(help="How far to look ahead.", show_default="50")] = None,
    samples: Annotated[
        int | None, Option(min=1, help="Write this many sampled futures, and not their mean.")
    ] = None,
    known: Known = None,
    rows: Rows = None,
    seed: Seed = None,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Write the frames that follow each sequence of DATA. A picture of a table has bands.

    boltzkit forecast pump.safetensors pump.csv --rows :400 -o next.csv -o next.png
    boltzkit forecast balls.safetensors balls.gif --frames 30 -o next.gif
    """
    from boltzkit.cli import destinations, futures, reading

    estimator = reading.load(model, jobs, device)
    reading.method_of(estimator, "forecast", "a causal model: trbm, crbm, rtrbm or rnnrbm")
    destinations.check(outputs, destinations.case_formats(estimator), model, data, known)
    futures.write(
        outputs, estimator, reading.read(data, estimator, rows), frames, samples, known, seed
    )


def denoise(
    model: Model,
    data: Sources,
    outputs: Outputs,
    layer: Layer = 1,
    rounds: int = 1,
    rows: Rows = None,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Write the likely clean form of each sequence of DATA.

    boltzkit denoise balls.safetensors balls.gif -o clean.gif
    """
    from boltzkit.cli import destinations, reading, writing

    estimator = reading.load(model, jobs, device)
    clean = reading.method_of(estimator, "denoise", "a sequence model")
    destinations.check(outputs, destinations.case_formats(estimator), model, data)
    given = reading.read(data, estimator, rows)
    values = clean(given.values, layer, rounds, **reading.layout(given))
    writing.write_cases(outputs, estimator, replace(given, values=values))
