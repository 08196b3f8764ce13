"""numba invalidates a cached function only when the file that defines it changes."""

import ast
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).parents[1]


def test_compiled_functions_use_no_name_from_another_project_module():
    paths = [*PROJECT_DIRECTORY.glob("cbench/**/*.py"), *PROJECT_DIRECTORY.glob("plugins/**/*.py")]
    compiled_count = 0
    for path in paths:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        imported_names = {
            alias.asname or alias.name
            for node in nodes
            if isinstance(node, ast.ImportFrom) and node.module.startswith("cbench")
            for alias in node.names
        }
        for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
            if "jit_compile" in " ".join(map(ast.unparse, function.decorator_list)):
                compiled_count += 1
                body_nodes = ast.walk(ast.Module(function.body, []))
                used_names = {node.id for node in body_nodes if isinstance(node, ast.Name)}
                assert not used_names & imported_names, (path, function.name)
    assert compiled_count > 0
