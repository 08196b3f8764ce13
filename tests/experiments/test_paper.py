"""The experiments of the CBVRP paper."""

import re
from itertools import product
from pathlib import Path

import pytest

import cbench
from tests.support.catalogue import Catalogue

ONE_EPOCH_OPTIONS = [
    f"--set={learner}.{setting}"
    for learner in ("baseline", "mlp", "oasis", "fusedlstm")
    for setting in ("epochs=1", "patience=0")
]


def test_command_prints_two_tables_and_writes_four_submissions(cli, tmp_path):
    catalogue = Catalogue.create_clustered().add_frames()
    catalogue.features = {
        "inception-pool3": catalogue.features["frames"],
        "c3d-pool5": catalogue.features["visual"],
    }
    del catalogue.lists["test"]
    for track in ("track_1_shows", "track_2_movies"):
        catalogue.write_directory(tmp_path / "hulu" / track, per_video=True)
    options = ["--fit-on", "train+val", "--set=omks.rbf.scale=1", *ONE_EPOCH_OPTIONS]
    process = cli("paper", "--data", "hulu", *options)
    assert process.returncode == 0, process.stderr

    _, movies_table, shows_table, submissions_section = process.stdout.split("\n## ")
    expected_rows = ["baseline (cosine)", "oasis"]
    for learner, kernel in product(("mlp", "omks", "fusedlstm"), ("cosine", "rbf", "softmax")):
        expected_rows.append(f"{learner} ({kernel})")
    for title, table in (("cbvrp-movies, val", movies_table), ("cbvrp-shows, val", shows_table)):
        assert table.startswith(title)
        rows = re.findall(r"^\| \d+ \| ([a-z].*?) \|", table, re.MULTILINE)
        assert sorted(rows) == sorted(expected_rows)
        assert table.count("deltas=true") == 3
        assert table.count("scale=1") == 1
    submission_paths = re.findall(r"train\+val: (.*)", submissions_section)
    assert len(set(submission_paths)) == 4
    for path in submission_paths:
        rows = [line.split(",") for line in Path(path).read_text().splitlines()]
        assert [row[0] for row in rows] == catalogue.splits["test"]
        assert {len(set(row)) for row in rows} == {100}


@pytest.mark.parametrize(
    ("params", "expected_message"),
    [
        ({}, "needs sequences"),
        ({"epochs": 1}, "fusedlstm.epochs"),
        ({"mlp.epoch": 1}, "mlp.epochs"),
    ],
)
def test_invalid_input_is_rejected_before_any_result_is_stored(
    data_directory, params, expected_message
):
    with pytest.raises(cbench.CbenchError, match=expected_message):
        cbench.run_paper(data_directory, params=params)
    assert not cbench.load_results()
