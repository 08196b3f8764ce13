"""The thread pool for work that releases the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

# Additional threads contend for the disk and the GIL.
IO_THREAD_COUNT = min(os.process_cpu_count() or 1, 4)


def map_in_threads[A, B](
    function: Callable[[A], B], arguments: Sequence[A], thread_count: int
) -> list[B]:
    """Call `function` on each element of `arguments`, concurrently.

    With one thread or one argument, the calls run in the calling thread.

    Args:
        function: The function to call. An exception that it raises propagates to the caller.
        arguments: The argument of each call.
        thread_count: The maximum number of concurrent calls.

    Returns:
        The return values, in the order of `arguments`.
    """
    if min(thread_count, len(arguments)) <= 1:
        return [function(argument) for argument in arguments]
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(function, arguments))
