"""Benchmarks `rif` on its demo, on corel5k, and on synthetic data of TRECVID 2007's size."""

import numpy as np
import pytest
from PIL import Image

from cbench_concepts.trecvid import ROLES
from tests.support.shots import write_trecvid

RIF_COMMAND = ("run", "--learner", "rif")
CONCEPT_COUNT = 36


def test_demo_run_finishes_within_60_seconds(benchmark, cli, tmp_path):
    """The numba cache is empty, as after an installation."""
    environment = {"NUMBA_CACHE_DIR": str(tmp_path / "numba"), "HF_HUB_OFFLINE": "1"}
    result = benchmark.pedantic(cli.run_json, RIF_COMMAND, environment)
    seconds = benchmark.stats["max"]
    print(f"\nrif on its demo: {seconds:.0f} s")
    assert result["metrics"]["concept-map"] > 2 * result["chance"]["concept-map"]
    assert seconds < 60


@pytest.mark.parametrize(
    ("detector", "min_precision", "min_concept_map"), [("cnn", 0.55, 0.33), ("dinov2", 0.93, 0.77)]
)
def test_corel5k_run_with_empty_cache_meets_accuracy_and_time_targets(
    benchmark, cli, find_real_data, detector, min_precision, min_concept_map
):
    data_args = ("--data", find_real_data("corel5k"))
    command = (*RIF_COMMAND, *data_args, "--set", f"detector={detector}")
    metrics = benchmark.pedantic(cli.run_json, command)["metrics"]
    seconds = benchmark.stats["max"]
    print(f"\nrif with {detector} on corel5k, empty cache: {seconds:.0f} s, {metrics}")
    if detector == "dinov2":
        timings = cli.run_json(*command, "--set", "top=3", "--set", "refinement=0.2")["timings"]
        rerun_seconds = sum(timings.values())
        print(f"With other settings and cached features: {rerun_seconds:.0f} s, {timings}")
        assert rerun_seconds < 20
    popularity_metrics = cli.run_json("run", "--learner", "popularity", *data_args)["metrics"]
    assert metrics["precision@6"] >= min_precision
    assert metrics["concept-map"] >= min_concept_map
    assert metrics["map"] > popularity_metrics["map"]
    assert seconds < 600


@pytest.fixture(scope="module")
def trecvid_directory(tmp_path_factory):
    """Synthetic annotations with one key-frame per shot, which maximises the number of pairs."""
    directory = tmp_path_factory.mktemp("trecvid")
    rng = np.random.default_rng(0)
    image_path = directory / "frame.jpg"
    Image.new("RGB", (352, 288)).save(image_path)
    keyframe_names = []
    for video_number in range(1, 111):
        shot_count = 220 if video_number <= 90 else 520
        keyframe_names += [f"shot{video_number}_{index}_RKF" for index in range(shot_count)]
    concept_frequencies = rng.permutation(0.65 / np.arange(1, CONCEPT_COUNT + 1))
    shape = (len(keyframe_names), CONCEPT_COUNT)
    unknown_mask = rng.random(shape) < 0.002
    label_matrix = np.where(unknown_mask, -1, rng.random(shape) < concept_frequencies)
    labels_by_keyframe = dict(zip(keyframe_names, label_matrix.tolist(), strict=True))
    return write_trecvid(directory / "data", labels_by_keyframe, list(ROLES), image_path)


@pytest.mark.parametrize("index_source", ["predicted", "labels"])
def test_trecvid_sized_run_stays_within_10_seconds_and_2_gb(
    benchmark, cli, trecvid_directory, index_source
):
    """`detector=prior` excludes the cost of detection.

    The index then has one distinct row with `index=predicted`, and thousands with `index=labels`.
    """
    setting_args = ("--set", "detector=prior", "--set", f"index={index_source}")
    command = (*RIF_COMMAND, "--data", trecvid_directory, *setting_args, "--force")
    result = benchmark.pedantic(cli.run_json, command, rounds=2)
    seconds = sum(result["timings"][phase] for phase in ("fit", "score", "evaluate"))
    print(
        f"\nIndexing, ranking and metrics with index={index_source}: {seconds:.1f} s, "
        f"{result['peak_memory'] / 1e9:.1f} GB, {result['timings']}, chance {result['chance']}"
    )
    assert (result["candidates"], result["queries"]) == (17_114, 9_352)
    is_above_chance = result["metrics"]["map"] > result["chance"]["map"] + 0.01
    assert is_above_chance == (index_source == "labels")
    assert seconds < 10
    assert result["peak_memory"] < 2e9
