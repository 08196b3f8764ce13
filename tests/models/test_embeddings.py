"""Compares extracted and encoded vectors with the outputs of transformers and timm."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image

import cbench
from cbench.models import PretrainedModel, backbones
from cbench.video import networks
from cbench.video.extraction_config import read_configs
from cbench_rif.encoder import ImageEncoder
from tests.support.checkpoints import (
    DUAL_ENCODER_CONFIG,
    MODEL_FAMILIES,
    SQUARE_RESIZE_OPTIONS,
    ModelFamily,
)
from tests.support.videos import generate_scene

IMAGE_SIZES = {"a": (101, 60), "b": (50, 93), "c": (67, 64), "d": (64, 64)}
CLIP_STATISTICS = {
    "mean": transformers.image_utils.OPENAI_CLIP_MEAN,
    "std": transformers.image_utils.OPENAI_CLIP_STD,
}
# cbench 0.4.0 recorded these steps for the processors of tests/support/checkpoints.py.
SQUARE_STEPS = {
    "resize": [32, 32],
    "crop": None,
    "resample": 2,
    "mean": [0.5] * 3,
    "std": [0.5] * 3,
}
CROPPED_STEPS = SQUARE_STEPS | {"resize": 36, "crop": [32, 32]}
FORMAT_1_STEPS = {
    "dinov2": CROPPED_STEPS | CLIP_STATISTICS | {"resample": 3},
    "clip": CROPPED_STEPS | CLIP_STATISTICS | {"resample": 3},
    "vit-classifier": SQUARE_STEPS,
    "vit-mae": SQUARE_STEPS,
    "beit": SQUARE_STEPS | {"resample": 3},
    "timesformer": CROPPED_STEPS,
    "vivit": CROPPED_STEPS,
}


@pytest.fixture(autouse=True)
def disable_bfloat16(monkeypatch):
    monkeypatch.setattr(networks, "has_fast_bfloat16", lambda device: False)


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images").mkdir()
    images = {}
    for seed, (name, size) in enumerate(IMAGE_SIZES.items()):
        images[name] = Image.fromarray(next(generate_scene(seed, 1, size)))
        images[name].save(tmp_path / "images" / f"{name}.png")
    return images


def extract_vectors(source="images", output_directory="out", is_video=False):
    models = {"frames": "none", "motion": "none"}
    models["motion" if is_video else "frames"] = "./net"
    assert not cbench.extract(source, output_directory, **models).failed
    paths = Path(output_directory).glob("feature/*/*.npy")
    return {path.parent.name: np.load(path).ravel() for path in paths}


def assert_close(actual, expected, tolerance=0.01):
    """Check the relative error. The default, a cosine of 0.99995, allows for pixel rounding."""
    expected = np.asarray(expected).ravel()
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def remove_weights(prefix):
    weights = safetensors.torch.load(Path("net/model.safetensors").read_bytes())
    remaining_weights = {key: value for key, value in weights.items() if not key.startswith(prefix)}
    assert len(remaining_weights) < len(weights)
    safetensors.torch.save_file(remaining_weights, "net/model.safetensors", {"format": "pt"})


def save_timm_checkpoint():
    torch.manual_seed(0)
    model = timm.create_model("test_resnet.r160_in1k").eval().requires_grad_(False)
    timm.models._hub.save_for_hf(model, "net", safe_serialization=True)
    model.reset_classifier(0)
    return model


@pytest.mark.parametrize("name", MODEL_FAMILIES)
def test_vector_equals_the_model_embedding_in_any_batch(images, name):
    family = MODEL_FAMILIES[name]
    model, processor = family.save_checkpoint("net")
    vectors = extract_vectors(is_video=family.is_video)
    for item_id, image in images.items():
        inputs = processor([[image] * 2] if family.is_video else image, return_tensors="pt")
        assert_close(vectors[item_id], family.embed(model, inputs))
    single_vectors = extract_vectors("images/c.png", "single", family.is_video)
    np.testing.assert_array_equal(single_vectors["c"], vectors["c"])


def test_timm_vector_uses_the_timm_transform(images):
    model = save_timm_checkpoint()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for item_id, vector in extract_vectors().items():
        assert_close(vector, model(transform(images[item_id])[None]), 1e-5)


@pytest.mark.parametrize(
    ("name", "key", "file_name"),
    [
        ("siglip", "image_processor", "preprocessor_config.json"),
        ("videomae", "video_processor", "video_preprocessor_config.json"),
    ],
)
def test_settings_nested_in_processor_config_are_read(images, name, key, file_name):
    family = MODEL_FAMILIES[name]
    family.save_checkpoint("net")
    expected = extract_vectors(is_video=family.is_video)
    settings = json.loads(Path("net", file_name).read_text())
    Path("net", file_name).unlink()
    Path("net/processor_config.json").write_text(json.dumps({key: settings}))
    np.testing.assert_equal(extract_vectors("images", "nested", family.is_video), expected)


@pytest.mark.parametrize(
    ("name", "prefix", "embed"),
    [
        ("clip", "visual_projection", lambda model, x: model.vision_model(x).pooler_output),
        ("siglip", "vision_model.head", lambda model, x: model.vision_model(x)[0].mean(1)),
        ("convnext", "layernorm", lambda model, x: model(x)[0].mean((2, 3))),
    ],
)
def test_head_without_weights_is_skipped(images, name, prefix, embed):
    model, processor = MODEL_FAMILIES[name].save_checkpoint("net")
    remove_weights(prefix)
    pixels = processor(images["a"], return_tensors="pt").pixel_values
    assert_close(extract_vectors()["a"], embed(model, pixels))


def save_blip_retrieval_checkpoint():
    config = DUAL_ENCODER_CONFIG | {"image_text_hidden_size": 16}
    family = ModelFamily(
        "BlipForImageTextRetrieval", config, "BlipImageProcessorPil", SQUARE_RESIZE_OPTIONS, None
    )
    return family.save_checkpoint("net")


def test_blip_retrieval_vector_reproduces_the_image_text_similarity(images):
    model, processor = save_blip_retrieval_checkpoint()
    pixels = processor(images["a"], return_tensors="pt").pixel_values
    input_ids = torch.arange(1, 41).view(20, 2)
    output = model(input_ids, pixels, use_itm_head=False)
    text_vectors = model.text_proj(output.question_embeds[:, 0])
    image_vector = torch.from_numpy(extract_vectors()["a"])
    assert_close(
        torch.cosine_similarity(text_vectors, image_vector[None]).numpy(), output.itm_score
    )


def test_checkpoint_with_an_unused_projection_is_rejected(images):
    save_blip_retrieval_checkpoint()
    config = json.loads(Path("net/config.json").read_text())
    # For an unknown architecture, the library loads a class without the projection.
    Path("net/config.json").write_text(json.dumps(config | {"architectures": ["CustomRetrieval"]}))
    with pytest.raises(cbench.CbenchError, match="projection layer vision_proj is not supported"):
        extract_vectors()


def test_encoder_without_weights_is_rejected(images):
    MODEL_FAMILIES["dinov2"].save_checkpoint("net")
    remove_weights("embeddings.cls_token")
    with pytest.raises(cbench.CbenchError, match=r"no weights for embeddings\.cls_token"):
        extract_vectors()
    assert not Path("out/extraction.json").exists()


def test_model_with_random_output_is_rejected(images, monkeypatch):
    MODEL_FAMILIES["dinov2"].save_checkpoint("net")
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, x: x + torch.rand_like(x))
    with pytest.raises(cbench.CbenchError, match="its output is random"):
        extract_vectors()


def test_bfloat16_is_used_only_if_the_probe_output_matches_float32(images, monkeypatch):
    MODEL_FAMILIES["dinov2"].save_checkpoint("net")
    float32_vector = extract_vectors()["a"]
    monkeypatch.setattr(networks, "has_fast_bfloat16", lambda device: True)
    bfloat16_vector = extract_vectors("images", "bfloat16")["a"]
    assert_close(bfloat16_vector, float32_vector, 0.05)
    assert (bfloat16_vector != float32_vector).any()
    monkeypatch.setattr(backbones, "MAX_BFLOAT16_ERROR", 0)
    np.testing.assert_array_equal(extract_vectors("images", "fallback")["a"], float32_vector)


class TestFormat1:
    def write_catalogue(self, steps, is_video=False):
        """Extract a, b and d into `old`, and mark the feature as format 1 with `steps`."""
        extract_vectors(["images/a.png", "images/b.png", "images/d.png"], "old", is_video)
        Path("old/split").mkdir()
        Path("old/split/train.csv").write_text("a\nb\n")
        Path("old/split/val.csv").write_text("d\n")
        Path("old/relevance_val.csv").write_text("d,a\n")
        Path("old/relevance_train.csv").write_text("a,b\nb,a\n")
        record = json.loads(Path("old/extraction.json").read_text())
        record["format"] = 1
        record["features"]["net"] |= steps
        Path("old/extraction.json").write_text(json.dumps(record))
        cbench.fit("model", learner="raw", data="old")

    @pytest.mark.parametrize("name", ["dinov2", "vit-classifier", "timesformer"])
    def test_correct_feature_accepts_new_videos(self, images, name):
        family = MODEL_FAMILIES[name]
        family.save_checkpoint("net")
        self.write_catalogue(FORMAT_1_STEPS[name], family.is_video)
        expected = extract_vectors("images/c.png", "new", family.is_video)["c"]
        assert len(cbench.similar("model", Path("images/c.png"))) == 3
        assert len(cbench.predict("model", new="new"))
        np.testing.assert_array_equal(
            extract_vectors("images", "old", family.is_video)["c"], expected
        )
        assert read_configs(Path("old"))["net"].format_1

    @pytest.mark.parametrize("name", ["clip", "vit-mae", "beit", "vivit"])
    def test_incorrect_feature_is_readable_but_rejects_new_vectors(self, images, name):
        family = MODEL_FAMILIES[name]
        family.save_checkpoint("net")
        self.write_catalogue(FORMAT_1_STEPS[name], family.is_video)
        assert cbench.extract("images/a.png", "old").unchanged == ["a"]
        assert len(cbench.similar("model", "a")) == 2
        extract_vectors("images/c.png", "new", family.is_video)
        shutil.copytree("net", "moved/net")
        moved_model = {"motion" if family.is_video else "frames": "moved/net"}
        for combine_formats in (
            lambda: cbench.extract("images", "old"),
            lambda: cbench.extract("images", "old", **moved_model),
            lambda: cbench.similar("model", Path("images/c.png")),
            lambda: cbench.predict("model", new="new"),
        ):
            with pytest.raises(cbench.CbenchError, match="into a new --out directory"):
                combine_formats()
        assert cbench.read_features(Path("old"))[1] == {"a", "b", "d"}

    def test_timm_feature_is_extended_with_its_recorded_crop_offset(self, images):
        timm_config = save_timm_checkpoint().pretrained_cfg
        steps = {"resize": 168, "crop": [160, 160], "resample": 2}
        self.write_catalogue(steps | {"mean": timm_config["mean"], "std": timm_config["std"]})
        extract_vectors("images/c.png", "new")
        with pytest.raises(cbench.CbenchError, match="different extraction formats"):
            cbench.predict("model", new="new")
        assert cbench.extract("images", "old").extracted == ["c"]


class TestImageEncoder:
    def encode_image(self, size=None, **options):
        encoder = ImageEncoder(PretrainedModel.from_name(Path("net")), size, "cpu", **options)
        return encoder.encode_frames(
            [cbench.KeyFrame(Path("images", f"{item_id}.png")) for item_id in "ba"]
        )[1]

    @pytest.mark.parametrize(
        "name", ["clip", "siglip", "beit", "swin", "mobilevit", "efficientnet", "vit-mae"]
    )
    def test_vector_is_the_embedding_of_the_resized_image(self, images, name):
        model, processor = MODEL_FAMILIES[name].save_checkpoint("net")
        square_image = images["a"].resize((32, 32))
        inputs = processor(square_image, do_resize=False, do_center_crop=False, return_tensors="pt")
        expected = MODEL_FAMILIES[name].embed(model, inputs)
        if name == "vit-mae":
            expected = torch.cat([expected, model(**inputs)[0][:, 1:].mean(1)], dim=1)
        assert_close(self.encode_image(), expected, 1e-4)
        with pytest.raises(cbench.CbenchError, match="Fit the model again"):
            self.encode_image(vector_format=1)

    def test_timm_model_is_accepted(self, images):
        model = save_timm_checkpoint()
        mean = torch.tensor(model.pretrained_cfg["mean"])
        std = torch.tensor(model.pretrained_cfg["std"])
        pixels = (torch.tensor(np.array(images["a"].resize((48, 48)))) / 255 - mean) / std
        assert_close(self.encode_image(48), model(pixels.permute(2, 0, 1)[None]), 1e-4)

    @pytest.mark.parametrize("name", ["dinov2", "vit-classifier", "resnet-uncropped"])
    def test_format_1_is_accepted_if_its_vectors_equal_the_current_format(self, images, name):
        MODEL_FAMILIES[name].save_checkpoint("net")
        np.testing.assert_array_equal(self.encode_image(32, vector_format=1), self.encode_image(32))
