"""Tests `import_feature` on synthetic embeddings."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import cbench
from cbench import CbenchError


@pytest.fixture
def embeddings(catalogue):
    """A vector for each item id, in a different order than the dataset's."""
    rng = np.random.default_rng(1)
    ids = rng.permutation(list(catalogue.features["visual"])).tolist()
    return dict(zip(ids, rng.integers(-99, 99, (100, 12)) / 8, strict=True))


def read_vectors(data_directory, name, ids):
    feature = cbench.read_features(data_directory)[0][name]
    return np.array([feature.read(item) for item in ids])


def build_wide_table(embeddings):
    """Return a table with index and year columns, and dimensions sorted as text: e1, e10, e2."""
    matrix = np.array(list(embeddings.values()))
    columns = {f"e{index}": matrix[:, index] for index in sorted(range(12), key=str)}
    row_indices = range(len(embeddings))
    return pl.DataFrame(
        {"Unnamed: 0": row_indices, "video_id": list(embeddings), "year": row_indices, **columns}
    )


def build_list_table(embeddings, convert_vector=np.ndarray.tolist):
    cells = [convert_vector(vector) for vector in embeddings.values()]
    return pl.DataFrame({"__index_level_0__": range(100), "id": list(embeddings), "text": cells})


def write_excel_csv(embeddings, path):
    text = build_wide_table(embeddings).write_csv(separator=";").replace(".", ",")
    Path(path).write_text(f"\ufeffTitle\n\n{text}", "utf-8")


WRITER_BY_FILE_NAME = {
    "wide.csv": lambda embeddings, path: build_wide_table(embeddings).write_csv(path),
    "index.csv": lambda embeddings, path: (
        build_wide_table(embeddings).rename({"Unnamed: 0": ""}).write_csv(path)
    ),
    "excel.csv": write_excel_csv,
    "wide.parquet": lambda embeddings, path: build_wide_table(embeddings).write_parquet(path),
    "list.parquet": lambda embeddings, path: build_list_table(embeddings).write_parquet(path),
    "array.parquet": lambda embeddings, path: (
        build_list_table(embeddings).cast({"text": pl.Array(float, 12)}).write_parquet(path)
    ),
    "list.csv": lambda embeddings, path: build_list_table(
        embeddings, lambda vector: str(vector.tolist())
    ).write_csv(path),
    "printed.csv": lambda embeddings, path: build_list_table(embeddings, str).write_csv(path),
    "matrix.npz": lambda embeddings, path: np.savez(path, list(embeddings), [*embeddings.values()]),
    "per_item.npz": lambda embeddings, path: np.savez(path, **embeddings),
}


@pytest.mark.parametrize("file_name", WRITER_BY_FILE_NAME)
def test_every_format_is_joined_by_id(data_directory, embeddings, file_name):
    original_contents = {path: path.read_bytes() for path in data_directory.glob("features/*")}
    WRITER_BY_FILE_NAME[file_name](embeddings, file_name)

    report = cbench.import_feature(file_name, data_directory, "text")

    assert (report.items, report.dimensions) == (100, 12)
    assert (report.not_in_file, report.not_in_dataset) == ([], [])
    assert np.array_equal(
        read_vectors(data_directory, "text", embeddings), list(embeddings.values())
    )
    assert all(path.read_bytes() == content for path, content in original_contents.items())


def test_ids_are_compared_as_text_and_mismatches_are_reported(tmp_path, cli):
    Path("a.csv").write_text("id,x0,x1\n007,1,2\n7,3,4\n8,5,6\n")
    Path("b.csv").write_text("key,x0,x1\n08,0,1\n7,7,8\n007,9,10\n")
    cbench.import_feature("a.csv", "out", "a")
    report = cli.run_json("data", "import", "b.csv", "--data", "out", "--name", "b", "--id", "key")
    assert (report["not_in_dataset"], report["not_in_file"]) == (["08"], ["8"])
    data_directory = tmp_path / "out"
    assert read_vectors(data_directory, "a", ["007", "7", "8"]).tolist() == [[1, 2], [3, 4], [5, 6]]
    assert read_vectors(data_directory, "b", ["007", "7"]).tolist() == [[9, 10], [7, 8]]


