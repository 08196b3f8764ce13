"""Generation of a new plugin package from the templates."""

import re
import shlex
from pathlib import Path
from string import Template

from cbench.errors import CbenchError, create_unknown_name_error
from cbench.registry.plugin_registry import HOOK_NAMES, Registry
from cbench.runtime import files
from cbench.runtime.output_paths import validate_output_directory

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
# The options of the example `cbench run` command that is printed for each kind of plugin.
EXAMPLE_RUN_OPTIONS = {
    "learner": "--learner {}",
    "kernel": "--learner omks --kernel {}",
    "dataset": "--learner omks --dataset {}",
    "metric": "--learner omks --metric {}",
}


def new_plugin(name: str, *, kind: str = "learner", folder: str | Path | None = None) -> Path:
    """Write a working plugin package with tests, as `cbench plugin new` does.

    Args:
        name: The name of the new component.
        kind: The kind of component: `learner`, `kernel`, `dataset` or `metric`.
        folder: The output directory, which must be new or empty. By default `name`.

    Returns:
        The project directory, which contains `pyproject.toml`.

    Raises:
        CbenchError: If `kind` is unknown, `name` is invalid or already registered, or the output
            directory is not empty or not writable.
    """
    if kind not in EXAMPLE_RUN_OPTIONS:
        raise create_unknown_name_error("kind of plugin", kind, EXAMPLE_RUN_OPTIONS)
    _validate_name(name)
    project_directory = files.expand_path(name if folder is None else folder)
    _validate_project_directory(project_directory)
    # With only `cbench_` as the prefix, the name `video` would replace cbench-video itself.
    package = re.sub("[-_]+", "_", f"cbench_plugin_{name}")
    substitutions = {
        "name": name,
        "kind": kind,
        "package": package,
        "distribution": package.replace("_", "-"),
        "setup_commands": "\n".join(get_setup_commands(name, kind, Path())),
    }
    template_paths = [
        *TEMPLATE_DIRECTORY.glob("*.tmpl"),
        *(TEMPLATE_DIRECTORY / kind).glob("*.tmpl"),
    ]
    for template_path in template_paths:
        filename = template_path.stem
        output_directory = project_directory
        if filename.endswith(".py"):
            output_directory /= "tests" if filename.startswith("test_") else f"src/{package}"
        text = Template(template_path.read_text("utf-8")).substitute(substitutions)
        files.write_atomic(output_directory / filename, text.encode())
    return project_directory


def get_setup_commands(name: str, kind: str, project_directory: Path) -> list[str]:
    """Return the shell commands that install a new plugin, test it and add it to a leaderboard.

    Args:
        name: The name of the plugin's component.
        kind: The kind of that component.
        project_directory: The directory that `new_plugin` wrote.

    Returns:
        The commands, in the order in which to run them.
    """
    path_argument = str(project_directory)
    # pip would interpret a bare name as a project on PyPI.
    if project_directory.parts and not project_directory.anchor:
        path_argument = f"./{path_argument}"
    path_argument = shlex.quote(path_argument)
    return [
        f"pip install -e {path_argument} pytest",
        f"pytest {path_argument}",
        f"cbench run {EXAMPLE_RUN_OPTIONS[kind].format(name)}",
        "cbench leaderboard",
    ]


def _validate_name(name: str) -> None:
    """Raise CbenchError if `name` is malformed, or an installed component already has it."""
    # This is stricter than for a component, because `name` also ends the distribution's name.
    if not re.fullmatch(r"[a-z0-9]([a-z0-9_-]{0,58}[a-z0-9])?", name):
        raise CbenchError(
            f"{name!r} is not a valid name. Use up to 60 lowercase letters and digits, with - or _ "
            "only between them, as in my-method."
        )
    registry = Registry()
    for component_type in HOOK_NAMES:
        for registration in registry.get_registrations(component_type):
            if registration.component.name == name:
                raise CbenchError(
                    f"{registration.plugin_label} already has the {component_type.kind} {name!r}. "
                    "Choose another name."
                )


def _validate_project_directory(path: Path) -> None:
    """Raise CbenchError unless `path` is a new or empty directory that can be written."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise CbenchError(
            f"{path} exists and is not an empty directory. Pass a new directory to --dir."
        )
    validate_output_directory(path, "--dir")
