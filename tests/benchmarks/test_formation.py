"""Compares feature formation with a NumPy loop, on 10,000 synthetic videos in the CBVRP layout.

Both read the files from the page cache. The loop receives the ids, validates nothing and uses one
thread. cbench lists the directory, validates each value and uses every core.
"""

import shutil
import time
from operator import itemgetter

import numpy as np
import pytest

import cbench
from cbench.data.features import ValidatedFeature
from cbench.formats.feature_files import TIMESTAMP_RESOLUTION_NS
from cbench.runtime.cache_directories import get_cache_directory
from tests.benchmarks.measurement import subtract_noise_margin, time_call

VIDEO_COUNT = 10_000
VIDEO_IDS = sorted(map(str, range(VIDEO_COUNT)))


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """3.3 GB of random features, for videos of 20 to 60 s at one frame per second."""
    directory = tmp_path_factory.mktemp("formation")
    rng = np.random.default_rng(0)
    for video_id in VIDEO_IDS:
        video_directory = directory / "feature" / video_id
        video_directory.mkdir(parents=True)
        frame_count = rng.integers(20, 60, endpoint=True)
        frames = rng.random((frame_count, 2048), np.float32)
        np.save(video_directory / f"{video_id}-inception-pool3.npy", frames)
        np.save(video_directory / f"{video_id}-c3d-pool5.npy", rng.random(512, np.float32))
    # Recently modified files are not cached.
    time.sleep(TIMESTAMP_RESOLUTION_NS / 1e9)
    yield directory
    shutil.rmtree(directory)


def form_vectors_with_numpy(data_directory, statistics):
    """Return one row per video: its C3D vector and the `statistics` of its frames."""
    rows = []
    for video_id in VIDEO_IDS:
        path_prefix = f"{data_directory}/feature/{video_id}/{video_id}"
        frames = np.load(f"{path_prefix}-inception-pool3.npy")
        vectors = [np.load(f"{path_prefix}-c3d-pool5.npy"), frames.mean(axis=0)]
        if statistics == "all":
            quantiles = np.quantile(frames, [0, 0.25, 0.5, 0.75, 1], axis=0)
            vectors += [*quantiles, frames.std(axis=0)]
        rows.append(np.concatenate(vectors, dtype=np.float32))
    return np.stack(rows)


def form_vectors_with_cbench(data_directory, statistics, with_hash):
    """Return one row per video. `with_hash` also hashes every value, as a run does for its key."""
    features, _ = cbench.read_features(data_directory)
    validated_features = {
        name: ValidatedFeature(name, feature, VIDEO_IDS[0]) for name, feature in features.items()
    }
    if with_hash:
        for feature in validated_features.values():
            feature.compute_digest(VIDEO_IDS)
    items = cbench.Items(VIDEO_IDS, validated_features)
    params = cbench.FormationParams(statistics=statistics, scaling="none")
    return cbench.Formation.fit(params, items)(items)


def get_min_speedup(statistics, with_hash, is_cached):
    """Return the required speedup over the NumPy loop.

    The seven statistics have targets. The mean is bound by the file system and has none, so it is
    compared with the speedups of cbench 0.4.0 on the CPU of docs/speed.md.
    """
    if statistics == "all":
        return 20 if is_cached else 2
    if is_cached:
        return subtract_noise_margin(6)
    return subtract_noise_margin(0.6 if with_hash else 1.2)


@pytest.fixture(scope="module", params=["mean", "all"])
def statistics(request):
    return request.param


@pytest.fixture(scope="module")
def numpy_measurement(data_directory, statistics):
    """The vectors of the NumPy loop, and its minimum time in seconds."""
    round_count = 3 if statistics == "mean" else 1
    measurements = (
        time_call(form_vectors_with_numpy, data_directory, statistics) for _ in range(round_count)
    )
    return min(measurements, key=itemgetter(1))


@pytest.mark.parametrize("with_hash", [False, True], ids=["without hash", "with hash"])
@pytest.mark.parametrize("is_cached", [False, True], ids=["empty cache", "cached"])
def test_formation_reaches_required_speedup_over_numpy_loop(
    benchmark, data_directory, statistics, numpy_measurement, with_hash, is_cached
):
    expected_vectors, numpy_seconds = numpy_measurement

    def prepare_cache():
        if not is_cached:
            shutil.rmtree(get_cache_directory(), ignore_errors=True)

    vectors = benchmark.pedantic(
        form_vectors_with_cbench,
        (data_directory, statistics, with_hash),
        setup=prepare_cache,
        rounds=3 if is_cached or statistics == "mean" else 1,
        warmup_rounds=1 if is_cached else 0,
    )
    cbench_seconds = benchmark.stats["min"]
    speedup = numpy_seconds / cbench_seconds
    min_speedup = get_min_speedup(statistics, with_hash, is_cached)
    print(
        f"\n{statistics=}, {with_hash=}, {is_cached=}: cbench {cbench_seconds:.2f} s, "
        f"NumPy {numpy_seconds:.2f} s, {speedup:.2f}× (required {min_speedup:.2f}×)"
    )
    shutil.rmtree(get_cache_directory())
    assert np.abs(vectors - expected_vectors).max() < 1e-5
    assert speedup >= min_speedup
