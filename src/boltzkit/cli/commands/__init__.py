"""The commands, in the order of --help."""

from typing import Any

import typer

from boltzkit.cli.commands import generating, inspecting, predicting, scoring, tours, training
from boltzkit.cli.process import with_libraries

app = typer.Typer(
    help="""Boltzmann machines that need no tuning and report a real likelihood.

    Files are read and written by their extension. Each command's --help has more examples.

    boltzkit fit people.xlsx -o people.safetensors
    boltzkit impute people.safetensors people.xlsx -o filled.xlsx
    """,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
)

_PANELS: dict[str, list[Any]] = {
    "Make a model": [training.fit, training.from_weights],
    "Judge data and models": [scoring.score, scoring.compare, scoring.watch],
    "Generate": [generating.sample, generating.impute, generating.forecast, generating.denoise],
    "Apply": [predicting.transform, predicting.predict, predicting.recommend, predicting.search],
    "Look inside": [inspecting.info, inspecting.plot, inspecting.call],
    "Try it out": [tours.demo, tours.examples, tours.thesis],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(with_libraries(_command))
