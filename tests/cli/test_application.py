"""The `cbench` command from end to end: output, start-up imports and error handling."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import cbench
from tests.support.catalogue import Plugin


def test_run_result_appears_on_leaderboard(cli):
    cli.use_new_interpreter = True
    process = cli("run", "--learner", "omks", "--kernel", "rbf")
    cli.use_new_interpreter = False
    assert "demo (synthetic)" in process.stdout
    assert re.search(r"fit \d+\.\d+ s", process.stdout)
    assert "Training rbf on frames+video: 50%" in process.stderr
    recall, chance_recall = re.search(r"recall@100 +(\S+) +(\S+)", process.stdout).groups()
    assert float(chance_recall) == pytest.approx(100 / 1199, abs=1e-4)
    random_result = cli.run_json("run", "--learner", "random")
    assert float(recall) > 4 * random_result["metrics"]["recall@100"]
    assert random_result["cached"] is False

    markdown = cli("leaderboard").stdout
    assert markdown.index(f"| omks (rbf) |  | {recall} |") < markdown.index("| random |")
    assert cli("leaderboard", "--out", "boards/demo.md").stdout == ""
    assert Path("boards/demo.md").read_text().startswith(f"{markdown}\n![recall")


def test_commands_without_training_do_not_import_torch_or_numba(cli, run_learner, data_directory):
    run_learner("omks", export="out")
    for arguments in (
        ["--help"],
        ["list"],
        ["leaderboard"],
        ["compare", 1, 1],
        ["score", "out/run.txt", "--name", "external", "--data", data_directory],
        ["run", "--learner", "omks", "--data", data_directory],
    ):
        process = cli(*arguments, PYTHONPROFILEIMPORTTIME="1")
        assert process.returncode == 0
        assert not re.search(r"\| +(torch|numba)$", process.stderr, re.MULTILINE), arguments


def test_help_imports_no_slow_library(cli):
    process = cli("--help", PYTHONPROFILEIMPORTTIME="1")
    imported_packages = set(re.findall(r"\| +(\w+)[\w.]*$", process.stderr, re.MULTILINE))
    assert "typer" in imported_packages
    assert imported_packages.isdisjoint({"numpy", "polars", "duckdb", "pydantic", "rich", "scipy"})


def test_new_plugin_function_does_not_import_typer():
    source = "import sys, cbench; cbench.new_plugin('example'); print('typer' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "False\n"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--learner omsk", "Did you mean 'omks'?"),
        ("--learner omks --kernel rfb", "Did you mean 'rbf'?"),
        ("--learner omks --dataset dmeo", "Did you mean 'demo'?"),
        ("--learner omks --metric recal@5", "Did you mean 'recall'?"),
        ("--learner omks --set triplet=5", "Did you mean 'triplets'?"),
        ("--learner omks --split valid", "Did you mean 'val'?"),
        ("--learner omks --backend keop", "Did you mean 'keops'?"),
        *((f"--learner omks --metric hit@{k}", "invalid k") for k in ("0", "-1", "1.5", "x", "")),
        ("--learner omks --metric hit", "Write it as hit@10"),
        ("--learner omks --metric map:old", "unknown suffix 'old'; expected :new"),
        ("--learner omks --set C=-1", "C=-1"),
        ("--learner omks --set C=nan", "C=nan"),
        ("--learner omks --set triplets=1.5", "triplets=1.5"),
        ("--learner omks --set C", "expected KEY=VALUE"),
        ("--learner omks --set C=1 --set C=2", "--set C is specified twice"),
        ("--learner omks --kernel rbf+softmax --set scale=1", "rbf.scale or softmax.scale"),
        ("--learner omks --seed -1", "Invalid seed"),
        ("--learner raw --kernel rbf+cosine", "takes one kernel"),
        ("--learner omks --dataset folder", "needs --data"),
        ("--learner omks --data missing", "missing is not a directory"),
        ("--learner omks --data ~missing", "missing is not a directory"),
        ("--learner omks --data .", "has no known dataset layout"),
        ("--learner omks --dataset ../catalogue", "--data ../catalogue"),
    ],
)
def test_invalid_option_exits_with_status_2_and_a_hint(cli, options, expected_message):
    assert expected_message in cli.expect_error("run", *options.split())


@pytest.mark.parametrize("thresholds", [["rating"], ["=3"], ["rating=3", "rating =4"]])
def test_malformed_or_repeated_threshold_is_rejected(cli, thresholds):
    options = [f"--least={threshold}" for threshold in thresholds]
    message = cli.expect_error("data", "from-log", "log.csv", "--out", "dataset", *options)
    assert f"--least {thresholds[-1]}: expected COLUMN=VALUE" in message


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU is available")
def test_cuda_device_is_rejected_without_gpu(run_learner):
    with pytest.raises(cbench.CbenchError, match="--device cpu"):
        run_learner("raw", device="cuda")


def test_unwritable_results_directory_is_rejected(run_learner):
    Path("file").touch()
    with pytest.raises(cbench.CbenchError, match="--results"):
        run_learner("random", results="file/results")


def test_leaderboard_without_results_suggests_run_command(cli):
    assert "cbench run" in cli.expect_error("leaderboard")


@pytest.mark.parametrize(
    ("source", "expected_error"),
    [
        ("import absent_library", "absent_library"),
        ("def cbench_learners(): ...", "@cbench.hookimpl"),
        ("raise SystemExit('exit message')", "exit message"),
        ("import cbench\n@cbench.hookimpl\ndef cbench_lerners(): ...", "cbench_lerners"),
        (
            "import cbench\n@cbench.hookimpl\ndef cbench_learners(): return [1]",
            "not a cbench.Learner",
        ),
    ],
)
def test_plugin_load_error_is_reported_and_other_plugins_load(
    cli, run_learner, data_directory, source, expected_error
):
    run_learner("random")
    cli.install_plugin("broken", source)
    for process in (cli("list"), cli("run", "--learner", "random", "--data", data_directory)):
        assert process.returncode == 0
        assert "random" in process.stdout
        assert re.search(f"plugin broken .* failed to load: .*{expected_error}", process.stderr)


def test_duplicate_registration_error_names_both_plugins(cli, data_directory):
    cli.install_plugin(
        "duplicate",
        """
        import cbench
        @cbench.hookimpl
        def cbench_learners():
            return [cbench.Learner("omks", "duplicate:Omks")]
        """,
    )
    conflict_pattern = re.compile(r"registered by (?=.*cbench_omks)(?=.*duplicate 1\.0)")
    assert conflict_pattern.search(cli.expect_error("run", "--learner", "omks"))
    assert conflict_pattern.search(cli("list").stderr)
    assert cli.run_json("run", "--learner", "random", "--data", data_directory)["queries"] == 20


def test_unusable_component_error_names_unmet_requirement(run_learner):
    plugin = Plugin(
        cbench.Learner("lstm", "absent:Lstm", needs=("relevance", "sequences")),
        cbench.Learner("unimportable", "absent:Model"),
        cbench.Similarity("indefinite", "absent:Kernel"),
    )
    with pytest.raises(cbench.CbenchError, match="needs sequences"):
        run_learner("lstm", plugin)
    with pytest.raises(cbench.CbenchError, match="positive semidefinite"):
        run_learner("omks", plugin, kernel="indefinite")
    with pytest.raises(cbench.CbenchError, match="failed to load from absent:Model"):
        run_learner("unimportable", plugin)
