import threading

import pytest

from cbench.runtime import map_in_threads


def test_calls_run_concurrently_and_results_preserve_input_order():
    barrier = threading.Barrier(3, timeout=30)

    def square_after_barrier(value):
        barrier.wait()
        return value**2

    assert map_in_threads(square_after_barrier, range(6), 3) == [0, 1, 4, 9, 16, 25]


@pytest.mark.parametrize(("call_count", "thread_count"), [(3, 1), (1, 4), (0, 4)])
def test_single_thread_or_argument_runs_in_the_calling_thread(call_count, thread_count):
    thread_ids = map_in_threads(lambda _: threading.get_ident(), range(call_count), thread_count)
    assert thread_ids == [threading.get_ident()] * call_count


def test_worker_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda divisor: 1 / divisor, [1, 0, 2], 2)
