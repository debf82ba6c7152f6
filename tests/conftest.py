import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from benchmarks.measure import allocated_bytes

# The same examples on every run. `pytest --hypothesis-profile explore` draws new ones, and more of them.
settings.register_profile("explore", deadline=None, max_examples=500, suppress_health_check=[HealthCheck.too_slow])
settings.register_profile(
    "repeatable", settings.get_profile("explore"), max_examples=25, derandomize=True, database=None
)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True, scope="session")
def _one_thread_per_worker():
    import scipy.linalg  # noqa: F401  (loads both BLAS libraries, so that the limit reaches them)

    with threadpool_limits(1):
        yield


@pytest.fixture
def peak_bytes():
    """The most memory that a call holds at once."""

    def of(work):
        work()  # loads the kernels
        return allocated_bytes(work)

    return of
