"""The exception for invalid user input, and functions that build its messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

MAX_LISTED_NAMES = 3


class CbenchError(Exception):
    """An error in the data, the options or a plugin. The message names the cause and the fix."""


def create_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> CbenchError:
    """Create the error for an unknown name, with the most similar valid name as a suggestion.

    Args:
        kind: What the name identifies, such as "learner".
        name: The unknown name.
        choices: The valid names.

    Returns:
        The error, for the caller to raise.
    """
    choices_by_lowercase = {choice.lower(): choice for choice in sorted(choices)}
    sentences = [f"Unknown {kind} {name!r}."]
    if close_matches := get_close_matches(name.lower(), choices_by_lowercase, n=1):
        sentences.append(f"Did you mean {choices_by_lowercase[close_matches[0]]!r}?")
    if choices_by_lowercase:
        sentences.append(f"Choose from: {', '.join(choices_by_lowercase.values())}.")
    else:
        sentences.append("There are no valid names.")
    return CbenchError(" ".join(sentences))


def require_extra(module_name: str, extra: str, operation: str) -> None:
    """Check that an optional dependency is installed, without importing it.

    Args:
        module_name: The top-level module of the dependency.
        extra: The extra of cbench that installs it.
        operation: What requires it, as the subject of the error message.

    Raises:
        CbenchError: The module is not installed. The message contains the install command.
    """
    if not find_spec(module_name):
        raise CbenchError(
            f"{operation} needs the {extra} extra. In the checkout, run: pip install '.[{extra}]'"
        )


def format_names(names: Iterable[str]) -> str:
    """Format `names` for a message: the first three in sorted order, and a count of the others."""
    sorted_names = sorted(names)
    text = ", ".join(map(repr, sorted_names[:MAX_LISTED_NAMES]))
    omitted_count = len(sorted_names) - MAX_LISTED_NAMES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text
