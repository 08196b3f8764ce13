"""The generated reference pages match the code."""

import importlib
from collections import Counter
from pathlib import Path
from typing import Annotated

import pytest
import typer

from cbench.cli import app
from scripts import write_api_reference, write_reference


@pytest.mark.parametrize("script", [write_reference, write_api_reference])
def test_generated_page_is_up_to_date(script):
    command = f"python scripts/{Path(script.__file__).name}"
    assert script.PAGE_PATH.read_text("utf-8") == script.render_page(), f"Run: {command}"


def test_each_public_name_is_importable_from_exactly_one_package():
    name_counts = Counter()
    for package in write_api_reference.iter_public_packages():
        module = importlib.import_module(package)
        assert all(hasattr(module, name) for name in module.__all__)
        name_counts.update(module.__all__)
    assert name_counts["run"] == name_counts["Holdout"] == 1
    assert max(name_counts.values()) == 1


def test_api_page_lists_arguments_results_and_errors():
    page = write_api_reference.render_page()
    section = page.split("### `cbench.run`")[1].split("\n### ")[0]
    for expected_text in ("def run(learner: str", "- `learner`: ", "**Returns:**", "`CbenchError`"):
        assert expected_text in section


def test_reference_includes_new_commands_and_omits_third_party_components(cli, monkeypatch):
    application = typer.Typer(add_completion=False)
    application.add_typer(app, name="nested")

    @application.command("convert")
    def convert_file(
        path: Annotated[Path, typer.Argument(metavar="FILE")],
        mode: Annotated[str, typer.Option(metavar="fast|exact", help="A <mode>.")] = "fast",
    ):
        """Convert a file."""

    source = "import cbench\n@cbench.hookimpl\ndef cbench_learners(): return [cbench.Learner"
    cli.install_plugin("third_party", f"{source}('third_party', 'a:b')]")
    monkeypatch.syspath_prepend(cli.site_directory)
    page = write_reference.render_page(application)
    assert "### `cbench convert FILE`\n\nConvert a file." in page
    assert r"| `--mode fast\|exact` | `fast` | A \<mode>. |" in page
    assert "### `cbench nested data check [DIR]`" in page
    assert "| `scale` | `0.36` | number, ≥ 1e-06, ≤ 1e+06 | The bandwidth T" in page
    assert "third_party" not in page
