"""The manual's Python examples run and print the documented output, and its links resolve."""

import re
from pathlib import Path

import pytest

import cbench
from cbench.registry.plugin_registry import Registry

PROJECT_DIRECTORY = Path(__file__).parents[1]


def read_examples(page_name):
    text = (PROJECT_DIRECTORY / page_name).read_text("utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def read_text_without_code(path):
    return re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.DOTALL)


@pytest.mark.parametrize(
    "page_name",
    ["README.md", "docs/commands.md", "docs/leaderboards.md", "docs/results.md", "docs/score.md"],
)
def test_example_prints_the_documented_output(page_name, capsys):
    (example,) = read_examples(page_name)
    expected_lines = re.findall(r"# Output: (.*)", example)
    assert len(expected_lines) == example.count("print(") > 0
    exec(example, {})
    assert capsys.readouterr().out.splitlines() == expected_lines


def test_plugin_guide_examples_pass_conformance_checks_and_exceed_chance(cli, monkeypatch):
    learner_source, kernel_source, components_source, checks_source = read_examples(
        "docs/plugins.md"
    )
    assert len(learner_source.splitlines()) < 30
    Path("my_plugin.py").write_text(learner_source)
    file_run = cbench.run("nearest", params={"centrality": 0.5}, plugins=["my_plugin.py"])
    cli.install_plugin("my_plugin", learner_source)
    cli.install_plugin("my_parts", components_source)
    (cli.site_directory / "my_kernel.py").write_text(kernel_source)
    record = cli.run_json("run", "--learner", "nearest", "--set", "centrality=0.5")
    assert record["metrics"]["recall@100"] > 1.5 * record["chance"]["recall@100"]
    assert record["metrics"] == file_run.metrics
    options = ("--kernel", "laplace", "--dataset", "ring", "--metric", "found@4")
    assert cli.run_json("run", "--learner", "raw", *options)["metrics"]["found@4"] > 3.5
    assert cli.run_json("run", "--learner", "omks", *options)["metrics"]["found@4"] > 2
    monkeypatch.syspath_prepend(cli.site_directory)
    exec(checks_source, {})


def test_every_trained_learner_has_a_page():
    registrations = Registry().get_registrations(cbench.Learner)
    learner_names = {registration.component.name for registration in registrations}
    page_names = {path.stem for path in (PROJECT_DIRECTORY / "docs" / "methods").iterdir()}
    assert page_names == learner_names - {"random", "popularity", "raw"}


def test_every_link_resolves_to_an_existing_file_and_anchor():
    patterns = ("*.md", "docs/**/*.md", "leaderboards/*.md")
    for path in (path for pattern in patterns for path in PROJECT_DIRECTORY.glob(pattern)):
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", read_text_without_code(path)):
            target_text = read_text_without_code(path.parent / target if target else path)
            headings = re.findall(r"^#+ (.*)", target_text, re.MULTILINE)
            anchors = [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
            assert not anchor or anchor in anchors, (path, target, anchor)
