import pytest
from hypothesis import settings

from boltzkit.kernels.parallel import threads
from tests.oracle import digits

# The first example of a property may have to compile kernels.
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def all_cores():
    with threads(-1):
        yield


@pytest.fixture(scope="session")
def digits_model():
    from boltzkit import RBM

    return RBM(12, n_iter=60, random_state=0).fit(digits()[0])
