"""Compares every learner on a GPU with the CPU, and times both backends. Exits with 1 on failure.

    python scripts/check_gpu.py [DEVICE [CHECK...]]

DEVICE is cuda by default; cpu tests the script itself on a machine without a GPU.
The checks are omks, paper, learners and extract. By default all of them run.
"""

import os
import sys
import tempfile
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from timeit import timeit
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import (
    BitImageProcessorPil,
    Dinov2Config,
    Dinov2Model,
    VideoMAEImageProcessorPil,
    XCLIPConfig,
    XCLIPModel,
)

import cbench
from cbench.models.processors import stack_inputs
from cbench.runtime.devices import resolve_backend
from cbench.video.extraction_config import ExtractionConfig
from cbench.video.networks import FeatureExtractor

SCORE_TOLERANCE = 1e-3
# A GPU samples different dropout masks, so the tolerance covers the variation between seeds.
METRIC_TOLERANCE = 0.03
MIN_COSINE = 0.99
LEARNER_NAMES = ("omks", "baseline", "mlp", "fusedlstm", "oasis", "relearn", "ridge", "listwise")
PAPER_SCALE_PARAMS = {
    "train": 4500,
    "val": 1000,
    "test": 4500,
    "frame_size": 2048,
    "video_size": 512,
}
MAX_PAPER_SECONDS = 2


def score_saved_model(path: Path, items: cbench.Items, **options: Any) -> torch.Tensor:
    """Return the scores of `items` against themselves, from `load_model(path, **options)`."""
    model = cbench.load_model(path, **options)
    return torch.as_tensor(model.score(items, model.index(items))).cpu()


def compare_omks(device: str, backend: str, kernel: str, work_directory: Path) -> bool:
    """Fit OMKS on `device` and on the CPU, and return whether the two models' scores agree."""
    task = cbench.load_task(dataset="demo")
    items = cbench.Items.of(task.splits["val"].candidates, task.features)
    model_directory = work_directory / "model"
    scores = []
    for device_options in (
        {"device": "cpu", "backend": "torch"},
        {"device": device, "backend": backend},
    ):
        options: dict[str, Any] = {
            "kernel": kernel,
            "params": {"triplets": 100_000},
            **device_options,
        }
        cbench.run("omks", results=work_directory, save=model_directory, **options)
        scores.append(score_saved_model(model_directory, items, **device_options))
    max_difference = float((scores[0] - scores[1]).abs().max())
    print(f"{kernel}, {backend} on {device}: scores differ from the CPU's by {max_difference:.1e}")
    return max_difference <= SCORE_TOLERANCE


def check_omks(device: str, work_directory: Path) -> bool:
    """Return whether OMKS agrees with the CPU for every backend and kernel."""
    cases = product(("torch", "keops"), ("rbf", "cosine", "softmax"))
    outcomes = [compare_omks(device, backend, kernel, work_directory) for backend, kernel in cases]
    return all(outcomes)


def compare_learner(
    device: str, learner: str, params: dict[str, Any], work_directory: Path
) -> bool:
    """Return whether training on `device` is deterministic, and agrees with the CPU."""
    model_directory = work_directory / "model"
    options: dict[str, Any] = {"params": params, "results": work_directory, "save": model_directory}
    cpu_result, device_result, repeated_result = (
        cbench.run(learner, device=name, **options).result for name in ("cpu", device, device)
    )
    task = cbench.load_task(dataset=cpu_result.dataset)
    candidates = task.splits[cpu_result.split].candidates
    items = cbench.Items.of(candidates, task.features, task.keyframes)
    cpu_scores = score_saved_model(model_directory, items, device="cpu")
    device_scores = score_saved_model(model_directory, items, device=device)
    relative_difference = float((cpu_scores - device_scores).abs().max() / cpu_scores.abs().max())
    is_deterministic = device_result.metrics == repeated_result.metrics
    metric_name = "recall@100" if "recall@100" in cpu_result.metrics else "map"
    cpu_value = cpu_result.metrics[metric_name]
    device_value = device_result.metrics[metric_name]
    settings = [f"{key}={value}" for key, value in params.items() if key != "model"]
    print(
        f"{' '.join([learner, *settings])}: {metric_name} {cpu_value:.4f} on the CPU and "
        f"{device_value:.4f} on {device}, fitted in {cpu_result.timings['fit']} and "
        f"{repeated_result.timings['fit']} s; deterministic: {is_deterministic}; "
        f"relative difference of one model's scores: {relative_difference:.1e}"
    )
    metrics_agree = abs(cpu_value - device_value) <= METRIC_TOLERANCE
    return is_deterministic and metrics_agree and relative_difference <= SCORE_TOLERANCE


def save_random_dinov2(model_directory: Path) -> Path:
    """Save random weights with the shape of dinov2-small, so that no download is needed."""
    config = Dinov2Config(hidden_size=384, num_attention_heads=6)
    Dinov2Model(config).save_pretrained(model_directory)
    processor = BitImageProcessorPil(size={"shortest_edge": 168}, crop_size=168)
    processor.save_pretrained(model_directory)
    return model_directory


