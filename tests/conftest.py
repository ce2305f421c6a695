import contextlib
import itertools
import os
import shlex
import shutil
import signal

import pytest
import torch
from hypothesis import settings

from boltzkit import cli
from boltzkit.fitting import run as fitting
from boltzkit.kernels.parallel import threads
from boltzkit.learning.adam import Adam
from tests.oracle import digits

# The first example of a property may have to compile kernels.
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Only `-m gpu` uses CUDA. Otherwise Triton's kernels run under its interpreter."""
    if not config.option.markexpr.startswith("gpu"):
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")


@pytest.fixture(autouse=True, scope="session")
def hears_ctrl_c():
    """A shell makes its background jobs ignore it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, and `pytest -m gpu`")


@pytest.fixture
def all_cores():
    with threads(-1):
        yield


@pytest.fixture
def interrupt_at(monkeypatch):
    """A block that Ctrl-C ends after this many updates."""

    @contextlib.contextmanager
    def block(n_steps):
        step, counter = Adam.step, itertools.count()

        def counted(self, rate):
            if next(counter) == n_steps:
                signal.raise_signal(signal.SIGINT)
            step(self, rate)

        with monkeypatch.context() as patch:
            patch.setattr(fitting, "_CHORE_SECONDS", 0)
            patch.setattr(Adam, "step", counted)
            with pytest.raises(KeyboardInterrupt):
                yield

    return block


@pytest.fixture(scope="session")
def digits_model():
    from boltzkit import RBM

    return RBM(12, n_iter=60, random_state=0).fit(digits()[0])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a line of the command line in an empty folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        capsys.readouterr()
        ended = cli.run(shlex.split(line))
        printed = capsys.readouterr()
        assert ended == status, f"{line}\n{printed.err}"
        return printed

    return call


@pytest.fixture(scope="session")
def example_folder(tmp_path_factory):
    from boltzkit.cli.examples import write_examples

    write_examples(folder := tmp_path_factory.mktemp("examples"))
    return folder


@pytest.fixture
def examples(example_folder, tmp_path):
    """The files of `boltzkit examples`, in the folder that `run` works in."""
    shutil.copytree(example_folder, tmp_path, dirs_exist_ok=True)
