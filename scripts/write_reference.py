"""Generates docs/reference.md from the commands and the built-in components."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from cbench.cli import app
from cbench.registry.components import Component, Learner, Similarity
from cbench.registry.plugin_registry import HOOK_NAMES, Registry
from cbench.runtime.files import write_atomic

PAGE_PATH = Path(__file__).parents[1] / "docs" / "reference.md"
INTRODUCTION = """# Reference

Every command with its options, and every built-in component with the parameters that `--set` takes.
`python scripts/write_reference.py` generates this page."""
BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
TYPE_LABELS = {"boolean": "`true`, `false`", "array": "names", "string": "text"}


def render_page(application: typer.Typer = app) -> str:
    """Return the page as Markdown, with the commands of `application`."""
    blocks = [INTRODUCTION, "## Commands"]
    blocks += _render_command(typer.main.get_command(application), "cbench")
    registry = Registry()
    for component_type in HOOK_NAMES:
        blocks.append(f"## {component_type.kind.capitalize()}s")
        for registration in registry.get_registrations(component_type):
            if "(cbench-video " in registration.plugin_label:
                blocks += _render_component(registration.component)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_code(value: object) -> str:
    return f"`{value}`" if value != "" else ""


def _escape_markdown(text: str | None) -> str:
    """Escape all markup in `text` except code spans, and join its lines."""
    escaped_text = re.sub(
        r"(`[^`]*`)|[*<\[]", lambda match: match[1] or f"\\{match[0]}", text or ""
    )
    return " ".join(escaped_text.split())


def _render_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (headers, *rows)]
    header_line, *body_lines = (f"| {line} |" for line in lines)
    if not body_lines:
        return ""
    return "\n".join([header_line, "|:--" * len(headers) + "|", *body_lines])


def _render_command(command: Any, command_path: str) -> Iterator[str]:
    params = [param for param in command.params if not param.hidden]
    arguments = [_format_usage(param) for param in params if param.param_type_name == "argument"]
    yield f"### `{' '.join([command_path, *arguments])}`"
    yield _escape_markdown(command.help)
    rows = (
        (_format_code(_format_usage(param)), _format_default(param), _escape_markdown(param.help))
        for param in params
    )
    yield _render_table(["Option", "Default", "Meaning"], rows)
    for name, subcommand in getattr(command, "commands", {}).items():
        if not subcommand.hidden:
            yield from _render_command(subcommand, f"{command_path} {name}")


def _format_usage(param: Any) -> str:
    metavar: str = param.metavar or param.name.upper()
    if param.param_type_name == "argument":
        return metavar if param.required else f"[{metavar.strip('[]')}]"
    option_names = ", ".join([*param.opts, *param.secondary_opts])
    return option_names if param.is_flag else f"{option_names} {metavar}"


def _format_default(param: Any) -> str:
    if param.required:
        return "required"
    return "" if param.default is None or param.default is False else _format_code(param.default)


def _render_component(component: Component) -> Iterator[str]:
    yield f"### `{component.usage}`"
    sentences = [_escape_markdown(component.summary)]
    if isinstance(component, Learner) and component.needs:
        sentences.append(f"Needs {', '.join(map(_format_code, component.needs))}.")
    if isinstance(component, Similarity) and component.psd:
        sentences.append("Positive semidefinite.")
    yield " ".join(sentences)
    schemas = component.params.model_json_schema()["properties"]
    rows = (
        (
            _format_code(key),
            _format_code(default),
            _describe_values(schemas[key]),
            _escape_markdown(schemas[key].get("description")),
        )
        for key, default in component.format_defaults().items()
    )
    yield _render_table(["Parameter", "Default", "Values", "Meaning"], rows)


def _describe_values(schema: dict[str, Any]) -> str:
    """Describe the values that a field's JSON `schema` allows."""
    if "anyOf" in schema:
        subschemas = [entry for entry in schema["anyOf"] if entry.get("type") != "null"]
        return " or ".join(map(_describe_values, subschemas))
    if "enum" in schema:
        return ", ".join(map(_format_code, schema["enum"]))
    type_name: str = schema.get("format") or schema.get("type", "")
    bounds = [f"{symbol} {schema[key]:g}" for key, symbol in BOUND_SYMBOLS.items() if key in schema]
    return ", ".join([TYPE_LABELS.get(type_name, type_name), *bounds])


if __name__ == "__main__":
    write_atomic(PAGE_PATH, render_page().encode())
