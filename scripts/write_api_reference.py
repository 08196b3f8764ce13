"""Generates docs/api.md from the signatures and docstrings of the public names."""

import ast
import re
import textwrap
from collections.abc import Iterator
from copy import copy
from itertools import pairwise
from pathlib import Path

from cbench.runtime.files import write_atomic

PROJECT_DIRECTORY = Path(__file__).parents[1]
PAGE_PATH = PROJECT_DIRECTORY / "docs" / "api.md"
INTRODUCTION = """# Python API

The public names of `cbench` and its subpackages. Each name has one import path, and any name that
is not listed here is internal. `python scripts/write_api_reference.py` generates this page."""
MAX_LINE_LENGTH = 100
SECTION_PATTERN = re.compile(r"^(Args|Attributes|Raises|Returns|Yields):\n((?: {4}.*\n?)+)", re.M)
PROPERTY_DECORATORS = {"property", "cached_property"}


def render_page() -> str:
    """Return the page as Markdown."""
    blocks = [INTRODUCTION]
    for package in iter_public_packages():
        blocks += [f"## `{package}`", _render_docstring(ast.get_docstring(_parse_module(package)))]
        for name, module in sorted(find_exports(package).items()):
            blocks += _render_definition(f"{package}.{name}", name, _parse_module(module))
    return "\n\n".join(filter(None, blocks)) + "\n"


def iter_public_packages() -> Iterator[str]:
    """Yield `cbench`, and then each subpackage that declares `__all__`."""
    yield "cbench"
    for path in sorted(PROJECT_DIRECTORY.glob("cbench/*/__init__.py")):
        package = f"cbench.{path.parent.name}"
        if package != "cbench.cli" and find_exports(package):
            yield package


def find_exports(package: str) -> dict[str, str]:
    """Return the defining module of each name in the `__all__` of `package`."""
    module_by_name: dict[str, str] = {}
    exported_names: list[str] = []
    for node in _parse_module(package).body:
        if isinstance(node, ast.ImportFrom) and node.module:
            module_by_name |= dict.fromkeys((alias.name for alias in node.names), node.module)
        elif isinstance(node, ast.Assign) and _get_name(node) == "__all__":
            exported_names = ast.literal_eval(node.value)
    return {name: module_by_name[name] for name in exported_names}


def _parse_module(module: str) -> ast.Module:
    path = PROJECT_DIRECTORY.joinpath(*module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(path.read_bytes())


def _get_name(node: ast.stmt) -> str:
    """Return the name that `node` defines, or an empty string."""
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case (
            ast.Assign(targets=[ast.Name(id=name)])
            | ast.AnnAssign(target=ast.Name(id=name))
            | ast.TypeAlias(name=ast.Name(id=name))
        ):
            return name
    return ""


def _iter_documented_nodes(body: list[ast.stmt]) -> Iterator[tuple[ast.stmt, str]]:
    """Yield each statement with its docstring, which for an assignment is the string after it."""
    for node, next_node in pairwise([*body, ast.Pass()]):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node, ast.get_docstring(node) or ""
        else:
            yield node, ast.get_docstring(ast.Module([next_node], [])) or ""


def _render_definition(title: str, name: str, module: ast.Module) -> Iterator[str]:
    definitions = {_get_name(pair[0]): pair for pair in _iter_documented_nodes(module.body)}
    node, docstring = definitions[name]
    yield f"### `{title}`"
    yield _render_signature(node)
    yield _render_docstring(docstring)
    if isinstance(node, ast.ClassDef):
        yield from _render_members(node)


def _render_members(class_node: ast.ClassDef) -> Iterator[str]:
    attribute_lines = []
    method_blocks = []
    for node, docstring in _iter_documented_nodes(class_node.body):
        name = _get_name(node)
        if not name or (name.startswith("_") and name not in ("__init__", "__call__")):
            continue
        if isinstance(node, ast.FunctionDef):
            if PROPERTY_DECORATORS.isdisjoint(map(ast.unparse, node.decorator_list)):
                method_blocks.append(f"#### `{class_node.name}.{name}`")
                method_blocks += [_render_signature(node), _render_docstring(docstring)]
                continue
        elif not isinstance(node, ast.AnnAssign) and not docstring:
            continue
        annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
        declaration = f"{name}: {ast.unparse(annotation)}" if annotation else name
        attribute_lines.append(" ".join([f"- `{declaration}`", *docstring.split()]))
    yield "\n".join(attribute_lines)
    yield from method_blocks


def _render_signature(node: ast.stmt) -> str:
    lines = []
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        lines = [f"@{ast.unparse(decorator)}" for decorator in node.decorator_list]
        node = copy(node)
        node.decorator_list = []
        node.body = []
    source = ast.unparse(node).removesuffix(":")
    lines += textwrap.wrap(source, MAX_LINE_LENGTH, subsequent_indent="    ")
    return "\n".join(["```py", *lines, "```"])


def _render_docstring(docstring: str | None) -> str:
    """Convert the sections of a Google-style docstring to Markdown."""
    return SECTION_PATTERN.sub(_render_section, docstring or "").strip()


def _render_section(section: re.Match[str]) -> str:
    title, body = section.groups()
    if title in ("Returns", "Yields"):
        return f"**{title}:** {' '.join(body.split())}\n"
    lines = [f"**{title}:**", ""]
    for entry in re.split(r"\n(?=\S)", textwrap.dedent(body).strip()):
        name, _, description = entry.partition(":")
        lines.append(f"- `{name}`: {' '.join(description.split())}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    write_atomic(PAGE_PATH, render_page().encode())
