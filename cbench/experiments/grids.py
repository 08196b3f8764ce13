"""Reads the grids of a sweep from options or a TOML file, and expands them into runs."""

import logging
import tomllib
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, ValidationError

from cbench.errors import CbenchError, create_unknown_name_error
from cbench.formats.text import read_lines
from cbench.models.learner_spec import LearnerSpec
from cbench.registry.components import Learner, Similarity
from cbench.registry.params import map_setting_keys, validate_setting_keys
from cbench.registry.plugin_registry import Registry
from cbench.registry.shared_params import split_names
from cbench.runner.config import RunConfig
from cbench.runner.plan import find_dataset_for_learner
from cbench.runtime import files

logger = logging.getLogger("cbench")

MAX_SEED_COUNT = 10**4


def _split_on_commas(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _flatten_settings(table: Any, prefix: str = "") -> Any:
    """Map each dotted key to a list of values. TOML parses `owner.key = 1` as a nested table."""
    if not isinstance(table, Mapping):
        return table
    values_by_key: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            values_by_key |= _flatten_settings(value, f"{prefix}{key}.")
        elif isinstance(value, list | tuple | range):
            values_by_key[prefix + key] = value
        else:
            values_by_key[prefix + key] = [value]
    return values_by_key


Names = Annotated[tuple[str, ...], BeforeValidator(_split_on_commas)]
SettingValues = Annotated[list[Any], Field(min_length=1)]
Settings = Annotated[dict[str, SettingValues], BeforeValidator(_flatten_settings)]


class Grid(BaseModel):
    """Learners × kernels × parameters × seeds. Each field is an option of `cbench sweep`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    learner: Names = ()
    kernel: Names = ()
    set: Settings = {}
    seeds: StrictInt = Field(default=1, ge=1, le=MAX_SEED_COUNT)
    seed: StrictInt = 0
    dataset: str | None = None
    data: Path | None = None
    split: str | None = None
    fit_on: str = "train"
    metric: Names = ()
    backend: str = "auto"
    device: str = "auto"

    @classmethod
    def from_table(cls, table: Mapping[str, Any], error_prefix: str = "") -> Grid:
        """Validate a table of options.

        Args:
            table: The option values, by field name.
            error_prefix: The location of the table, which starts each error message.

        Returns:
            The grid.

        Raises:
            CbenchError: A key is unknown, or a value is invalid.
        """
        unknown_keys = sorted(table.keys() - cls.model_fields.keys())
        if unknown_keys:
            name_error = create_unknown_name_error("key", unknown_keys[0], cls.model_fields)
            raise CbenchError(f"{error_prefix}{name_error}")
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            first_error = error.errors()[0]
            key = ".".join(map(str, first_error["loc"]))
            raise CbenchError(
                f"{error_prefix}Invalid value {first_error['input']!r} for {key}: "
                f"{first_error['msg']}."
            ) from None

    def apply_overrides(self, overrides: Grid) -> Grid:
        """Return a copy of this grid with the fields and settings that `overrides` sets."""
        fields = {name: getattr(overrides, name) for name in overrides.model_fields_set}
        # An unqualified key overrides that parameter for every owner.
        inherited_settings = {
            key: values
            for key, values in self.set.items()
            if key.rpartition(".")[2] not in overrides.set
        }
        return self.model_copy(update={**fields, "set": inherited_settings | overrides.set})


def expand_sweep(registry: Registry, sweep_path: Path | None, overrides: Grid) -> list[RunConfig]:
    """Expand a sweep into its runs.

    Args:
        registry: The available components.
        sweep_path: A sweep file, if any. Each `[[grid]]` table overrides the top-level values.
        overrides: The options that override every value in the file.

    Returns:
        The options of each run, in grid order.

    Raises:
        CbenchError: The file is invalid, a name is unknown, or no run takes one of the settings.
    """
    defaults = Grid()
    file_grids: list[Grid] = []
    if sweep_path is not None:
        defaults, file_grids = _read_sweep_file(sweep_path)
    all_configs: list[RunConfig] = []
    all_known_keys: set[str] = set()
    for file_grid in file_grids or [Grid()]:
        grid = defaults.apply_overrides(file_grid).apply_overrides(overrides)
        configs, known_keys = _expand_grid(registry, grid)
        validate_setting_keys(file_grid.set, known_keys)
        all_configs += configs
        all_known_keys |= known_keys
    validate_setting_keys(defaults.apply_overrides(overrides).set, all_known_keys)
    return all_configs


def _read_sweep_file(path: Path) -> tuple[Grid, list[Grid]]:
    """Return the top-level values of a sweep file, and its `[[grid]]` tables."""
    try:
        document = tomllib.loads("\n".join(read_lines(path)))
    except (ValueError, RecursionError) as error:
        raise CbenchError(f"{path} is not valid TOML: {error}. Fix that line.") from None
    document = _normalise_keys(document, f"{path}: ")
    tables = document.pop("grid", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise CbenchError(
            f"{path}: the key 'grid' is not an array of tables; start each grid with the line "
            "[[grid]]."
        )
    defaults = _parse_grid(document, path.parent, f"{path}: ")
    file_grids = [
        _parse_grid(table, path.parent, f"{path}, grid {number}: ")
        for number, table in enumerate(tables, start=1)
    ]
    return defaults, file_grids


def _parse_grid(table: dict[str, Any], base_directory: Path, error_prefix: str) -> Grid:
    table = _normalise_keys(table, error_prefix)
    if isinstance(table.get("data"), str):
        table["data"] = base_directory / files.expand_path(table["data"])
    return Grid.from_table(table, error_prefix)


def _normalise_keys(table: dict[str, Any], error_prefix: str) -> dict[str, Any]:
    """Convert the keys of `table` to lower case, and replace hyphens with underscores."""
    normalised_table = {}
    for key, value in table.items():
        normalised_key = key.lower().replace("-", "_")
        if normalised_key in normalised_table:
            raise CbenchError(
                f"{error_prefix}The key {key!r} appears twice: keys are normalised to "
                f"{normalised_key!r}. Remove one."
            )
        normalised_table[normalised_key] = value
    return normalised_table


def _expand_grid(registry: Registry, grid: Grid) -> tuple[list[RunConfig], set[str]]:
    """Return the runs of `grid`, and every setting key that at least one of them accepts."""
    configs = []
    known_keys: set[str] = set()
    for learner in _resolve_learners(registry, grid):
        kernels: Sequence[str | None] = grid.kernel if learner.kernel and grid.kernel else [None]
        for kernel, values in product(kernels, product(*grid.set.values())):
            settings = dict(zip(grid.set, values, strict=True))
            learner_spec = LearnerSpec.from_name(registry, learner.name, kernel, settings)
            dataset = find_dataset_for_learner(registry, learner_spec, grid.dataset, grid.data)
            owners = [(dataset.name, dataset), *learner_spec.iter_param_owners()]
            accepted_keys = map_setting_keys({name: owner.params for name, owner in owners})
            known_keys.update(accepted_keys)
            params = {key: value for key, value in settings.items() if key in accepted_keys}
            for seed in range(grid.seed, grid.seed + grid.seeds):
                config = RunConfig(
                    learner=learner.name,
                    kernel=kernel,
                    dataset=dataset.name,
                    data_directory=grid.data,
                    split=grid.split,
                    fit_on=grid.fit_on,
                    params=params,
                    metrics=grid.metric,
                    seed=seed,
                    backend=grid.backend,
                    device=grid.device,
                )
                configs.append(config)
    return configs, known_keys


def _resolve_learners(registry: Registry, grid: Grid) -> list[Learner]:
    """Return the learners of `grid`, and validate its kernel names even if no learner uses them."""
    if not grid.learner:
        raise CbenchError(
            "No learner is specified. Pass --learner A,B, or set learner = [...] in a sweep file."
        )
    for kernel in grid.kernel:
        for name in split_names(kernel):
            registry.get_component(Similarity, name)
    learners = [registry.get_component(Learner, name) for name in grid.learner]
    if grid.kernel and not any(learner.kernel for learner in learners):
        learner_names = ", ".join(grid.learner)
        logger.info("None of %s takes a kernel, so --kernel has no effect.", learner_names)
    return learners
