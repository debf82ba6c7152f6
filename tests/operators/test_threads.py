import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from fresnelops.operators import Aperture, Dense, PhaseCodes, PolarDictionary, SubsampledDft, WaveDictionary, chirps
from fresnelops.operators.threads import own_threads, shares, thread_count, threaded_map


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 2)
    with threadpool_limits(2):
        yield


def meet():
    """Returns only if two threads run at once."""
    barrier = threading.Barrier(2, timeout=30)
    return threaded_map(lambda item: (barrier.wait(), item, thread_count())[1:], "ab")


def test_a_cap_on_blas_keeps_the_work_in_the_calling_thread():
    with threadpool_limits(1):
        assert set(threaded_map(lambda _: threading.get_ident(), range(8))) == {threading.get_ident()}


@pytest.mark.usefixtures("two_threads")
def test_work_runs_side_by_side_with_blas_capped_meanwhile():
    assert meet() == [("a", 1), ("b", 1)]
    assert threaded_map(lambda count: threaded_map(str, range(count)), [2, 3]) == [["0", "1"], ["0", "1", "2"]]
    with pytest.raises(ZeroDivisionError):
        threaded_map(lambda divisor: 1 / divisor, [1, 0])
    assert thread_count() == 2


@pytest.mark.usefixtures("two_threads")
def test_own_threads_takes_the_cores_from_blas_and_gives_them_back():
    def of_blas():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    before = of_blas()
    assert all(counts <= {1} for counts in threaded_map(lambda _: of_blas(), range(2)))
    with own_threads(), own_threads():
        assert meet() == [("a", 1), ("b", 1)]
        assert of_blas() <= {1}
    assert of_blas() == before
    with threadpool_limits(1), own_threads():
        assert thread_count() == 1


@pytest.mark.usefixtures("two_threads")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system does not fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own():
    meet()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(meet).get(timeout=60) == [("a", 1), ("b", 1)]


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("batch", [1, 9])
def test_threads_do_not_change_a_single_bit(batch):
    rng, aperture = np.random.default_rng(0), Aperture(30_000, 28e9)
    for operator in (
        PolarDictionary(aperture, rings=6),
        WaveDictionary(aperture, chirps(np.linspace(-1, 1, 20), 0.01)),
        PhaseCodes(rng.integers(0, 4, (30_000, 20)), 2),
        SubsampledDft(30_000, 20),
    ):
        x = rng.standard_normal((operator.shape[1], batch))
        with threadpool_limits(1):
            alone = operator.H @ (operator @ x)
        np.testing.assert_array_equal(operator.H @ (operator @ x), alone)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("order", "CF")
def test_a_mid_sized_matrix_is_split_between_own_threads(order):
    rng = np.random.default_rng(0)
    matrix, x, y = (rng.standard_normal((*shape, 2)) @ [1, 1j] for shape in [(2001, 257), (257, 32), (2001, 32)])
    x, y = np.asarray(x, order=order), np.asarray(y, order=order)
    for operator in Dense(matrix), Dense(matrix).stored():
        with own_threads():
            np.testing.assert_allclose(operator @ x, matrix @ x)
            np.testing.assert_allclose(operator.H @ y, matrix.conj().T @ y)


@pytest.mark.parametrize(("count", "each"), [(0, 5), (7, 1), (3, 1 << 20), (1001, 1 << 10), (1 << 20, 64)])
def test_shares_cover_every_item_once(count, each):
    pieces = shares(count, each)
    assert 1 <= len(pieces) <= 16
    assert [0, *(piece.stop for piece in pieces)] == [*(piece.start for piece in pieces), count]


class LocalBlas(threading.local):
    """As MKL: a cap holds only in the thread that sets it."""

    num_threads = 2

    @property
    def lib_controllers(self):
        return [self]

    @contextmanager
    def limit(self, limits):
        before, self.num_threads = self.num_threads, limits
        yield
        self.num_threads = before


@pytest.mark.usefixtures("two_threads")
def test_caps_hold_where_each_thread_has_its_own(monkeypatch):
    blas, barrier = LocalBlas(), threading.Barrier(2, timeout=30)
    monkeypatch.setattr("fresnelops.operators.threads._blas", lambda: blas)
    assert threaded_map(lambda _: (barrier.wait(), blas.num_threads)[1], "ab") == [1, 1]

    def capped():
        with blas.limit(1):
            return thread_count()

    with own_threads(), ThreadPoolExecutor(1) as other:
        assert other.submit(capped).result() == 1


@pytest.mark.usefixtures("two_threads")
def test_without_a_known_blas_threads_are_used_only_on_request(monkeypatch):
    monkeypatch.setattr("fresnelops.operators.threads._blas", lambda: ThreadpoolController().select(prefix="none"))
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    assert thread_count() == 1
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    assert meet() == [("a", 1), ("b", 1)]
