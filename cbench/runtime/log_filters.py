"""Filters for the messages of the `cbench` logger."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("cbench")


@contextmanager
def deduplicate_logs() -> Iterator[None]:
    """Suppress repeated log messages, such as those that many runs log about the same data."""
    logged_messages: set[str] = set()

    def is_first_occurrence(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        is_new = message not in logged_messages
        logged_messages.add(message)
        return is_new

    logger.addFilter(is_first_occurrence)
    try:
        yield
    finally:
        logger.removeFilter(is_first_occurrence)
