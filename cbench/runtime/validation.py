"""Validation of the integer options that are common to several commands."""

from numbers import Integral

from cbench.errors import CbenchError

# The largest seed that NumPy's global generator accepts.
MAX_SEED = 2**32 - 1


def validate_seed(seed: int) -> None:
    """Raise CbenchError unless `seed` is an int from 0 to `MAX_SEED`."""
    if not isinstance(seed, int) or not 0 <= seed <= MAX_SEED:
        raise CbenchError(f"Invalid seed {seed!r}: expected an integer from 0 to {MAX_SEED}.")


def validate_count(option: str, count: object) -> None:
    """Check that an optional count, such as a number of jobs, is a positive integer.

    Args:
        option: The name of the option or parameter, for the error message.
        count: The value of `option`. None and NumPy integers are valid, and bools are not.

    Raises:
        CbenchError: `count` is not an integer, or is less than 1.
    """
    if count is None:
        return
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise CbenchError(f"Invalid {option} {count!r}: expected an integer of at least 1.")