def test_missing_vectors_are_rejected_skipped_or_filled_with_mean(
    data_directory, catalogue, embeddings
):
    del embeddings["v000"], embeddings["v070"]
    np.savez("embeddings.npz", **embeddings)
    with pytest.raises(CbenchError, match=r"no vector for 2 item.*'v000', 'v070'"):
        cbench.import_feature("embeddings.npz", data_directory, "text")
    assert not (data_directory / "features" / "text.npy").exists()

    cbench.import_feature("embeddings.npz", data_directory, "text", missing="skip")
    assert np.array_equal(
        read_vectors(data_directory, "text", embeddings), list(embeddings.values())
    )
    with pytest.raises(CbenchError, match="no row for 'v000'"):
        cbench.run("raw", data=data_directory)

    report = cbench.import_feature(
        "embeddings.npz", data_directory, "text", missing="mean", force=True
    )
    mean_vector = np.mean([embeddings[item] for item in catalogue.splits["train"][1:]], axis=0)
    assert report.filled == ["v000", "v070"]
    vectors = read_vectors(data_directory, "text", [*report.filled, *embeddings])
    assert np.allclose(vectors, [mean_vector, mean_vector, *embeddings.values()])


def test_existing_feature_is_replaced_only_with_force(data_directory, embeddings):
    np.savez("embeddings.npz", **embeddings)
    for name in ("visual", "Visual"):
        with pytest.raises(CbenchError, match="already has the feature 'visual'"):
            cbench.import_feature("embeddings.npz", data_directory, name)
    cbench.import_feature("embeddings.npz", data_directory, "visual", force=True)
    assert np.array_equal(
        read_vectors(data_directory, "visual", embeddings), list(embeddings.values())
    )


def test_labelled_dataset_requires_the_ids_of_its_existing_features(labelled_directory):
    task = cbench.load_task(labelled_directory)
    shot_ids = list(task.labels.ids)
    np.savez("embeddings.npz", ids=shot_ids, vectors=np.arange(len(shot_ids))[:, None] + 1)
    with pytest.raises(CbenchError, match=r"which has 'test0\.0'"):
        cbench.import_feature("embeddings.npz", labelled_directory, "text")

    file_ids = [frame.content.stem for frames in task.keyframes.values() for frame in frames]
    np.savez("embeddings.npz", ids=file_ids, vectors=np.arange(len(file_ids))[:, None] + 1)
    cbench.import_feature("embeddings.npz", labelled_directory, "text")
    expected = [[file_ids.index(frame.content.stem) + 1] for frame in task.keyframes[shot_ids[4]]]
    assert (
        cbench.load_task(labelled_directory).features["text"].read(shot_ids[4]).tolist() == expected
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,e0,e1\na,1,2\na,3,4", "repeats the id 'a'"),
        ("id,e0,e1\na,1,2\nb,3,", "line 3: the column 'e1' is empty"),
        ("id,e0,e1\na,1,2\nb,nan,2", "line 3: the column 'e0' contains 'nan'"),
        ("id,e0,e1\na,1,2\nb,1e99,2", "'b' contains NaN, or a value that is infinite"),
        ("id,x,y,year\na,1,2,1999", "--columns"),
        ("id,e0,e1,top1,top2\na,1,2,3,4", "several embeddings"),
        ("id,0,1,2024\na,1,2,3", "skip or repeat"),
        ("id,v\na,[1 2 3]\nb,[1 2]", "line 3 has 2 values"),
        ("id,v\na,[1 ... 3]", "line 2: the column 'v' contains"),
        ("a,0.5,0.25\nb,1,2", "name the column for --id"),
        ("id,e0,e1\n", "no rows"),
        ("", "is empty; expected a table"),
    ],
)
def test_invalid_table_error_names_the_cause(text, message):
    Path("embeddings.csv").write_text(text)
    with pytest.raises(CbenchError, match=message):
        cbench.import_feature("embeddings.csv", "out", "text")


def test_columns_option_determines_dimension_order(tmp_path):
    Path("embeddings.csv").write_text("id,x,y,year\na,1,2,1999")
    cbench.import_feature("embeddings.csv", "out", "text", columns=["y", "x"])
    assert read_vectors(tmp_path / "out", "text", ["a"]).tolist() == [[2, 1]]


def test_pickled_arrays_are_rejected():
    np.savez("embeddings.npz", ids=np.array(["a"], object), vectors=[[1.0]])
    with pytest.raises(CbenchError, match="no object arrays"):
        cbench.import_feature("embeddings.npz", "out", "text")
