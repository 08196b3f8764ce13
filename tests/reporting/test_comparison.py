"""`cbench compare` and `cbench.compare`."""

import pytest
from scipy import stats

import cbench
from tests.support.stored_results import write_result

VALUES_A = (0.9, 0.5, 0.2, 0.4)
VALUES_B = (0.1, 0.5, 0.3, 0.1)


def test_command_compares_a_file_with_a_row_and_matches_scipy(cli):
    result_path = write_result("a", VALUES_A)
    write_result("b", VALUES_B)
    output = cli.run_json("compare", result_path, "b")
    expected = stats.ttest_rel(VALUES_A, VALUES_B)
    assert (output["wins"], output["ties"], output["losses"]) == (2, 1, 1)
    assert output["difference"] == pytest.approx(0.25)
    assert output["p"] == pytest.approx(expected.pvalue)
    assert output["interval"] == pytest.approx(expected.confidence_interval())
    assert output["a"] == {"name": "a", "seeds": 1, "mean": pytest.approx(0.5)}
    assert output["largest"][0] == {"id": "q0000", "a": 0.9, "b": 0.1}
    assert [pair["id"] for pair in output["largest"]] == ["q0000", "q0003", "q0002"]
    assert "A wins 1, ties 1 and loses 2 queries" in cli("compare", 2, 1).stdout


def test_results_directory_may_contain_glob_and_url_characters():
    results_directory = "é [1]*/split=val %20"
    write_result("a", VALUES_A, directory=results_directory)
    write_result("b", VALUES_B, directory=results_directory)
    assert cbench.compare("a", "b", results=results_directory).wins == 2


def test_row_includes_all_seeds_and_file_includes_one():
    result_path = write_result("a", VALUES_A)
    write_result("a", VALUES_B, seed=1)
    comparison = cbench.compare("a", result_path)
    assert (comparison.a.seeds, comparison.b.seeds) == (2, 1)
    assert comparison.difference == pytest.approx(-0.125)


def test_row_is_selected_by_tokens_of_its_label():
    write_result("omks", VALUES_A, kernels=["rbf"])
    write_result("omks", VALUES_B, kernels=["cosine"])
    write_result("omks", [0.3] * 4, kernels=["rbf"], params={"omks": {"C": 1}}, changed=["omks.C"])
    comparison = cbench.compare("omks rbf", "C=1")
    assert (comparison.a.name, comparison.b.name) == ("omks (rbf)", "omks (rbf), C=1")
    assert cbench.compare("omks rbf 1", "cosine").a.name == "omks (rbf), C=1"
    with pytest.raises(cbench.CbenchError, match="matches several rows"):
        cbench.compare("omks", "cosine")


def test_methods_from_different_tasks_are_rejected():
    path_a = write_result("a", VALUES_A)
    path_b = write_result("b", VALUES_B, task="other")
    for a, b in [(path_a, path_b), ("a", "b"), (path_a, "b")]:
        with pytest.raises(cbench.CbenchError, match="same data and split"):
            cbench.compare(a, b)
    with pytest.raises(cbench.CbenchError, match="Several tables"):
        cbench.compare(1, 1)
