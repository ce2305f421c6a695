"""Commands that turn data into features, predictions and rankings."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from boltzkit.cli.options import (
    Device,
    Jobs,
    Json,
    Layer,
    Model,
    OptionalOutputs,
    Outputs,
    Rows,
    Sources,
    given,
    names,
)


def transform(
    model: Model,
    data: Sources,
    outputs: Outputs,
    layer: Layer = None,
    rows: Rows = None,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Write the hidden features or the codes of DATA.

    boltzkit transform people.safetensors people.xlsx -o features.csv
    """
    from boltzkit import io
    from boltzkit.cli import destinations, reading, writing

    destinations.check(outputs, destinations.NUMBERS, model, data)
    estimator = reading.load(model, jobs, device)
    encode = reading.method_of(estimator, "transform", "a model with hidden features")
    named = reading.arguments_for(encode, layer=("layer", layer))
    source = reading.read(data, estimator, rows)
    if not reading.is_sequential(estimator):
        result = writing.results_for(source, encode(source.values, **named))
    else:
        each = encode(source.sequences(), **named, **given(inputs=source.inputs))
        is_coarser = sum(map(len, each)) != len(source)
        result = writing.sequences_like(source, each) if is_coarser else source
        result = writing.results_for(result, io.join(each))
    for output in outputs:
        is_table = output.suffix.lower() in destinations.TABLES
        io.write(output, writing.named_features(estimator, result) if is_table else result)


def predict(
    model: Model,
    data: Sources,
    outputs: OptionalOutputs = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add those of each class or rating.")
    ] = False,
    examples: Annotated[
        str | None, Option(help="For a one-shot model: a few labelled cases of new classes.")
    ] = None,
    rows: Rows = None,
    as_json: Json = False,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Predict each row's target or rating, or each frame from the frames before it.

    boltzkit predict reader.safetensors digits --probabilities -o classes.csv
    boltzkit predict pump.safetensors pump.csv -o expected.csv
    """
    from boltzkit.cli import answers, destinations, reading, writing

    estimator = reading.load(model, jobs, device)
    is_series = hasattr(estimator, "predict_next")
    formats = destinations.case_formats(estimator) if is_series else destinations.NUMBERS
    destinations.check(outputs, formats, model, data, examples)
    if not is_series:
        reading.method_of(estimator, "predict", "a causal model, or one fitted with a target")
    if probabilities:
        reading.method_of(estimator, "predict_proba", "a classifier or a model of ratings")
    source = reading.read(data, estimator, rows)
    if examples is not None:
        adapt = reading.method_of(estimator, "adapt", "a one-shot model")
        estimator = adapt(*reading.labelled(reading.read(examples, estimator)))
    if not is_series:
        writing.deliver(answers.predictions(estimator, source, probabilities), outputs, as_json)
        return
    result = replace(source, values=estimator.predict_next(source.values, **reading.layout(source)))
    writing.write_cases(outputs or [], estimator, result)
    if as_json or not outputs:
        writing.deliver(result, None, as_json)


def recommend(
    model: Model,
    users: Annotated[
        list[str] | None, Option("--user", help="Joined by commas.", show_default="every user")
    ] = None,
    ratings: Annotated[
        str | None, Option(help="The ratings of new users, in a table like that of the fit.")
    ] = None,
    n: Annotated[int, Option("-n", min=1, help="Items for each user.")] = 10,
    outputs: OptionalOutputs = None,
    as_json: Json = False,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """List the best items that each user has not rated.

    boltzkit recommend films.safetensors --user 7 -n 5
    boltzkit recommend films.safetensors -o everyone.csv
    """
    from boltzkit.cli import answers, destinations, reading, writing

    destinations.check(outputs, destinations.TABLES, model, ratings)
    estimator = reading.load(model, jobs, device)
    reading.method_of(estimator, "recommend", "a model of ratings, from fit --model ratings")
    if users and ratings:
        raise ValueError("Give --user or --ratings, not both.")
    if ratings is None:
        table = answers.for_users(estimator, names(users), n)
    else:
        table = answers.for_newcomers(estimator, reading.read(ratings, estimator), n)
    writing.deliver(table, outputs, as_json)


def search(
    model: Model,
    data: Sources,
    among: Annotated[
        str | None,
        Option("--in", help="The data to search.", show_default="a hashing model's own index"),
    ] = None,
    n: Annotated[int, Option("-n", min=1, help="Matches for each query.")] = 10,
    radius: Annotated[
        float | None, Option(min=0, help="Every match this near, in bits for a hash code.")
    ] = None,
    outputs: OptionalOutputs = None,
    rows: Rows = None,
    as_json: Json = False,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Find the rows whose codes are nearest to that of each row of DATA.

    boltzkit search news.safetensors queries.txt --in news.txt -n 3
    """
    from boltzkit.cli import answers, destinations, reading, writing

    destinations.check(outputs, destinations.TABLES, model, data, among)
    estimator = reading.load(model, jobs, device)
    if reading.is_sequential(estimator) or not hasattr(estimator, "transform"):
        raise ValueError(f"search needs a model that gives each row a code, and {model} does not.")
    if among is None and not hasattr(estimator, "kneighbors"):
        raise ValueError("Only a hashing model has an index. Name the data to search with --in.")
    queries = reading.read(data, estimator, rows)
    corpus = None if among is None else reading.read(among, estimator)
    writing.deliver(answers.matches(estimator, queries, corpus, n, radius), outputs, as_json)
