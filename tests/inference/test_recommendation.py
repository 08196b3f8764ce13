"""Queries to a saved model with `cbench.similar` and `cbench.predict`."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import cbench
from tests.support.catalogue import Catalogue
from tests.support.videos import generate_scene, remux_video, write_video

FIXTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures"


def get_ids(neighbours):
    return [neighbour.id for neighbour in neighbours]


def get_scores_by_id(neighbours):
    return {neighbour.id: neighbour.score for neighbour in neighbours}


def test_predictions_match_reference_cosine_ranking(catalogue, data_directory):
    assert (
        cbench.fit("model", learner="raw", data=data_directory, params={"scaling": "none"}).items
        == 100
    )
    table = cbench.predict("model", "all.parquet", top=5)
    unit_vectors = {
        item_id: vector / np.linalg.norm(vector)
        for item_id, vector in catalogue.features["visual"].items()
    }
    expected_rows = []
    for query_id, query_vector in unit_vectors.items():
        cosines = {item_id: query_vector @ vector for item_id, vector in unit_vectors.items()}
        del cosines[query_id]
        top_ids = sorted(cosines, key=cosines.get, reverse=True)[:5]
        expected_rows += [(query_id, rank, item_id) for rank, item_id in enumerate(top_ids, 1)]
    assert table.drop("score").rows() == expected_rows
    assert pl.read_parquet("all.parquet").equals(table)
    expected_ids = [item_id for query_id, _, item_id in expected_rows if query_id == "v007"]
    assert get_ids(cbench.similar("model", "v007", top=5)) == expected_ids


def test_candidate_filter_preserves_ensemble_scores(data_directory, run_learner):
    run_learner("ensemble", params={"learners": "raw:rbf+ridge", "ridge.scaling": "unit"})
    assert "scaling=unit" in cbench.fit("model", row=1, data=data_directory).settings
    all_neighbours = cbench.similar("model", "v000", top=99)
    Path("allowed.csv").write_text("\n".join(["id", "v000", *get_ids(all_neighbours)[::-7]]))
    filtered_neighbours = cbench.similar("model", "v000", top=99, candidates="allowed.csv")
    assert get_ids(filtered_neighbours) == get_ids(all_neighbours[::7])
    assert get_scores_by_id(filtered_neighbours) == get_scores_by_id(all_neighbours[::7])
    with pytest.raises(cbench.CbenchError, match="not in the catalogue: 'v777'"):
        cbench.predict("model", candidates=["v001", "v777"])


@pytest.mark.parametrize("top", [0, -1, 2.5])
def test_top_must_be_positive_integer(data_directory, top):
    cbench.fit("model", learner="raw", data=data_directory)
    with pytest.raises(cbench.CbenchError, match=f"Invalid --top {top}"):
        cbench.similar("model", "v000", top=top)
    with pytest.raises(cbench.CbenchError, match=f"Invalid --top {top}"):
        cbench.predict("model", top=top)


def test_new_items_are_queries_and_candidates(catalogue, data_directory, tmp_path):
    cbench.fit("model", learner="raw", data=data_directory)
    vectors = catalogue.features["visual"]
    new_vectors = {"=1+1": vectors["v003"] + 0.01, "-a_b": vectors["v004"] + 0.01}
    Catalogue({}, {}, {"visual": new_vectors}).write_directory(tmp_path / "new")
    shutil.rmtree("new/split")
    cbench.predict("model", "out.csv", top=1, new="new", queries=["v003", "v004", "=1+1"])
    rows = pl.read_csv("out.csv").select("query", "item").rows()
    assert rows == [("v003", "'=1+1"), ("v004", "-a_b"), ("'=1+1", "v003")]
    Path("new/features/ids.txt").write_text("v001\nother\n")
    with pytest.raises(cbench.CbenchError, match="id 'v001' to a second"):
        cbench.predict("model", new="new")
    with pytest.raises(cbench.CbenchError, match="did not extract"):
        cbench.similar("model", write_video(tmp_path / "a.mp4", generate_scene(0, 2)))


@pytest.mark.parametrize(
    ("learner", "params"), [("ridge", {}), ("rif", {"epochs": 3, "fusion": False})]
)
def test_query_by_file_matches_query_by_id(clips_directory, model_options, learner, params):
    if learner == "ridge":
        cbench.extract(clips_directory / "videos", clips_directory, **model_options)
    cbench.fit("model", learner=learner, data=clips_directory, params=params)
    expected_neighbours = cbench.similar("model", "red0", top=20)
    assert len(expected_neighbours) == 15
    video_path = clips_directory / "videos/red0.mp4"
    copy_path = shutil.copy(video_path, "copy.mp4")
    assert cbench.similar("model", copy_path, top=20) == expected_neighbours
    # A remuxed file has a different digest, so its features are extracted again.
    remuxed_path = remux_video(video_path, Path("red0.mov"))
    remuxed_scores = get_scores_by_id(cbench.similar("model", remuxed_path, top=20))
    remuxed_scores.pop("red0", None)
    assert remuxed_scores == get_scores_by_id(expected_neighbours)

    new_path = write_video(Path("new/blue99.mp4"), generate_scene(99, 12, colour=(0, 0, 255)))
    neighbour_ids = get_ids(cbench.similar("model", new_path, top=5))
    assert all(item_id.startswith("blue") for item_id in neighbour_ids)
    assert "blue99" in get_ids(cbench.similar("model", "blue1", top=8, new="new"))


def test_features_with_different_extraction_config_are_rejected(clips_directory, model_options):
    cbench.extract(clips_directory / "videos", clips_directory, **model_options)
    cbench.fit("model", learner="raw", data=clips_directory)
    cbench.extract(
        write_video(Path("new.mp4"), generate_scene(0, 12)), "new_features", fps=5, **model_options
    )
    with pytest.raises(cbench.CbenchError, match="another model or --fps"):
        cbench.predict("model", new="new_features")


def test_gallery_renders_thumbnails_and_escapes_names(clips_directory, model_options, browser_page):
    cbench.extract(clips_directory / "videos", clips_directory, **model_options)
    cbench.fit("model", learner="raw", data=clips_directory)
    query_path = write_video(Path("<img src=x>&amp.mp4").absolute(), generate_scene(0, 12))
    neighbours = cbench.similar("model", query_path, top=4, page="sheet.html")
    browser_page.goto(Path("sheet.html").absolute().as_uri())
    assert browser_page.locator("figcaption").all_inner_texts() == [
        query_path.name,
        *get_ids(neighbours),
    ]
    assert (
        browser_page.evaluate("[...document.images].map(image => image.naturalWidth)") == [64] * 5
    )


def test_format_4_model_reproduces_stored_predictions():
    table = cbench.predict(FIXTURES_DIRECTORY / "format-4" / "model")
    expected_table = pl.read_csv(FIXTURES_DIRECTORY / "format-4" / "predictions.csv")
    assert table.drop("score").rows() == expected_table.drop("score").rows()
    np.testing.assert_allclose(table["score"], expected_table["score"], atol=1e-5)


def test_format_2_model_requires_data_option():
    with pytest.raises(cbench.CbenchError, match="Specify it with --data"):
        cbench.predict(FIXTURES_DIRECTORY / "format-2" / "model")


def test_header_is_skipped_but_unknown_first_id_is_rejected(data_directory):
    cbench.fit("model", learner="raw", data=data_directory)
    Path("ids.csv").write_text('\ufeffVideo ID,\r\n"v002",\r\n\r\n v001 ;\r\nv002\r\n')
    assert cbench.predict("model", queries="ids.csv", top=1)["query"].to_list() == ["v002", "v001"]
    Path("ids.csv").write_text("premiere\nv002\n")
    with pytest.raises(cbench.CbenchError, match="not in the catalogue: 'premiere'"):
        cbench.predict("model", queries="ids.csv")


def test_invalid_item_outside_splits_is_skipped(catalogue, tmp_path, caplog):
    vectors = catalogue.features["visual"]
    vectors |= {"17": vectors["v000"] + 0.01, "nan": vectors["v000"] * np.nan, "short": np.ones(3)}
    cbench.fit(
        "model", learner="raw", data=catalogue.write_directory(tmp_path / "data", per_video=True)
    )
    assert get_ids(cbench.similar("model", 17, top=1)) == ["v000"]
    assert "of an invalid shape: 'nan', 'short'" in caplog.text
