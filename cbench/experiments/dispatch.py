"""Assigns the runs of a sweep to Dask workers, and retries a run whose worker died."""

import logging
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from threading import Event
from time import sleep
from typing import Any

import distributed
from distributed import Client, Future

from cbench.errors import CbenchError
from cbench.experiments.worker import Failure, WorkerConfig, WorkItem, execute_on_worker
from cbench.runner.result_building import UnsavedResult

logger = logging.getLogger("cbench")

MAX_ATTEMPTS = 3
POLL_INTERVAL_SECONDS = 0.25
RESULT_TIMEOUT_SECONDS = 60


def dispatch_work_items(
    client: Client, work_items: Sequence[WorkItem], worker_config: WorkerConfig
) -> Iterator[tuple[int, UnsavedResult | Failure]]:
    """Compute the work items on the workers of `client`.

    This function assigns the runs instead of Dask, so that a worker has one run at a time, a
    rejected worker receives no further runs, and a crash counts only against the active run.

    Args:
        client: A connected client.
        work_items: The runs to compute.
        worker_config: The options that the runs share.

    Yields:
        The index of each work item with its outcome, in order of completion.

    Raises:
        CbenchError: The connection to the scheduler is lost.
    """
    pending_indices = deque(range(len(work_items)))
    crash_counts = Counter[int]()
    active_runs: dict[str, tuple[int, Future[Any]]] = {}
    rejection_reasons: dict[str, str] = {}
    completion_event = Event()
    had_workers = True
    while pending_indices or active_runs:
        addresses = _get_worker_addresses(client)
        for address, (index, future) in list(active_runs.items()):
            if not future.done() and address in addresses:
                continue
            del active_runs[address]
            outcome = _fetch_outcome(future, address, rejection_reasons)
            if outcome is None and address not in rejection_reasons:
                crash_counts[index] += 1
            if crash_counts[index] == MAX_ATTEMPTS:
                error_message = (
                    f"The worker died in {MAX_ATTEMPTS} attempts. The run may need more memory."
                )
                outcome = Failure(work_items[index].config, error_message)
            if outcome is None:
                pending_indices.appendleft(index)
            else:
                yield index, outcome
            addresses = _get_worker_addresses(client)

        idle_addresses = sorted(addresses - active_runs.keys() - rejection_reasons.keys())
        for address in idle_addresses[: len(pending_indices)]:
            index = pending_indices.popleft()
            future = client.submit(
                execute_on_worker, work_items[index], worker_config, workers=[address], pure=False
            )
            future.add_done_callback(lambda _: completion_event.set())
            active_runs[address] = (index, future)

        if active_runs:
            completion_event.wait(POLL_INTERVAL_SECONDS)
            completion_event.clear()
        elif pending_indices and addresses:
            error_message = f"Every worker was rejected. {rejection_reasons[min(addresses)]}"
            while pending_indices:
                index = pending_indices.popleft()
                yield index, Failure(work_items[index].config, error_message)
        elif pending_indices:
            if had_workers:
                logger.info("Waiting for a worker to join the scheduler.")
            sleep(POLL_INTERVAL_SECONDS)
        had_workers = bool(addresses)


def _get_worker_addresses(client: Client) -> set[str]:
    try:
        if client.status == "running":
            return set(client.nthreads())
    except OSError:
        pass
    raise CbenchError(
        "The connection to the scheduler was lost. Restart it, and repeat the sweep to compute "
        "the remaining runs."
    )


def _fetch_outcome(
    future: Future[Any], address: str, rejection_reasons: dict[str, str]
) -> UnsavedResult | Failure | None:
    """Return the outcome, or None if the worker died or was added to `rejection_reasons`."""
    try:
        if future.done():
            outcome: UnsavedResult | Failure = future.result(timeout=RESULT_TIMEOUT_SECONDS)
            return outcome
    except distributed.KilledWorker, distributed.CancelledError, TimeoutError:
        pass
    except Exception as error:  # A worker with another cbench version can raise any exception.
        rejection_reasons[address] = str(error) if isinstance(error, CbenchError) else repr(error)
        logger.warning("The worker %s was rejected. %s", address, rejection_reasons[address])
        return None
    finally:
        future.release()
    logger.warning("The worker %s died during a run.", address)
    return None
