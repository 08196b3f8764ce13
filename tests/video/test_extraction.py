"""`cbench.extract`: feature values, incremental updates and invalid inputs."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import av
import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

import cbench
from cbench.video.extraction_config import read_configs
from tests.support.videos import IMAGENET_NORMALISATION, generate_scene, write_audio, write_video

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
FEATURE_NAMES = ["tiny-dino", "tiny-xclip"]


@pytest.fixture
def video_directory(tmp_path):
    for seed, name in enumerate(["a.mp4", "nested/Café au lait v1.2.MP4", "c.mkv"]):
        write_video(tmp_path / "videos" / name, generate_scene(seed, 25 + 10 * seed))
    return tmp_path / "videos"


def load_feature(item_id, feature_name="tiny-dino", data_directory="out"):
    return np.load(f"{data_directory}/feature/{item_id}/{item_id}-{feature_name}.npy")


def compute_cosines(x, y):
    return torch.cosine_similarity(torch.as_tensor(x), torch.as_tensor(y), dim=-1)


def preprocess_images(images, shortest_edge, crop_size, resample):
    processor = transformers.BitImageProcessorPil(
        size={"shortest_edge": shortest_edge},
        crop_size=crop_size,
        resample=resample,
        **IMAGENET_NORMALISATION,
    )
    return processor(images, return_tensors="pt").pixel_values


def test_features_match_the_transformers_reference(video_directory, model_options):
    result = cbench.extract(video_directory, "out", fps=2, **model_options)
    assert result.extracted == ["Café au lait v1.2", "a", "c"]
    assert result.features == FEATURE_NAMES
    with av.open(str(video_directory / "c.mkv")) as container:
        frames = [frame.to_image() for frame in container.decode(video=0)]

    image_model = transformers.AutoModel.from_pretrained(model_options["frames"])
    pixels = preprocess_images(frames[::5], 32, 28, Image.Resampling.BICUBIC)
    assert load_feature("c").shape == (9, 32)
    assert compute_cosines(load_feature("c"), image_model(pixels).pooler_output).min() > 0.999

    video_model = transformers.AutoModel.from_pretrained(model_options["motion"])
    clip_frames = [frames[index] for index in (5, 16, 28, 39)]
    pixels = preprocess_images(clip_frames, 32, 32, Image.Resampling.BILINEAR)
    expected_vector = video_model.get_video_features(pixels[None]).pooler_output[0]
    assert compute_cosines(load_feature("c", "tiny-xclip"), expected_vector) > 0.999


def test_vectors_do_not_depend_on_other_videos(video_directory, model_options):
    cbench.extract(video_directory, "out", **model_options)
    cbench.extract(video_directory / "c.mkv", "single", **model_options)
    for name in FEATURE_NAMES:
        np.testing.assert_array_equal(load_feature("c", name), load_feature("c", name, "single"))


def test_image_is_extracted_as_a_single_frame_video(tmp_path, model_options):
    write_video(tmp_path / "in/clip.mp4", generate_scene(0, 1))
    Image.fromarray(next(generate_scene(0, 1))).save("in/still.PNG")
    cbench.extract("in", "in", **model_options)
    assert load_feature("still", data_directory="in").shape == (1, 32)
    for name in FEATURE_NAMES:
        image_vectors = load_feature("still", name, "in")
        assert compute_cosines(image_vectors, load_feature("clip", name, "in")).min() > 0.99
    assert cbench.extract("in", "in").unchanged == ["clip", "still"]


def test_invalid_files_are_reported_and_valid_files_extracted(cli, video_directory, model_options):
    (video_directory / "broken.mp4").write_bytes(b"not a video" * 100)
    write_audio(video_directory / "podcast.mp4")
    write_audio(video_directory / "a.m4a")
    options = [f"--{option}={model_directory}" for option, model_directory in model_options.items()]
    process = cli("extract", video_directory, "--out", "out", "--json", *options)
    assert process.returncode == 2
    assert all(name in process.stderr for name in ("broken.mp4", "podcast.mp4", "a.m4a"))
    assert set(json.loads(process.stdout)["extracted"]) == cbench.read_features(Path("out"))[1]
    assert len(list(Path("out/feature").iterdir())) == 3


def test_duplicate_ids_are_rejected(video_directory, model_options, tmp_path):
    cbench.extract(video_directory, "out", **model_options)
    write_video(tmp_path / "later/a.mov", generate_scene(9, 5))
    with pytest.raises(cbench.CbenchError, match=r"a\.mp4 and later.a\.mov have the same id"):
        cbench.extract("later", "out")
    shutil.copy("later/a.mov", video_directory / "nested/A.mov")
    with pytest.raises(cbench.CbenchError, match=r"a\.mp4 and .*A\.mov have the same id"):
        cbench.extract(video_directory, "other", **model_options)
    assert not Path("other").exists()


def test_only_changed_files_are_extracted_again_with_the_recorded_fps(
    video_directory, model_options
):
    cbench.extract(video_directory, "out", fps=3, **model_options)
    path = video_directory / "a.mp4"
    original_stat = path.stat()
    write_video(path, generate_scene(7, 10))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    video_directory.rename("moved")
    assert cbench.extract("moved", "out").extracted == ["a"]
    assert load_feature("a").shape == (3, 32)
    with pytest.raises(cbench.CbenchError, match="sampled at --fps 3"):
        cbench.extract("moved", "out", fps=1)


def test_new_model_adds_a_feature_but_never_replaces_one(video_directory, model_options):
    cbench.extract(video_directory, "out", frames=model_options["frames"], motion="none")
    assert (
        len(cbench.extract(video_directory, "out", motion=model_options["motion"]).extracted) == 3
    )
    assert sorted(cbench.read_features(Path("out"))[0]) == FEATURE_NAMES
    Path("out/extraction.json").unlink()
    with pytest.raises(cbench.CbenchError, match="another feature named 'tiny-dino'"):
        cbench.extract(video_directory, "out", **model_options)


def test_video_model_is_rejected_as_frame_model(video_directory, model_options):
    with pytest.raises(cbench.CbenchError, match=r"is a video model\. Pass it to --motion"):
        cbench.extract(video_directory, "out", frames=model_options["motion"], motion="none")


@pytest.mark.parametrize("interrupted_write_index", range(1, 5))
def test_interruption_never_mixes_stale_and_new_features(
    video_directory, model_options, monkeypatch, interrupted_write_index
):
    path = video_directory / "a.mp4"
    cbench.extract(path, "out", **model_options)
    write_video(path, generate_scene(7, 10))
    cbench.extract(path, "reference", **model_options)
    write_indices = count()

    def interrupt_fsync(_):
        if next(write_indices) == interrupted_write_index:
            raise KeyboardInterrupt

    def assert_matches_reference(name):
        np.testing.assert_array_equal(load_feature("a", name), load_feature("a", name, "reference"))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", interrupt_fsync)
        cbench.extract(path, "out")
    for name in FEATURE_NAMES:
        if Path(f"out/feature/a/a-{name}.npy").exists():
            assert_matches_reference(name)
    assert cbench.extract(path, "out").extracted == ["a"]
    for name in FEATURE_NAMES:
        assert_matches_reference(name)


@pytest.mark.parametrize(
    ("fixture_name", "expected_format_1_features"),
    [
        ("format-4/catalogue", ["dinov2-small", "xclip-base-patch32"]),
        ("extraction-format-2", ["dinov2-small"]),
    ],
)
def test_stored_extraction_formats_are_read(fixture_name, expected_format_1_features):
    data_directory = FIXTURE_DIRECTORY / fixture_name
    configs = read_configs(data_directory)
    features, _ = cbench.read_features(data_directory)
    assert {
        name: (config.model, config.fps, config.clip_length) for name, config in configs.items()
    } == {
        "dinov2-small": ("facebook/dinov2-small", 1, None),
        "xclip-base-patch32": ("microsoft/xclip-base-patch32", None, 8),
    }
    assert [name for name in configs if configs[name].format_1] == expected_format_1_features
    assert [features[name].read("v0").shape for name in configs] == [(1, 384), (512,)]


def test_timm_features_match_the_pooled_output(video_directory):
    model = timm.create_model("test_resnet.r160_in1k").eval()
    timm.models._hub.save_for_hf(model, "resnet", safe_serialization=True)
    cbench.extract(video_directory / "a.mp4", "out", frames="resnet", motion="none")
    with av.open(str(video_directory / "a.mp4")) as container:
        first_frame = next(container.decode(video=0)).to_image()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    feature_maps = model.forward_features(transform(first_frame)[None])
    expected_vectors = model.forward_head(feature_maps, pre_logits=True)
    assert compute_cosines(load_feature("a", "resnet")[0], expected_vectors[0]) > 0.999


def test_invalid_names_are_reported_and_animated_gif_is_a_video(video_directory, model_options):
    for name in ("...and more.mp4", f"{'x' * 250}.mp4", "._a.mp4"):
        shutil.copy(video_directory / "a.mp4", video_directory / name)
    (video_directory / "dangling.mp4").symlink_to("missing")
    images = [Image.fromarray(next(generate_scene(seed, 1))) for seed in range(3)]
    images[0].save(
        video_directory / "loop.gif", save_all=True, append_images=images[1:], duration=1000
    )
    result = cbench.extract(video_directory, "out", **model_options)
    assert len(result.extracted) == 4
    assert len(result.failed) == 3
    assert len(load_feature("loop")) == 3
    with pytest.raises(cbench.CbenchError, match="have the same id"):
        cbench.extract(write_video(Path("later/C.mp4"), generate_scene(9, 5)), "out")
