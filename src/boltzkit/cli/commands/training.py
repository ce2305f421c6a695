"""Commands that make a model."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

import boltzkit
from boltzkit.cli import models, options
from boltzkit.cli.options import (
    Device,
    FalseAlarms,
    Jobs,
    Json,
    NewModel,
    Rows,
    Settings,
    Smooth,
    Sources,
    Target,
    given,
    names,
)
from boltzkit.cli.printing import print_json, stop_holding
from boltzkit.storage import ranks

Count = int | None
Real = float | None
Text = str | None
Texts = list[str] | None


def _panel(title: str) -> Any:
    return lambda text, *flags, **more: Option(*flags, help=text, rich_help_panel=title, **more)


_model, _table, _media, _training = map(
    _panel, ("Model", "Tables", "Text, alignments, images and recordings", "Training")
)


def fit(
    data: Sources,
    output: NewModel,
    model: Annotated[
        models.Kind | None,
        _model(", ".join(models.CLASSES), metavar="KIND", show_default="chosen for the data"),
    ] = None,
    hidden: Annotated[Text, _model("Hidden units, or a deep model's as 500,1000.")] = None,
    layers: Annotated[Text, _model("A stack's KIND:HIDDEN:STRIDE, as wrbm:200:2,trbm:200.")] = None,
    fine_tune: Annotated[Text, _model("contrastive-wake-sleep, wake-sleep or none.")] = None,
    visible: Annotated[
        Text, _model("A unit type for all columns, or some as NAME=TYPE,NAME=TYPE.")
    ] = None,
    hidden_units: Annotated[Text, _model("bernoulli, spin, gaussian or relu.")] = None,
    covariance: Annotated[Text, _model("Of real columns: full or diagonal.")] = None,
    order: Annotated[Count, _model("Past frames that the links reach.")] = None,
    connections: Annotated[Text, _model("A TRBM's links, such as vv,vh,hh.")] = None,
    cell: Annotated[Text, _model("An RNNRBM's: gru or lstm.")] = None,
    stride: Annotated[Text, _model("A WRBM's, such as 2 or 3/2.")] = None,
    edges: Annotated[Text, _model("A file with a machine's pairs of linked units.")] = None,
    bits: Annotated[Count, _model("The length of a hash code.")] = None,
    columns: Annotated[Texts, _table("Those to model, joined by commas.")] = None,
    drop: Annotated[Texts, _table("Columns to leave out of the model.")] = None,
    weight: Annotated[Text, _table("The column of each row's weight.")] = None,
    group: Annotated[Text, _table("A column of groups, which are held out whole.")] = None,
    time: Annotated[Text, _table("The column of times, which orders frames.")] = None,
    sequence: Annotated[Text, _table("A column that splits rows into sequences.")] = None,
    inputs: Annotated[Texts, _table("Columns that a causal model is given as known.")] = None,
    header: Annotated[bool | None, _table("Whether the first row holds names.")] = None,
    words: Annotated[Count, _media("The vocabulary's size.", min=1, show_default="2000")] = None,
    stop_words: Annotated[bool, _media("Leave out the commonest English words.")] = True,
    identity: Annotated[
        float, _media("Aligned sequences this alike share their weight. 0 turns that off.")
    ] = 0.8,
    size: Annotated[Text, _media("A frame's longer side, or WIDTHxHEIGHT.")] = None,
    colour: Annotated[bool, _media("Keep colours.", "--colour")] = False,
    rate: Annotated[Real, _media("Frames a second of MIDI, video and sound.")] = None,
    transpose: Annotated[bool, _media("Learn music in all keys.", "--transpose")] = False,
    max_time: Annotated[Real, _training("Seconds to train for.")] = None,
    epochs: Annotated[Count, _training("Passes over the data.")] = None,
    valid: Annotated[Text, _training("Held-out data.", show_default="part of DATA")] = None,
    unlabeled: Annotated[Text, _training("More rows, which have no target.")] = None,
    solver: Annotated[Text, _training("pcd, cd, mcmc-mle or pseudo-likelihood, say.")] = None,
    sampler: Annotated[Text, _training("gibbs, parallel-tempering or adaptive, say.")] = None,
    learning_rate: Annotated[Real, _training("Adam's peak rate.")] = None,
    batch_size: Annotated[Count, _training("Rows or sequences an update.")] = None,
    gibbs_steps: Annotated[Count, _training("Sweeps an update.")] = None,
    weight_decay: Annotated[Real, _training("The L2 penalty.")] = None,
    seed: Annotated[int, _training("Repeats a fit, unless --max-time is set.")] = 0,
    resume: Annotated[bool, _training("Go on with an interrupted fit.", "--resume")] = False,
    progress: Annotated[bool, _training("Log progress off a terminal too.", "--progress")] = False,
    rows: Rows = None,
    target: Target = None,
    alarm: FalseAlarms = None,
    smooth: Smooth = None,
    settings: Settings = None,
    as_json: Json = False,
    device: Device = "auto",
    jobs: Jobs = None,
) -> None:
    """Train a model. Settings that are left out are chosen for the data.

    boltzkit fit people.xlsx -o people.safetensors
    boltzkit fit digits --target folder -o reader.safetensors
    boltzkit fit pump.csv --time time --rows :400 --alarm 0.01 -o pump.safetensors
    boltzkit fit tunes --max-time 60 -o tunes.safetensors
    """
    from boltzkit import io
    from boltzkit.cli import destinations, training
    from boltzkit.estimators.saving import summary

    if progress:
        stop_holding()
    destinations.check([output], destinations.MODEL_FILES, data, valid, unlabeled, edges)
    arguments = given(
        n_components=hidden and options.sizes(hidden), layers=layers, fine_tune=fine_tune,
        visible=visible and options.types(visible), hidden=hidden_units, covariance=covariance,
        order=order, connections=connections and tuple(connections.split(",")), cell=cell,
        stride=stride and options.fraction(stride), edges=edges and io.read(edges), n_bits=bits,
        augment=boltzkit.augment.Transpose() if transpose else None, max_time=max_time,
        n_iter=epochs, solver=solver, sampler=sampler, learning_rate=learning_rate,
        batch_size=batch_size, n_gibbs_steps=gibbs_steps, weight_decay=weight_decay,
        random_state=seed, device=device, n_jobs=jobs, verbose=progress or None,
    ) | options.settings(settings)  # fmt: skip
    reading = given(
        columns=names(columns), drop=names(drop), weight=weight, group=group, time=time,
        sequence=sequence, inputs=names(inputs), has_header=header, n_words=words,
        size=size and options.frame_size(size), colour=colour or None, rate=rate,
    ) | ({} if stop_words else {"stop_words": None})  # fmt: skip
    plan = training.Plan(
        data, model and str(model), arguments, reading, rows, target, valid, unlabeled, identity,
        alarm, smooth,
    )  # fmt: skip
    fitted = training.train(plan, output, resume)
    if as_json and ranks.is_first():
        print_json(summary(fitted))


def from_weights(
    arrays: Annotated[
        list[str],
        Argument(
            metavar="ARRAY",
            help="An RBM's weights and its visible and hidden biases, or couplings and fields.",
        ),
    ],
    output: NewModel,
    model: Literal["rbm", "machine"] = "rbm",
    settings: Settings = None,
) -> None:
    """Make a model from arrays of weights, such as an Ising model's.

    boltzkit from-weights couplings.npy fields.npy --model machine -o ising.safetensors
    """
    import numpy as np

    from boltzkit import io
    from boltzkit.cli import destinations

    destinations.check([output], destinations.MODEL_FILES, arrays)
    if len(arrays) != (n_needed := 3 if model == "rbm" else 2):
        raise ValueError(f"--model {model} is made from {n_needed} arrays, not {len(arrays)}.")
    arguments = {"random_state": 0} | options.settings(settings)
    weights, *biases = map(io.read, arrays)
    built = models.build(model, arguments)
    built.from_weights(weights, *map(np.ravel, biases), **arguments).save(output)
