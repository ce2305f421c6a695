"""The manual's examples run, and what it names exists."""

import inspect
import io
import re
import runpy
import shlex
from pathlib import Path
from unittest import mock

import pytest
import typer

from boltzkit.cli.commands import app
from boltzkit.estimators.base import Estimator
from boltzkit.inference.samplers import SAMPLERS
from boltzkit.units import HIDDEN_UNITS
from tests import test_units

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
# These use the files of `boltzkit examples`, and models of the default length.
GUIDES = [
    *sorted((DOCS / "guides").glob("*.md")),
    *(DOCS / f"{name}.md" for name in ("command-line", "files", "pictures", "ratings")),
]


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.fixture
def short_fits(monkeypatch):
    length = Estimator._length
    monkeypatch.setattr(
        Estimator, "_length", lambda *given: (min(length(*given)[0], 8), length(*given)[1])
    )


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if page in GUIDES:
        request.getfixturevalue("examples")
    if page in (PAGES[0], *GUIDES):
        request.getfixturevalue("short_fits")
    # The contributor's guide registers new parts.
    with mock.patch.dict(HIDDEN_UNITS), mock.patch.dict(SAMPLERS):
        exec(blocks(page, "python"), {"__name__": __name__})


@pytest.mark.parametrize(
    "law", [name for name in vars(test_units.TestUnitLaws) if re.match("test_(?!.*kernel)", name)]
)
def test_the_contributor_s_unit_type_keeps_the_laws(law):
    source, names = blocks(DOCS / "contributing.md", "python"), {"__name__": __name__}
    exec(source[: source.index("import numpy")], names)
    test = getattr(test_units.TestUnitLaws, law)
    if hasattr(test, "hypothesis"):
        test = test.hypothesis.inner_test
    values = {"self": None, "units": names["Ternary"](), "path": "torch"}
    values |= {"scale": 30, "n_frames": 2, "seed": 0}
    test(**{name: values[name] for name in inspect.signature(test).parameters})


@pytest.mark.parametrize(
    "page", [p for p in (PAGES[0], *GUIDES) if blocks(p, "sh")], ids=lambda p: p.name
)
def test_the_commands_run(page, run, short_fits, monkeypatch, request):
    if page in GUIDES:
        request.getfixturevalue("examples")
    for line in re.split(r"\n| && ", blocks(page, "sh")):
        line, _, source = line.partition("#")[0].partition(" < ")
        if line.startswith("cd "):
            monkeypatch.chdir(line.split()[1])
        elif line.startswith("boltzkit "):
            monkeypatch.setattr("sys.stdin", io.StringIO(source and Path(source).read_text()))
            run(line.removeprefix("boltzkit "))
            assert all(Path(name).stat().st_size for name in re.findall(r"-o (\S+)", line))


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_help_shows_examples_that_parse(name, run):
    command = typer.main.get_command(app).commands[name]
    lines = re.findall(rf"^\s*boltzkit {name} ([^<\n]*)", command.help, re.MULTILINE)
    assert lines
    for line in lines:
        assert not command.make_context(name, shlex.split(line)).args
    assert f"boltzkit {name} {lines[0].split()[0]}" in run(f"{name} --help").out


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                known = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in known, f"{page.name} links to {target}#{anchor}"


def test_the_map_of_the_papers_names_real_files():
    paths = re.findall(
        r"`(\w+/[\w.]+|\w+\.py)`", (DOCS / "papers.md").read_text().split("\n", 3)[3]
    )
    assert paths
    assert [path for path in paths if not (ROOT / "src/boltzkit" / path).exists()] == []


def test_the_reference_follows_the_docstrings():
    built = runpy.run_path(str(DOCS / "reference.py"))["build"]()
    assert built == (DOCS / "api.md").read_text(), "Run `make reference`."
