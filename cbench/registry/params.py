"""Typed parameters. One declaration defines the `--set` keys, the help and the recorded values."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from cbench.errors import CbenchError, create_unknown_name_error


class Params(BaseModel):
    """The base class of a component's parameters, an immutable pydantic model.

    Each field of a subclass is a `--set` key, and the field's docstring is its help text.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )


@dataclass(frozen=True)
class Range:
    """The interval that `cbench tune` searches, as in `Annotated[float, Range(0.01, 1.0)]`.

    If both bounds are ints, only integers are sampled.

    Attributes:
        low: The inclusive lower bound.
        high: The inclusive upper bound.
        log: Whether to sample on a logarithmic scale.

    Raises:
        ValueError: `low` is not less than `high`, or `log` is set and `low` is not positive.
    """

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ValueError(f"{self} requires low < high and, if log=True, low > 0")


@dataclass(frozen=True, init=False)
class Choice:
    """The values that `cbench tune` samples, as in `Annotated[int, Choice(128, 256)]`.

    Args:
        first: The first value.
        *others: The remaining values.

    Attributes:
        values: All values, in argument order.
    """

    values: tuple[str | float | None, ...]

    def __init__(self, first: str | float | None, *others: str | float | None) -> None:
        object.__setattr__(self, "values", (first, *others))


def get_setting_keys(owner: str, field: str) -> set[str]:
    """Return the `--set` keys that refer to a parameter.

    Args:
        owner: The label of the component that declares the parameter, such as `a.b`.
        field: The parameter's name, such as `x`.

    Returns:
        The unqualified and the qualified keys, such as `x`, `a.x`, `b.x` and `a.b.x`.
    """
    return {field, *(f"{prefix}.{field}" for prefix in (owner, *owner.split(".")))}


def validate_setting_keys(keys: Iterable[str], known_keys: Collection[str]) -> None:
    """Raise CbenchError, with a suggestion, if one of `keys` is not in `known_keys`."""
    for key in keys:
        if key not in known_keys:
            is_qualified = "." in key
            choices = (choice for choice in known_keys if ("." in choice) == is_qualified)
            raise create_unknown_name_error("parameter", key, choices)


def map_setting_keys(owners: Mapping[str, type[Params]]) -> dict[str, list[tuple[str, str]]]:
    """Map each valid `--set` key to the parameters that it can refer to.

    Args:
        owners: The parameter class of each component, by label.

    Returns:
        The (owner, field) pairs of each key.
    """
    fields_by_key = defaultdict(list)
    for owner, params_class in owners.items():
        for field in params_class.model_fields:
            for key in get_setting_keys(owner, field):
                fields_by_key[key].append((owner, field))
    return dict(fields_by_key)


def resolve_params(
    owners: Mapping[str, type[Params]],
    settings: Mapping[str, Any],
    joint_owners: Collection[str] = (),
) -> dict[str, Params]:
    """Assign each setting to the component that declares it, and validate the values.

    Args:
        owners: The parameter class of each component, by label.
        settings: The values, by any key that `get_setting_keys` returns.
        joint_owners: The owners that one key may set together. A key that matches fewer
            parameters takes precedence. Any other key that matches several is ambiguous.

    Returns:
        The validated parameters of each owner.

    Raises:
        CbenchError: A key is unknown or ambiguous, a parameter is set twice, or a value is invalid.
    """
    fields_by_key = map_setting_keys(owners)
    validate_setting_keys(settings, fields_by_key)
    values_by_owner: dict[str, dict[str, Any]] = {owner: {} for owner in owners}
    match_counts: dict[tuple[str, str], int] = {}
    # More specific keys are applied later, so that they override the general ones.
    for key in sorted(settings, key=lambda key: -len(fields_by_key[key])):
        matching_fields = fields_by_key[key]
        if len(matching_fields) > 1 and not all(
            owner in joint_owners for owner, _ in matching_fields
        ):
            qualified_keys_text = " or ".join(
                f"{owner}.{field}" for owner, field in matching_fields
            )
            raise CbenchError(f"The parameter {key!r} is ambiguous. Use {qualified_keys_text}.")
        for owner, field in matching_fields:
            if match_counts.get((owner, field)) == len(matching_fields):
                raise CbenchError(f"{owner}.{field} is set twice. Remove one of the values.")
            values_by_owner[owner][field] = settings[key]
            match_counts[owner, field] = len(matching_fields)
    return {
        owner: _parse_params(owner, params_class, values_by_owner[owner])
        for owner, params_class in owners.items()
    }


def _parse_params(owner: str, params_class: type[Params], values: Mapping[str, Any]) -> Params:
    try:
        return params_class.model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
        field = str(first_error["loc"][0]) if first_error["loc"] else "the parameters"
        setting = f"{field}={values[field]}" if field in values else field
        raise CbenchError(
            f"Invalid value for {setting} of {owner}: {first_error['msg']}."
        ) from None