def check_learners(device: str, work_directory: Path) -> bool:
    """Return whether every trained learner passes `compare_learner`."""
    cases: list[tuple[str, dict[str, Any]]] = [
        *((learner, {"landmarks": 200}) for learner in ("omks", "ridge", "listwise")),
        *((learner, {}) for learner in (*LEARNER_NAMES, "ensemble")),
        ("rif", {"detector": "cnn"}),
        ("rif", {"detector": "features"}),
        ("rif", {"detector": "dinov2", "model": save_random_dinov2(work_directory / "dinov2")}),
    ]
    outcomes = [compare_learner(device, name, params, work_directory) for name, params in cases]
    return all(outcomes)


def create_extraction_configs(work_directory: Path) -> list[ExtractionConfig]:
    """Return the configurations of DINOv2, X-CLIP and Inception, all with random weights."""
    XCLIPModel(XCLIPConfig()).save_pretrained(work_directory / "xclip")
    VideoMAEImageProcessorPil().save_pretrained(work_directory / "xclip")
    configs = [
        ExtractionConfig.from_model(save_random_dinov2(work_directory / "dinov2"), 1),
        ExtractionConfig.from_model(work_directory / "xclip", None),
    ]
    if find_spec("timm"):
        import timm

        inception = timm.create_model("inception_v3.tv_in1k")
        model_directory = work_directory / "inception"
        timm.models._hub.save_for_hf(inception, str(model_directory), safe_serialization=True)
        configs.append(ExtractionConfig.from_model(model_directory, 1))
    return configs


def check_extract(device: str, work_directory: Path) -> bool:
    """Return whether the networks of `extract` agree with the CPU on an image of noise."""
    noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    cosines = []
    for config in create_extraction_configs(work_directory):
        vectors = []
        throughputs = []
        for network in (FeatureExtractor(config, "cpu"), FeatureExtractor(config, device)):
            frame = network.process_frame(Image.fromarray(noise))
            inputs = [stack_inputs([frame] * config.clip_length) if config.clip_length else frame]
            vectors.append(torch.from_numpy(network.embed_batch(inputs)).double())
            seconds = timeit(partial(network.embed_batch, inputs), number=1)
            throughputs.append(network.batch_size / seconds)
        cosines.append(float(torch.cosine_similarity(vectors[0], vectors[1])))
        print(
            f"extract with {Path(config.model).name}: cosine {cosines[-1]:.5f} to the CPU's; "
            f"{throughputs[0]:.0f} inputs/s on the CPU, and {throughputs[1]:.0f} on {device}"
        )
    return min(cosines) >= MIN_COSINE


class PaperScalePlugin:
    """A plugin whose dataset is the demo at the paper's scale, with its mean frames in memory."""

    def __init__(self) -> None:
        task = cbench.load_task(dataset="demo", params=PAPER_SCALE_PARAMS)
        items = cbench.Items.of(task.splits["test"].candidates, task.features)
        features = {}
        for name in items.features:
            vectors = dict(zip(items.ids, items.vectors(name), strict=True))
            features[name] = cbench.Feature(vectors.__getitem__)
        self.task = replace(task, features=features)

    @cbench.hookimpl
    def cbench_datasets(self) -> list[cbench.Dataset]:
        return [cbench.Dataset("paper", lambda data, params: self.task, needs_data=False)]


def check_paper(device: str, work_directory: Path) -> bool:
    """Return whether `auto` is the faster backend, and meets the target at the paper's scale."""
    options: dict[str, Any] = {"dataset": "paper", "plugins": [PaperScalePlugin()], "force": True}
    options |= {"split": "test", "device": device, "results": work_directory}
    seconds_by_backend = {}
    for backend in ("torch", "keops"):
        # The first run is a warm-up.
        cbench.run("omks", backend=backend, params={"triplets": 10**5}, **options)
        result = cbench.run("omks", backend=backend, params={"triplets": 10**7}, **options).result
        seconds_by_backend[backend] = sum(
            result.timings[phase] for phase in ("fit", "score", "evaluate")
        )
        print(
            f"paper scale, {backend} on {result.hardware['gpu'] or 'the CPU'}: "
            f"{seconds_by_backend[backend]:.2f} s, {result.timings}, "
            f"recall@100 {result.metrics['recall@100']:.4f}"
        )
    auto_seconds = seconds_by_backend[resolve_backend("auto")]
    return auto_seconds == min(seconds_by_backend.values()) < MAX_PAPER_SECONDS


CHECKS = {
    "omks": check_omks,
    "paper": check_paper,
    "learners": check_learners,
    "extract": check_extract,
}


def main(device: str = "cuda", *check_names: str) -> int:
    """Run the named checks on `device`, and return the exit status."""
    failed_names = []
    with tempfile.TemporaryDirectory() as work_directory:
        os.environ["CBENCH_CACHE"] = work_directory
        for name in check_names or CHECKS:
            try:
                if not CHECKS[name](device, Path(work_directory)):
                    failed_names.append(name)
            except cbench.CbenchError as error:
                print(error)
                failed_names.append(name)
    print(f"Failed: {', '.join(failed_names)}" if failed_names else "All passed.")
    return 1 if failed_names else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
