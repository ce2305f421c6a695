"""Commands that need no files."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from boltzkit.cli.options import Jobs

Folder = Annotated[Path, Option(help="A folder for the files.")]


def demo(out: Folder = Path("boltzkit-demo")) -> None:
    """Learn scikit-learn's digits and the bouncing balls, and draw the results.

    boltzkit demo --out pictures
    """
    out.mkdir(parents=True, exist_ok=True)
    from boltzkit.cli.demo import learn_balls, learn_digits

    learn_digits(out)
    learn_balls(out)


def examples(out: Folder = Path("boltzkit-examples")) -> None:
    """Write the small made-up files that the manual and these examples use.

    boltzkit examples --out practice
    """
    from boltzkit.cli.examples import write_examples

    write_examples(out)


def thesis(
    out: Folder = Path("boltzkit-thesis"),
    names: Annotated[
        str, Option("--models", help="Any of these, joined by commas.")
    ] = "trbm,crbm,hidden-links,wrbm,multigrid,mixed",
    max_time: Annotated[
        float | None,
        Option(help="Seconds for a model.", show_default="180; no limit for the thesis's"),
    ] = None,
    optimiser: Literal["adam", "thesis"] = "adam",
    pretrain: Annotated[bool, Option(help="Train the layers one by one first.")] = True,
    jobs: Jobs = None,
) -> None:
    """Rerun the experiments of Sutskever's thesis: a table, sample GIFs and its figure 7.1.

    boltzkit thesis --models trbm,mixed --max-time 60
    """
    from boltzkit.cli.thesis import MODELS, Sizes, rerun

    if unknown := [name for name in names.split(",") if name not in MODELS]:
        raise ValueError(f"--models takes {', '.join(MODELS)}, not {unknown[0]!r}.")
    out.mkdir(parents=True, exist_ok=True)
    seconds = 180 if max_time is None and optimiser == "adam" else max_time
    options = {"optimiser": optimiser, "pretrain": pretrain, "n_jobs": jobs}
    rerun(out, names.split(","), seconds, Sizes(), **options)
